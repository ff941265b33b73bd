"""`evaluate`, `analyze` and `align`."""

import html.parser
import json
import random
import re
import unicodedata

import pyarrow.parquet
import pytest
import sacrebleu
from typer.testing import CliRunner

from pys2s import InputError, Tokenizer, Translator
from pys2s.cli.main import build_app
from pys2s.evaluation import sections
from pys2s.evaluation.alignments import align_pairs
from pys2s.evaluation.analysis import Analysis, Finding, Trial
from pys2s.evaluation.quality import bleu_by_length, measure_systems
from tests import models

HOSTILE = '<script>alert(1)</script> $\\frac{$ "><img src=x> 東京'
FILES = {
    "fr": ["Il fait froid.", "", "Le chat mange du poisson.", HOSTILE, "J'ai deux livres rouges."],
    "en": ["It's cold.", "", "The cat eats fish.", HOSTILE + " no", "I have two red books."],
    "other": ["It is cold.", "", "The cat is eating fish.", "", ""],
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, lines in FILES.items():
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    return lambda line: CliRunner().invoke(build_app(), line.split(), catch_exceptions=False).stdout


def noisy(lines, share, seed):
    rng = random.Random(seed)
    return [" ".join("x" if rng.random() < share else w for w in line.split()) for line in lines]


def test_measures_intervals_and_paired_tests():
    references = [" ".join(map(str, ids)) for ids in models.sentences(200, longest=12)]
    systems = [noisy(references, share, seed) for share, seed in ((0.2, 0), (0.2, 1), (0.4, 2))]
    first, alike, worse, same = measure_systems([*systems, systems[0]], [references])
    bleu, chrf, exact = first
    assert bleu.value == pytest.approx(sacrebleu.corpus_bleu(systems[0], [references]).score)
    assert chrf.value == pytest.approx(sacrebleu.corpus_chrf(systems[0], [references]).score)
    share = sum(map(str.__eq__, systems[0], references)) / 200
    assert exact.value == pytest.approx(100 * share) and "tok:13a" in bleu.signature
    assert exact.margin == pytest.approx(196 * (share * (1 - share) / 200) ** 0.5, rel=0.15)
    assert all(each.p_value > 0.05 for each in alike) and all(each.p_value < 0.01 for each in worse)
    assert [each.p_value for each in same] == [1, 1, 1]
    groups = bleu_by_length(references, systems, [references], edges=[4, 8])
    assert [group[:2] for group in groups] == [(1, 4), (5, 8), (9, 12)]
    assert sum(group.sentences for group in groups) == 200


def test_any_reference_may_match_and_a_blank_one_is_absent():
    ((*_, exact),) = measure_systems(
        [["a", "b", "", "d"]], [["a", "x", "c", "x"], ["", "b", "", ""]]
    )
    assert exact.value == 50


def test_a_line_without_any_reference_is_no_exact_match():
    (measures,) = measure_systems([["a b", "", "c d"]], [["a b", "", "c e"]])
    assert measures[2][:2] == ("exact match", 50)


def test_an_error_is_the_searchs_if_the_model_prefers_the_reference():
    # Greedy search takes a, which leads nowhere good; b ends at once.
    no = models.IMPOSSIBLE
    module = models.bigram(
        [[0, 0, 0, no], [0.1, 0, 0, no], [9, 0, 0, no], [0] * 4], [no, 0.1, 0, no]
    )
    words = Tokenizer("whitespace", ["</s>", "a", "b", "?"], unk_id=3, special_ids=[0])
    module.source_tokenizer = module.target_tokenizer = words
    analysis = Analysis(Translator(module), ["a"] * 3, [["b", "a", "a a"]])
    for beam, expected in ((1, ["search", "match", "model"]), (2, ["match", "model", "model"])):
        assert [each.verdict for each in analysis.findings(beam_size=beam)[0]] == expected
    assert [trial.search_errors for trial in analysis.sweep([1, 2], [1.0], None)] == [1 / 3, 0]


def test_alignments_count_words_as_they_were_typed():
    sources = ["Tom \x01 aime les pommes.", "Oui.", ""]
    first, *blank = align_pairs(Translator(), sources, ["Tom likes apples.", "", "Yes."])
    assert first.pairs == [(0, 0), (2, 1), (4, 2)] and first.attention.shape == (3, 5)
    assert [each.pairs for each in blank] == [[], []]


def test_evaluate_takes_models_and_files(run):
    output = run("evaluate --source fr --reference en --reference other --against other")
    assert "bundled" in output and "p against" in output and "nrefs:var" in output
    assert "BLEU by source length" in output
    assert output.split("\n")[2].count("±") == 3
    assert "100.00 ± 0.00" in run("evaluate --hypotheses en --reference en")
    with pytest.raises(InputError, match="needs --source"):
        run("evaluate --reference en")


def test_align_writes_pharaoh_and_a_heat_map(run, tmp_path):
    lines = run("align --source fr --target en --heat-map map.svg --line 4").split("\n")
    assert lines[1] == "" and lines[4].startswith("0-0") and "3-3 2-4" in lines[4]
    assert "<script" not in (tmp_path / "map.svg").read_text()
    text, links = run("align --source fr").split("\n")[0].split("\t")
    assert len(text.split()) == len(links.split())
    with pytest.raises(InputError, match="line 2 has no pair"):
        run("align --source fr --heat-map map.png --line 2")


@pytest.mark.parametrize(
    "command",
    [
        "analyze --reference en --beams 1,2 -o verdicts",
        "evaluate --reference en",
        "align --target en",
    ],
)
def test_a_report_stands_alone_and_keeps_text_as_text(run, tmp_path, command):
    class Reader(html.parser.HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    run(f"{command} --source fr --report page.html")
    Reader().feed((tmp_path / "page.html").read_text())
    images = [attributes["src"] for tag, attributes in tags if tag == "img"]
    assert images and all(source.startswith("data:image/png") for source in images)
    assert HOSTILE in texts and not {"script", "link", "a"} & {tag for tag, _ in tags}
    with pytest.raises(InputError, match="overwrite the input"):
        run(f"{command} --source fr --report en")


def measured(output):
    """The first system's BLEU, chrF and exact matches."""
    return [float(value) for value in re.findall(r"([\d.]+) ±", output)[:3]]


@pytest.mark.parametrize(
    "flags",
    ["-o out.jsonl", "-o out --output-format jsonl --scores", "-o out --scores --return-alignment"],
)
def test_our_own_output_is_measured_by_its_translations(run, flags):
    run(f"translate -i fr {flags}")
    expected = measured(run("evaluate --source fr --reference en"))
    name = flags.split()[1]
    assert measured(run(f"evaluate --hypotheses {name} --reference en")) == expected


def test_one_file_of_json_lines_may_hold_every_side(run, tmp_path):
    records = [json.dumps({"a": a, "b": b}) for a, b in zip(FILES["fr"], FILES["en"], strict=True)]
    (tmp_path / "all.jsonl").write_text("\n".join(records))
    files = "--source all.jsonl --reference all.jsonl --field a"
    assert run(f"evaluate {files} --reference-field b") == run(
        "evaluate --source fr --reference en"
    )
    with pytest.raises(InputError, match="line 1 has no text.*--reference-field"):
        run(f"evaluate {files}")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "json", "parquet", "srt"])
