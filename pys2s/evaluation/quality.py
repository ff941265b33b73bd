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
    """`margin` is half the width of the 95% bootstrap interval."""

    name: str
    value: float
    margin: float
    p_value: float | None  # of the difference from the first system
    signature: str


class LengthGroup(NamedTuple):
    shortest: int
    longest: int
    sentences: int
    bleu: list[float]  # of each system


def measure_systems(
    systems: Sequence[list[str]], references: Sequence[list[str]], tokenize: str | None = None
) -> list[list[Measure]]:
    """Each system's measures. A blank reference line is one that this reference lacks."""
    present = _present(references)
    # A paired test also gives the first system's intervals, so a lone one needs no other call.
    named: Any = [(str(i), _composed(lines)) for i, lines in enumerate(systems)]
    tokenize = tokenize or usual_tokenizer(references)
    metrics = {"BLEU": _bleu(tokenize, present), "chrF": sacrebleu.CHRF(references=present)}
    resamples = min(RESAMPLES, max(_LEAST_RESAMPLES, _MOST_DRAWS // len(systems[0])))
    results: Any
    signatures, results = PairedTest(named, metrics, None, "bs", resamples)()
    matches = np.array([_matches(lines, references) for lines in systems], float)
    measured = []
    for i in range(len(systems)):
        measures = []
        for name, signature in signatures.items():
            found: Any = results[name][i]
            # For equal scores, sacreBLEU's strict comparison would give the smallest p.
            p_value = 1.0 if i and found.score == results[name][0].score else found.p_value
            measures.append(Measure(name, found.score, float(found.ci), p_value, str(signature)))
        measured.append([*measures, _exact_match(matches[i], matches[0] if i else None)])
    return measured


def corpus_bleu(
    lines: list[str], references: Sequence[list[str]], tokenize: str | None = None
) -> float:
    metric = _bleu(tokenize or usual_tokenizer(references))
    return metric.corpus_score(_composed(lines), _present(references)).score


def validation_bleu(lines: list[str], references: Sequence[list[str]]) -> float:
    """Without the n-gram orders that no line reaches. Else right answers of under four words would
    score zero, and lose to longer wrong ones."""
    metric = sacrebleu.BLEU(force=True, tokenize=usual_tokenizer(references), effective_order=True)
    return metric.corpus_score(_composed(lines), _present(references)).score


def sentence_chrf(lines: list[str], references: Sequence[list[str]]) -> list[float]:
    metric = sacrebleu.CHRF()
    return [
        metric.sentence_score(line, [text for text in texts if text.strip()] or [""]).score
        for line, *texts in zip(*map(_composed, (lines, *references)), strict=True)
    ]


def usual_tokenizer(references: Sequence[list[str]]) -> str:
    """sacreBLEU's tokenizer for the references' script. Its default needs spaces between words."""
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
    """By the source's words, or its characters if every source is one word or has no spaces.

    `edges` are the groups' longest lengths; by default, the groups are about equally large.
    """
    lengths = [len(source.split()) for source in sources]
    if max(lengths) <= 1 or usual_tokenizer([sources]) != "13a":
        lengths = [len(source.strip()) for source in sources]
    tokenize = tokenize or usual_tokenizer(references)
    edges = edges or sorted(set(np.quantile(lengths, np.arange(1, _GROUPS) / _GROUPS).astype(int)))
    members: dict[int, list[int]] = {}
    for i, length in enumerate(lengths):
        members.setdefault(bisect.bisect_left(edges, length), []).append(i)
    groups = []
    for _, chosen in sorted(members.items()):
        own = [lengths[i] for i in chosen]
        texts = [[lines[i] for i in chosen] for lines in (*systems, *references)]
        scores = [
            corpus_bleu(lines, texts[len(systems) :], tokenize) for lines in texts[: len(systems)]
        ]
        groups.append(LengthGroup(min(own), max(own), len(chosen), scores))
    return groups


def _bleu(tokenize: str | None, references: Any = None) -> sacrebleu.BLEU:
    return sacrebleu.BLEU(force=True, tokenize=tokenize, references=references)


def _composed(lines: list[str]) -> list[str]:
    """An accent is the same whether it is typed with its letter or after it."""
    return [unicodedata.normalize("NFC", line) for line in lines]


def _present(references: Sequence[list[str]]) -> Any:
    """sacreBLEU takes None for a missing reference, but needs one for every line."""
    if not references or not references[0]:
        raise InputError("there are no references to measure against")
    rows = [
        [text if text.strip() else None for text in texts] if any(map(str.strip, texts)) else texts
        for texts in zip(*map(_composed, references), strict=True)
    ]
    return list(map(list, zip(*rows, strict=True)))


def _matches(lines: list[str], references: Sequence[list[str]]) -> list[bool]:
    return [
        normalize(line) in ({normalize(text) for text in texts} - {""} or {""})
        for line, *texts in zip(lines, *references, strict=True)
    ]


def _exact_match(matches: np.ndarray, first: np.ndarray | None) -> Measure:
    """Resampling lines comes to drawing how many there are of each kind."""
    rng, count, p_value = np.random.default_rng(0), len(matches), None
    low, high = np.quantile(rng.binomial(count, matches.mean(), RESAMPLES) / count, (0.025, 0.975))
    if first is not None:
        kinds = np.bincount((matches - first + 1).astype(int), minlength=3)
        losses, _, wins = rng.multinomial(count, kinds / count, RESAMPLES).T
        gain = kinds[2] - kinds[0]
        p_value = (np.sum(abs(wins - losses - gain) >= abs(gain)) + 1) / (RESAMPLES + 1)
    return Measure("exact match", 100 * matches.mean(), 50 * (high - low), p_value, "")
