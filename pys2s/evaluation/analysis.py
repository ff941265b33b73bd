"""Whose fault a wrong translation is, and what the beam's width buys."""

import itertools
import time
from collections.abc import Iterator, Sequence
from typing import IO, Any, Literal, NamedTuple

from pys2s.errors import InputError
from pys2s.evaluation.quality import corpus_bleu
from pys2s.text.tokenizer import normalize
from pys2s.translator import Translator

# Scores this close differ only by rounding.
_TOLERANCE = 1e-4

Verdict = Literal["match", "search", "model"]


class Finding(NamedTuple):
    """A search error: the model scores the reference above what the search found."""

    verdict: Verdict
    output: str
    score: float
    reference: str  # the one that the model likes best
    reference_score: float


class Trial(NamedTuple):
    beam_size: int
    length_penalty: float
    bleu: float
    search_errors: float  # a share of the sentences
    sentences_per_second: float


class Analysis:
    """Lines are not split into sentences, nor is text carried: a reference is scored whole."""

    def __init__(
        self, translator: Translator, sources: list[str], references: Sequence[list[str]]
    ) -> None:
        if translator.models.lm:
            raise InputError(
                "references are scored without a language model, so analyze takes none"
            )
        self._translator, self._sources, self._references = translator, sources, references
        # A blank source has one translation, which some models cannot score.
        self._scored = [
            translator.score([source if source.strip() else "." for source in sources], lines)
            for lines in references
        ]

    def findings(self, length_penalty: float = 1.0, **options: Any) -> tuple[list[Finding], float]:
        """Also the seconds that the search took."""
        options |= {"split_sentences": False, "carry_unknown_text": False}
        began = time.perf_counter()
        results = self._translator.translate(
            self._sources, length_penalty=length_penalty, **options
        )
        seconds, findings = time.perf_counter() - began, []
        for i, result in enumerate(results):
            rivals = [
                (scored[i].log_prob / len(scored[i].ids) ** length_penalty, lines[i])
                for scored, lines in zip(self._scored, self._references, strict=True)
            ]
            rivals = [rival for rival in rivals if rival[1].strip()] or rivals
            score, reference = max(rivals)
            verdict: Verdict = "search" if score > result.score + _TOLERANCE else "model"
            if normalize(result.text) in (normalize(text) for _, text in rivals):
                verdict = "match"
            findings.append(Finding(verdict, result.text, result.score, reference, score))
        return findings, seconds

    def sweep(
        self, beam_sizes: Sequence[int], length_penalties: Sequence[float], tokenize: str | None
    ) -> Iterator[Trial]:
        for beam in beam_sizes:
            self._translator.translate(self._sources[:8], beam_size=beam)  # builds its buffers
            for penalty in length_penalties:
                findings, seconds = self.findings(penalty, beam_size=beam)
                bleu = corpus_bleu([each.output for each in findings], self._references, tokenize)
                errors = sum(each.verdict == "search" for each in findings) / len(findings)
                yield Trial(beam, penalty, bleu, errors, len(findings) / seconds)


def write_findings(stream: IO[bytes], findings: list[Finding]) -> None:
    header = ("line", "verdict", "score", "reference_score", "output", "reference")
    rows = (
        (str(i), verdict, f"{score:.6f}", f"{rival:.6f}", output, reference)
        for i, (verdict, output, score, reference, rival) in enumerate(findings, 1)
    )
    for row in itertools.chain([header], rows):
        stream.write(("\t".join(" ".join(cell.split()) for cell in row) + "\n").encode())
