"""Tells search errors from model errors, and sweeps the beam size and length penalty."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal, NamedTuple, Unpack

from pys2s.decoding.conventions import conventions_of
from pys2s.errors import InputError
from pys2s.evaluation.quality import corpus_bleu
from pys2s.options import AS_WRITTEN, TaskKeywords, parse_options
from pys2s.text.tokenizer import normalize
from pys2s.translator import Translator

# Scores this close differ only by rounding.
_TOLERANCE = 1e-4

Verdict = Literal["match", "search", "model"]


class Finding(NamedTuple):
    """One line's verdict: whether its output matches a reference, and if not, why.

    In a search error, the model scores a reference above what the search found. In a model error,
    it does not.
    """

    verdict: Verdict
    output: str
    score: float
    reference: str  # the one that the model likes best
    reference_score: float


class Trial(NamedTuple):
    """The quality and speed of one beam size and length penalty."""

    beam_size: int
    length_penalty: float
    bleu: float
    search_errors: float  # a share of the sentences
    sentences_per_second: float


class Analysis:
    """Compares a model's translations of a test set with its scores for the references.

    Lines are not split into sentences, nor is unknown text carried: a reference is scored whole.
    """

    def __init__(
        self,
        translator: Translator,
        sources: list[str],
        references: Sequence[list[str]],
        **task: Unpack[TaskKeywords],
    ) -> None:
        if translator.models.lm:
            raise InputError(
                "references are scored without a language model, so analyze takes none"
            )
        self._translator, self._sources, self._references = translator, sources, references
        self._task = task
        self.conventions = conventions_of(translator.model, parse_options(**task))
        # A blank source has one translation, which some models cannot score.
        scorable = [source if source.strip() else "." for source in sources]
        self._scored = [translator.score(scorable, lines, **task) for lines in references]

    def findings(
        self, length_penalty: float | None = None, **options: Any
    ) -> tuple[list[Finding], float]:
        """Translates the sources. Returns each line's finding, and the seconds of the search."""
        options |= {**AS_WRITTEN, **self._task}
        if length_penalty is None:
            length_penalty = self.conventions.options.length_penalty
        # A forced first token, such as a language's, counts in the length of the search's outputs.
        forced = len(self.conventions.rules.prompt)
        began = time.perf_counter()
        results = self._translator.translate(
            self._sources, length_penalty=length_penalty, **options
        )
        seconds = time.perf_counter() - began
        findings = []
        for i, result in enumerate(results):
            candidates = [
                (scored[i].log_prob / (forced + len(scored[i].ids)) ** length_penalty, lines[i])
                for scored, lines in zip(self._scored, self._references, strict=True)
            ]
            candidates = [
                candidate for candidate in candidates if candidate[1].strip()
            ] or candidates
            score, reference = max(candidates)
            verdict: Verdict = "search" if score > result.score + _TOLERANCE else "model"
            if normalize(result.text) in (normalize(text) for _, text in candidates):
                verdict = "match"
            findings.append(Finding(verdict, result.text, result.score, reference, score))
        return findings, seconds

    def sweep(
        self, beam_sizes: Sequence[int], length_penalties: Sequence[float], tokenize: str | None
    ) -> Iterator[Trial]:
        """Yields a trial for each combination of beam size and length penalty."""
        for beam in beam_sizes:
            # This builds the buffers, which is not to be timed.
            self._translator.translate(self._sources[:8], beam_size=beam, **self._task)
            for penalty in length_penalties:
                findings, seconds = self.findings(penalty, beam_size=beam)
                bleu = corpus_bleu(
                    [finding.output for finding in findings], self._references, tokenize
                )
                errors = sum(finding.verdict == "search" for finding in findings) / len(findings)
                yield Trial(beam, penalty, bleu, errors, len(findings) / seconds)


def write_findings(stream: IO[bytes], findings: list[Finding]) -> None:
    """Writes the findings as tab-separated rows under a header."""
    header = ("line", "verdict", "score", "reference_score", "output", "reference")
    rows = (
        (str(i), verdict, f"{score:.6f}", f"{reference_score:.6f}", output, reference)
        for i, (verdict, output, score, reference, reference_score) in enumerate(findings, 1)
    )
    for row in itertools.chain([header], rows):
        stream.write(("\t".join(" ".join(cell.split()) for cell in row) + "\n").encode())
