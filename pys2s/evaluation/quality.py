"""How good translations are: BLEU, chrF and exact matches, with confidence and by length."""

import bisect
import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sacrebleu
from sacrebleu.significance import PairedTest

from pys2s.errors import InputError
from pys2s.text.tokenizer import normalize

RESAMPLES = 1000
# sacreBLEU holds all its draws at once, at 80 bytes each, so a large set gets fewer resamples.
_MOST_DRAWS, _LEAST_RESAMPLES = 10_000_000, 100
_GROUPS = 6
_HAN = re.compile("[\u3400-\u9fff]")
# Thai, Lao, Tibetan, Myanmar, Khmer and kana.
_OTHER_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff]")


class Measure(NamedTuple):
    """One metric's value for one system. `margin` is half its 95% bootstrap interval."""

    name: str
    value: float
    margin: float
    p_value: float | None  # of the difference from the first system
    signature: str


class LengthGroup(NamedTuple):
    """The sentences whose source lengths lie in one range, and their BLEU."""

    shortest: int
    longest: int
    sentences: int
    bleu: list[float]  # of each system


def measure_systems(
    systems: Sequence[list[str]], references: Sequence[list[str]], tokenize: str | None = None
) -> list[list[Measure]]:
    """Returns each system's BLEU, chrF and exact match, tested against the first system's.

    A blank reference line is one that this reference lacks.
    """
    present = _sacrebleu_references(references)
    # A paired test also gives the first system's intervals, so a lone one needs no other call.
    named: Any = [(str(i), _nfc(lines)) for i, lines in enumerate(systems)]
    tokenize = tokenize or default_tokenizer(references)
    metrics = {"BLEU": _bleu(tokenize, present), "chrF": sacrebleu.CHRF(references=present)}
    resamples = min(RESAMPLES, max(_LEAST_RESAMPLES, _MOST_DRAWS // len(systems[0])))
    results: Any
    signatures, results = PairedTest(named, metrics, None, "bs", resamples)()
    matches = np.array([_matches(lines, references) for lines in systems], float)
    # A blank output would match a line that has no reference at all.
    has_reference = np.array(
        [any(map(str.strip, texts)) for texts in zip(*references, strict=True)]
    )
    if has_reference.any():
        matches = matches[:, has_reference]
    measured = []
    for i in range(len(systems)):
        measures = []
        for name, signature in signatures.items():
            result: Any = results[name][i]
            # For equal scores, sacreBLEU's strict comparison would give the smallest p.
            p_value = 1.0 if i and result.score == results[name][0].score else result.p_value
            measures.append(Measure(name, result.score, float(result.ci), p_value, str(signature)))
        measured.append([*measures, _exact_match(matches[i], matches[0] if i else None)])
    return measured


def corpus_bleu(
    lines: list[str], references: Sequence[list[str]], tokenize: str | None = None
) -> float:
    metric = _bleu(tokenize or default_tokenizer(references))
    return metric.corpus_score(_nfc(lines), _sacrebleu_references(references)).score


def validation_bleu(lines: list[str], references: Sequence[list[str]]) -> float:
    """Returns BLEU without the n-gram orders that no line reaches.

    Otherwise right answers of under four words would score zero, and lose to longer wrong ones.
    """
    metric = sacrebleu.BLEU(
        force=True, tokenize=default_tokenizer(references), effective_order=True
    )
    return metric.corpus_score(_nfc(lines), _sacrebleu_references(references)).score


def sentence_chrf(lines: list[str], references: Sequence[list[str]]) -> list[float]:
    metric = sacrebleu.CHRF()
    return [
        metric.sentence_score(line, [text for text in texts if text.strip()] or [""]).score
        for line, *texts in zip(*map(_nfc, (lines, *references)), strict=True)
    ]


def default_tokenizer(references: Sequence[list[str]]) -> str:
    """Returns the name of the sacreBLEU tokenizer that suits the references' script.

    sacreBLEU's own default, 13a, needs spaces between words.
    """
    text = "".join(itertools.chain.from_iterable(references))
    han, others = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if han + others <= len(text.split()) / 2:
        return "13a"
    return "zh" if others < han / 10 else "char"


def bleu_by_length(
    sources: list[str],
    systems: Sequence[list[str]],
    references: Sequence[list[str]],
    tokenize: str | None = None,
    edges: Sequence[int] | None = None,
) -> list[LengthGroup]:
    """Groups the sentences by source length, and returns each system's BLEU in each group.

    Length is in words, or in characters if every source is one word or the script has no spaces.

    `edges` are the groups' longest lengths; by default, the groups are about equally large.
    """
    lengths = [len(source.split()) for source in sources]
    if max(lengths) <= 1 or default_tokenizer([sources]) != "13a":
        lengths = [len(source.strip()) for source in sources]
    tokenize = tokenize or default_tokenizer(references)
    edges = edges or sorted(set(np.quantile(lengths, np.arange(1, _GROUPS) / _GROUPS).astype(int)))
    members: dict[int, list[int]] = {}
    for i, length in enumerate(lengths):
        members.setdefault(bisect.bisect_left(edges, length), []).append(i)
    groups = []
    for _, indices in sorted(members.items()):
        group_lengths = [lengths[i] for i in indices]
        texts = [[lines[i] for i in indices] for lines in (*systems, *references)]
        scores = [
            corpus_bleu(lines, texts[len(systems) :], tokenize) for lines in texts[: len(systems)]
        ]
        groups.append(LengthGroup(min(group_lengths), max(group_lengths), len(indices), scores))
    return groups


def _bleu(tokenize: str | None, references: Any = None) -> sacrebleu.BLEU:
    return sacrebleu.BLEU(force=True, tokenize=tokenize, references=references)


def _nfc(lines: list[str]) -> list[str]:
    """Composes accents, so that one typed after its letter equals one typed with it."""
    return [unicodedata.normalize("NFC", line) for line in lines]


def _sacrebleu_references(references: Sequence[list[str]]) -> Any:
    """Returns the references with None for a blank one, unless all of a line's are blank.

    sacreBLEU takes None for a missing reference, but needs one for every line.
    """
    if not references or not references[0]:
        raise InputError("there are no references to measure against")
    rows = [
        [text if text.strip() else None for text in texts] if any(map(str.strip, texts)) else texts
        for texts in zip(*map(_nfc, references), strict=True)
    ]
    return list(map(list, zip(*rows, strict=True)))


def _matches(lines: list[str], references: Sequence[list[str]]) -> list[bool]:
    """Returns whether each line equals one of its references, after normalising both."""
    return [
        normalize(line) in ({normalize(text) for text in texts} - {""} or {""})
        for line, *texts in zip(lines, *references, strict=True)
    ]


def _exact_match(matches: np.ndarray, first: np.ndarray | None) -> Measure:
    """Returns the percentage of exact matches, with a bootstrap interval.

    Given the `first` system's matches, it also has a paired p-value. Resampling lines comes to
    drawing how many there are of each kind.
    """
    rng = np.random.default_rng(0)
    count = len(matches)
    p_value = None
    low, high = np.quantile(rng.binomial(count, matches.mean(), RESAMPLES) / count, (0.025, 0.975))
    if first is not None:
        kinds = np.bincount((matches - first + 1).astype(int), minlength=3)
        losses, _, wins = rng.multinomial(count, kinds / count, RESAMPLES).T
        gain = kinds[2] - kinds[0]
        p_value = (np.sum(abs(wins - losses - gain) >= abs(gain)) + 1) / (RESAMPLES + 1)
    return Measure("exact match", 100 * matches.mean(), 50 * (high - low), p_value, "")
