"""`pys2s evaluate`, `analyze` and `align`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from pys2s.cli.page import open_page
from pys2s.cli.progress import say
from pys2s.cli.runtime import (
    BeamSize,
    Encoding,
    LengthPenalty,
    ModelName,
    OutputFile,
    Runtime,
    TaskOptions,
)
from pys2s.decoding.alignment import pharaoh
from pys2s.errors import InputError
from pys2s.evaluation.files import read_texts
from pys2s.jobs.output import open_output
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import DecodingOptions
from pys2s.text.lines import read_aligned

Source = Annotated[Path, typer.Option(help="The source sentences.")]
References = Annotated[
    list[Path], typer.Option("--reference", help="Their right translations; may be repeated.")
]
Report = Annotated[Path | None, typer.Option(help="Also write an HTML page with plots.")]
Tokenize = Annotated[
    Literal["13a", "intl", "zh", "char", "none"] | None,
    typer.Option(help="How BLEU finds words; by default, as suits the references' script."),
]
Field = Annotated[str, typer.Option(help="In a table or JSON, the source's field.")]
ReferenceField = Annotated[str, typer.Option(help="In a table or JSON, the reference's field.")]

_MAPS_ON_A_PAGE = 3
_LINES_ON_A_PAGE = 20


def evaluate(
    model: ModelName = None,
    *,
    source: Annotated[Path | None, typer.Option(help="The source sentences.")] = None,
    references: References,
    hypotheses: Annotated[
        Path | None, typer.Option(help="Translations to measure, in place of a model's.")
    ] = None,
    against: Annotated[
        str | None, typer.Option(help="A second system to test against: a model or a file.")
    ] = None,
    field: Field = "text",
    reference_field: ReferenceField = "reference",
    output_field: Annotated[
        str, typer.Option(help="In a table or JSON, the translation's field.")
    ] = "translation",
    tokenize: Tokenize = None,
    report: Report = None,
    encoding: Encoding = "utf-8",
    options: DecodingOptions,
    runtime: Runtime,
) -> None:
    """Measure BLEU, chrF and exact matches, with confidence intervals and by length."""
    from pys2s.evaluation import sections

    if model and hypotheses:
        raise InputError("give a model or --hypotheses, not both")
    # Each system is a Path to translations, a model's name, or None for the bundled model.
    compared: list[Path | str | None] = [hypotheses or model]
    if against:
        path = Path(against)
        is_model = path.is_dir() or (source and not path.exists())
        compared.append(against if is_model else path)
    files = [system for system in compared if isinstance(system, Path)]
    if not source and len(files) < len(compared):
        raise InputError(
            "a model needs --source to translate; a file of translations goes after --hypotheses"
        )
    if compared[0] is None:
        say(
            "measuring the bundled French-to-English model, since no model or --hypotheses is given"
        )
    paths = [*filter(None, [source]), *references, *files]
    with open_page(report, paths, source) as page:
        outputs = [(path, output_field, "--output-field") for path in files]
        texts = read_texts(
            _test_files(source, field, references, reference_field) + outputs, encoding
        )
        sources = texts.pop(0) if source else None
        test = sections.TestSet(sources, texts[: len(references)], tokenize)
        translations = dict(zip(files, texts[len(references) :], strict=True))
        systems = {}
        for number, system in enumerate(compared):
            name = str(system or "bundled")
            if name in systems:
                name += " again"
            if isinstance(system, Path):
                systems[name] = translations[system]
                continue
            if number == 0:
                translator = runtime.open_any(system)
            else:
                translator, options = _second_system(system, runtime, options, bool(hypotheses))
            results = translator.translate(test.sources or [], **options.changed())
            systems[name] = [result.text for result in results]
        page.show(sections.scores(test, systems))
        if test.sources:
            page.show(sections.by_length(test, systems, page.plots))
        if report:
            page.sections.append(sections.worst(test, next(iter(systems.values())), None))


def _second_system(
    model: str | None, runtime: Runtime, options: DecodingOptions, is_only_model: bool
) -> tuple[Any, DecodingOptions]:
    """Opens the model of --against, and returns it with the options that apply to it.

    It runs without the ensemble and language model, to show their gain.
    """
    revision = runtime.revision if is_only_model else None
    translator = replace(runtime, ensemble=None, lm=None, revision=revision).open_any(model)
    options = options.updated(lm_weight=None)
    if not (is_only_model or isinstance(getattr(translator, "model", None), PretrainedModel)):
        options = options.updated(**TaskOptions().keywords)
    return translator, options


def analyze(
    model: ModelName = None,
    *,
    source: Source,
    references: References,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write each line's verdict here.")
    ] = None,
    beam_size: BeamSize = None,
    length_penalty: LengthPenalty = None,
    beams: Annotated[str, typer.Option(help="Beam sizes to sweep; empty for none.")] = "1,2,5,10",
    length_penalties: Annotated[str, typer.Option(help="Length penalties to sweep.")] = "0,1",
    field: Field = "text",
    reference_field: ReferenceField = "reference",
    tokenize: Tokenize = None,
    report: Report = None,
    encoding: Encoding = "utf-8",
    task: TaskOptions,
    runtime: Runtime,
) -> None:
    """Tell the search's errors from the model's, and sweep the beam's size and length penalty."""
    from pys2s.evaluation import sections
    from pys2s.evaluation.alignments import align_pairs
    from pys2s.evaluation.analysis import Analysis, write_findings

    swept_beams = _parse_sweep(beams, int, "beam_size")
    swept_penalties = _parse_sweep(length_penalties, float, "length_penalty")
    paths = [source, *references]
    with open_page(report, paths, source) as page:
        sources, *texts = read_texts(
            _test_files(source, field, references, reference_field), encoding
        )
        if not sources:
            raise InputError(f"{source} has no lines")
        translator = runtime.open(model)
        test = sections.TestSet(sources, texts, tokenize)
        analysis = Analysis(translator, sources, texts, **task.keywords)
        findings, _ = analysis.findings(length_penalty, beam_size=beam_size)
        if output:
            with open_output(output, paths) as stream:
                write_findings(stream, findings)
        page.show(sections.verdicts(findings))
        if trials := list(analysis.sweep(swept_beams, swept_penalties, tokenize)):
            page.show(sections.sweep(trials, page.plots))
        page.show(sections.advice(findings, trials))
        if not report:
            return
        outputs = [finding.output for finding in findings]
        system = {model or "bundled": outputs}
        page.sections[:0] = (
            sections.scores(test, system),
            sections.by_length(test, system, page.plots),
        )
        page.sections.append(sections.worst(test, outputs, findings))
        if analysis.conventions.has_attention:
            lines = [i for _, i in sections.worst_lines(test, outputs)[:_MAPS_ON_A_PAGE]]
            aligned = align_pairs(
                translator,
                [sources[i] for i in lines],
                [outputs[i] for i in lines],
                **task.keywords,
            )
            page.sections += sections.attention(list(zip(lines, aligned, strict=True)), page.plots)