def test_tables_and_subtitles_are_measured_by_their_texts(run, tmp_path, suffix):
    pairs = [(a, b) for a, b in zip(FILES["fr"], FILES["en"], strict=True) if a and a != HOSTILE]
    for name, side in zip(("fr", "en"), zip(*pairs, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side))
        cues = [f"{i}\n00:00:0{i},000 --> 00:00:0{i},900\n{x}\n" for i, x in enumerate(side, 1)]
        (tmp_path / f"{name}.srt").write_text("\n".join(cues))
    rows = [{"text": source, "ref": reference} for source, reference in pairs]
    source, references = f"fr.{suffix}", f"out.{suffix} --reference-field ref"
    if suffix == "srt":
        references = "en.srt"
    elif suffix == "json":
        (tmp_path / source).write_text(json.dumps(rows, indent=1))
    elif suffix == "parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), source)
    else:
        separator = "," if suffix == "csv" else "\t"
        (tmp_path / source).write_text("\n".join(map(separator.join, [("text", "ref"), *pairs])))
    run(f"translate -i {source} -o out.{suffix}")
    found = run(f"evaluate --hypotheses out.{suffix} --reference {references}")
    assert measured(found) == measured(run("evaluate --source fr --reference en"))
    if suffix != "srt":
        with pytest.raises(InputError, match="'absent'.* with --output-field"):
            run(f"evaluate --hypotheses out.{suffix} --output-field absent --reference en")


def test_a_field_may_be_a_path(run, tmp_path):
    records = [json.dumps({"pair": {"en": line}}) for line in FILES["en"]]
    (tmp_path / "all.jsonl").write_text("\n".join(records))
    assert run("evaluate --source fr --reference all.jsonl --reference-field pair.en") == run(
        "evaluate --source fr --reference en"
    )


def test_decomposed_accents_and_blank_lines_at_the_end_change_no_score(run, tmp_path):
    (tmp_path / "near").write_text("\n".join(FILES["fr"]).replace("chat", "héros") + " é\n")
    (tmp_path / "right").write_text("\n".join(FILES["fr"]).replace("chat", "héros âgé") + " é")
    command = "evaluate --hypotheses near --reference right"
    expected = run(command)
    for name, blanks in (("near", 2), ("right", 4)):
        text = unicodedata.normalize("NFD", (tmp_path / name).read_text())
        (tmp_path / name).write_text(text + "\n" * blanks)
        assert run(command) == expected


@pytest.mark.parametrize(
    ("reference", "tokenizer"),
    [
        ("今天天气很好，我们去公园散步。", "zh"),
        ("今日はとても良い天気ですね。", "char"),
        ("วันนี้อากาศดีมาก", "char"),
    ],
)
def test_scripts_without_spaces_get_a_tokenizer_that_suits_them(
    run, tmp_path, reference, tokenizer
):
    (tmp_path / "right").write_text(reference)
    (tmp_path / "near").write_text(reference[1:])
    expected = sacrebleu.corpus_bleu([reference[1:]], [[reference]], tokenize=tokenizer).score
    output = run("evaluate --hypotheses near --reference right")
    assert measured(output)[0] == pytest.approx(expected, abs=0.01) and expected > 80
    assert f"tok:{tokenizer}" in output


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [("match", "harder test set"), ("search", "wider --beam-size"), ("model", "better model")],
)
def test_advice_follows_the_errors_and_picks_the_smallest_good_beam(verdict, expected):
    trials = [Trial(1, 1, 29, 0, 9), Trial(2, 0, 29.9, 0, 5), Trial(5, 1, 30, 0, 2)]
    notes = " ".join(sections.advice([Finding(verdict, "", 0, "", 0)], trials).notes)
    assert expected in notes and "--beam-size 2 --length-penalty 0." in notes
