"""Builds the sections of the reports of `evaluate`, `analyze` and `align`.

`plots` is the module that draws figures, or None if no HTML page is written.
"""

import collections
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

from pys2s.evaluation import quality
from pys2s.evaluation.alignments import AlignedPair
from pys2s.evaluation.analysis import Finding, Trial
from pys2s.evaluation.report import Section

WORST = 20
_MANY_SEARCH_ERRORS = 0.05  # as a share of the lines
_SMALL_BLEU_GAP = 0.2
_VERDICTS = {
    "match": "the output is a reference",
    "search": "search error: the model prefers a reference, but the search missed it",
    "model": "model error: the model prefers its own output",
}


class TestSet(NamedTuple):
    """Sources, one or more sets of references, and the sacreBLEU tokenizer for them."""

    sources: list[str] | None
    references: list[list[str]]
    tokenize: str | None = None

    def first_references(self) -> list[str]:
        """Returns each line's first reference that is not blank."""
        return [next(filter(str.strip, texts), "") for texts in zip(*self.references, strict=True)]


def load_plots() -> Any:
    """Imports the plotting module, which needs matplotlib."""
    return importlib.import_module("pys2s.evaluation.plots")


def scores(test: TestSet, systems: dict[str, list[str]]) -> Section:
    """Returns the table of each system's BLEU, chrF and exact matches."""
    measured = quality.measure_systems(list(systems.values()), test.references, test.tokenize)
    rows = [["system", *(measure.name for measure in measured[0])]]
    for name, measures in zip(systems, measured, strict=True):
        rows.append(
            [name, *(f"{measure.value:.2f} ± {measure.margin:.2f}" for measure in measures)]
        )
        if measures[0].p_value is not None:
            rows.append(
                ["  p against the first", *(f"{measure.p_value:.3f}" for measure in measures)]
            )
    notes = ["± is a 95% interval, from resampling the lines."]
    notes += [
        f"{measure.name}: {measure.signature}" for measure in measured[0] if measure.signature
    ]
    return Section(f"Quality on {len(test.references[0]):,} lines", rows, notes)


def by_length(test: TestSet, systems: dict[str, list[str]], plots: Any) -> Section:
    """Returns the table and chart of BLEU by source length."""
    assert test.sources
    groups = quality.bleu_by_length(
        test.sources, list(systems.values()), test.references, test.tokenize
    )
    rows = [["length", "lines", *systems]] + [
        [f"{low}–{high}", f"{count:,}", *(f"{each:.2f}" for each in bleu)]
        for low, high, count, bleu in groups
    ]
    middles = [(group.shortest + group.longest) / 2 for group in groups]
    series = {name: (middles, [each.bleu[i] for each in groups]) for i, name in enumerate(systems)}
    figures = [plots.line_charts(("source length", "BLEU", series))] if plots else []
    return Section("BLEU by source length", rows, (), figures)


def verdicts(findings: list[Finding]) -> Section:
    """Returns the table that counts matches, search errors and model errors."""
    counts = collections.Counter(finding.verdict for finding in findings)
    rows = [
        [meaning, f"{counts[name]:,}", f"{counts[name] / len(findings):.1%}"]  # type: ignore[index]
        for name, meaning in _VERDICTS.items()
    ]
    return Section("Search or model", [["verdict", "lines", "share"], *rows])


def sweep(trials: list[Trial], plots: Any) -> Section:
    """Returns the table and charts of quality and speed by beam size and length penalty."""
    rows = [["beam", "length penalty", "BLEU", "search errors", "sentences/s"]] + [
        [str(beam), f"{penalty:g}", f"{bleu:.2f}", f"{errors:.1%}", f"{rate:,.0f}"]
        for beam, penalty, bleu, errors, rate in trials
    ]
    charts = []
    for name, field in (("BLEU", "bleu"), ("sentences a second", "sentences_per_second")):
        series: Any = collections.defaultdict(lambda: ([], []))
        for trial in trials:
            beams, values = series[f"length penalty {trial.length_penalty:g}"]
            beams.append(trial.beam_size)
            values.append(getattr(trial, field))
        charts.append(("beam size", name, series))
    figures = [plots.line_charts(*charts, log_x=True)] if plots else []
    return Section("Beam size and length penalty", rows, (), figures)


def advice(findings: list[Finding], trials: list[Trial]) -> Section:
    """Returns what to do next, in plain words."""
    counts = collections.Counter(finding.verdict for finding in findings)
    if counts["match"] == len(findings):
        notes = ["Every output is a reference. Try a harder test set."]
    elif counts["search"] > _MANY_SEARCH_ERRORS * len(findings):
        notes = ["The search often misses what the model prefers. Try a wider --beam-size."]
    else:
        notes = [
            "The search seldom misses what the model prefers, so a wider beam will help little.",
            "For better output, use a better model, or train this one on text like yours.",
        ]
    if trials:
        best = max(trial.bleu for trial in trials)
        good = [trial for trial in trials if trial.bleu >= best - _SMALL_BLEU_GAP]
        choice = min(good, key=lambda trial: (trial.beam_size, -trial.bleu))
        notes += [
            f"Translate with --beam-size {choice.beam_size} "
            f"--length-penalty {choice.length_penalty:g}.",
            f"That is the smallest beam tried whose BLEU is within {_SMALL_BLEU_GAP} of the best.",
        ]
    return Section("What to do next", (), notes)


def worst_lines(test: TestSet, outputs: list[str]) -> list[tuple[float, int]]:
    """Returns the chrF and index of the lowest-scoring lines that have a reference."""
    chrf = quality.sentence_chrf(outputs, test.references)
    references = test.first_references()
    return sorted((score, i) for i, score in enumerate(chrf) if references[i])[:WORST]


def worst(test: TestSet, outputs: list[str], findings: list[Finding] | None) -> Section:
    """Returns the table of the lines with the lowest chrF."""
    columns: dict[str, Any] = {
        "source": test.sources,
        "output": outputs,
        "reference": test.first_references(),
        "error": [finding.verdict for finding in findings or ()],
    }
    shown = {name: texts for name, texts in columns.items() if texts}
    rows = [
        [str(i + 1), f"{score:.1f}", *(texts[i] for texts in shown.values())]
        for score, i in worst_lines(test, outputs)
    ]
    return Section("The worst lines", [["line", "chrF", *shown], *rows])


def attention(lines: Sequence[tuple[int, AlignedPair]], plots: Any) -> list[Section]:
    """Returns a section with a heat map for each (line index, aligned pair)."""
    return [
        Section(
            f"Attention in line {i + 1}",
            notes=[" ".join(pair.source), " ".join(pair.target)],
            figures=[plots.heat_map(pair.attention, pair.source, pair.target)],
        )
        for i, pair in lines
        if pair.attention.size
    ]