def align(
    model: ModelName = None,
    *,
    source: Source,
    target: Annotated[
        Path | None, typer.Option(help="Their translations; by default, the model's own.")
    ] = None,
    output: OutputFile = None,
    heat_map: Annotated[
        Path | None, typer.Option(help="Draw one line's attention here: .png, .svg or .pdf.")
    ] = None,
    line: Annotated[int, typer.Option(min=1, help="The line to draw.")] = 1,
    report: Report = None,
    encoding: Encoding = "utf-8",
    task: TaskOptions,
    runtime: Runtime,
) -> None:
    """Write word alignments from attention, in Pharaoh format.

    Without --target, each line has the translation, a tab and its alignment.
    """
    from pys2s.evaluation import sections
    from pys2s.evaluation.alignments import align_pairs

    paths = [source, *filter(None, [target])]
    plots: Any = sections.load_plots() if heat_map else None
    kind = plots.image_format(heat_map) if heat_map else None
    with open_page(report, paths, source) as page, open_output(output, paths) as stream:
        sources, *given = read_aligned(paths, encoding)
        translator = runtime.open(model)
        if given:
            targets = given[0]
        else:
            targets = [result.text for result in translator.translate(sources, **task.keywords)]
        if heat_map and not all(
            "".join(side[line - 1 : line]).strip() for side in (sources, targets)
        ):
            raise InputError(f"line {line} has no pair of sentences to draw")
        for i, pair in enumerate(align_pairs(translator, sources, targets, **task.keywords)):
            text = "" if target else " ".join(pair.target) + "\t"
            stream.write(f"{text}{pharaoh(pair.pairs)}\n".encode())
            if report and i < _LINES_ON_A_PAGE:
                page.sections += sections.attention([(i, pair)], page.plots)
            if heat_map and i + 1 == line:
                with open_output(heat_map, paths) as image:
                    image.write(plots.heat_map(pair.attention, pair.source, pair.target, kind))


def _test_files(
    source: Path | None, field: str, references: list[Path], reference_field: str
) -> list[tuple[Path, str, str]]:
    """Returns a test set's files, each with its JSON field and the flag that names that."""
    sources = [(source, field, "--field")] if source else []
    return sources + [(path, reference_field, "--reference-field") for path in references]


def _parse_sweep(text: str, kind: Any, option: str) -> list[Any]:
    """Parses comma-separated values of a decoding option, and returns them checked and sorted."""
    try:
        values = [kind(part) for part in text.split(",") if part.strip()]
    except ValueError:
        raise InputError(f"{text!r} is not a list of numbers, such as 1,5") from None
    for value in values:
        DecodingOptions(**{option: value})
    return sorted(set(values))
