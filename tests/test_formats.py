"""Tables, JSON, subtitles, compression and folders: only the text changes."""

import bz2
import csv
import datetime
import decimal
import gzip
import io
import json
import lzma
import random
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pysubs2
import pytest
from compression import zstd

from pys2s import DecodingOptions, InputError, Translator
from pys2s.formats.choice import Format
from pys2s.jobs.folders import plan_files, translate_files
from pys2s.jobs.translation import JobOptions, Observer, Worker, translate_file
from pys2s.jobs.windows import render_windows
from pys2s.results import Hypothesis, Translation
from pys2s.text.lines import BadLine
from tests.test_cli import pys2s


class Capitals:
    """Stands in for a model: it writes its source in capitals, and stops at "stop" if `stops`."""

    window = 3

    def __init__(self, stops=False):
        self.stops, self.seen = stops, []

    def submit(self, lines, first_line, wait):
        if self.stops and "stop" in lines:
            raise InputError("stopped")
        self.seen += lines
        return lambda: list(map(self._translate, lines))

    def _translate(self, line):
        if isinstance(line, BadLine):
            return Translation.failed(line.problem)
        return Translation.of([Hypothesis(line.upper(), [], [], [], -0.5, -1, line == "long")])

    @property
    def worker(self):
        return Worker(lambda *job: render_windows(lambda _: self, *job), str, "")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(source, output, model=None, on_error="stop", resume=False, encoding="utf-8", **flags):
    handling, worker = JobOptions(encoding, on_error, resume), (model or Capitals()).worker
    paths = Path(source), Path(output)
    return translate_file(worker, *paths, DecodingOptions(), Format(**flags), handling, Observer())


def converted(suffix, text, encoding="utf-8", **flags):
    Path(f"in{suffix}").write_bytes(text.encode(encoding))
    run(f"in{suffix}", f"out{suffix}", encoding=encoding, **flags)
    return Path(f"out{suffix}").read_bytes().decode()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id,text\n007,a\n", "id,text,translation\n007,a,A\n"),
        ('\ufeffid;text\r\n1,5;"a;\r\nb"', '\ufeffid;text;translation\r\n1,5;"a;\r\nb";"A;\r\nB"'),
        ("sep=|\nid|text\n1|a,b\n", "sep=|\nid|text|translation\n1|a,b|A,B\n"),
        (
            "Titre,,\n\nid, Text ,x\n1,a\n\n,,\n",
            "Titre,,\n\nid, Text ,x,translation\n1,a,,A\n\n,,,\n",
        ),
        ('"text",n\n"a ""b""",1,,\n', '"text",n,translation\n"a ""b""",1,"A ""B"""\n'),
        ("text\na, b\n", "text;translation\na, b;A, B\n"),
        ("a,b,c\n\nid,text\n1,a\n", "a,b,c\n\nid,text,translation\n1,a,A\n"),
        ("text\n", "text,translation\n"),
        ("", ""),
    ],
)
def test_csv_as_spreadsheets_save_it(text, expected):
    assert converted(".csv", text) == expected


def test_a_table_in_another_encoding_gets_a_bom():
    assert converted(".tsv", "text\r\né\r\n", "utf-16") == "\ufefftext\ttranslation\r\né\tÉ\r\n"


def test_quotation_marks_in_tsv_may_be_text():
    rows = ['"a" b\t1', '"a\t2', 'b"\t3', '"a\nb"\t4']
    output = converted(".tsv", "\n".join(rows), header=False, field="1")
    assert output == '"a" b\t1\t"A" B\n"a\t2\t"A\nb"\t3\tB"\n"a\nb"\t4\t"A\nB"'


@pytest.mark.parametrize("seed", range(12))
def test_any_table_that_python_writes_keeps_its_cells(seed):
    rng = random.Random(seed)
    separator = ",;\t"[seed % 3]
    bits = [*"aé0,;\"' ", "\n", "\r\n"]
    rows = [
        ["a" + "".join(rng.choices(bits, k=rng.randint(0, 6))) for _ in "abc"] for _ in range(40)
    ]
    rows = [[cell[rng.random() < 0.5 :].lstrip(" \r") for cell in row] for row in rows]
    stream = io.StringIO()
    quoting = rng.choice((csv.QUOTE_ALL, csv.QUOTE_MINIMAL))
    csv.writer(stream, delimiter=separator, quoting=quoting).writerows([["x", "text", "y"], *rows])
    output = converted(".csv", stream.getvalue())
    _, *found = csv.reader(io.StringIO(output, newline=""), delimiter=separator)
    assert found == [[*row, row[1].upper()] for row in rows]


def test_a_spreadsheets_cell_may_hold_a_tab_and_a_line_break():
    text = 'id\ttext\r\n1\t"a\nb\tc"\r\n'
    assert converted(".txt", text, input_format="tsv").endswith('"a\nb\tc"\t"A\nB\tC"\r\n')


def test_a_table_without_a_header_is_not_guessed_at():
    flags = {"header": False, "field": "2"}
    with pytest.raises(InputError, match="',' or ';' between its cells.*--separator"):
        converted(".csv", "1;a, b\n2;c, d\n", **flags)
    assert converted(".csv", "1;a, b\n", separator=";", **flags) == "1;a, b;A, B\n"
    assert converted(".csv", "a, b\nc\n", header=False, field="1") == "a, b;A, B\nc;C\n"


def test_a_row_in_another_encoding_is_skipped_whole():
    Path("in.csv").write_bytes(b'n,text\n1,"a\n\xe9"\n2,b\n')
    assert run("in.csv", "out.csv", on_error="skip").skipped == 1
    assert Path("out.csv").read_text() == 'n,text,translation\n1,"a\n\ufffd"\n2,b,B\n'


def test_a_new_cell_is_never_a_formula():
    formulas, others = (
        ["=a1", "+a", "-a", "@a", " =1", "-1+1", "＝a", "+33 6 12"],
        ["-1.5", "+1 200", "-", "=", "a=1"],
    )
    output = converted(".tsv", "\n".join(["text", *formulas, *others]))
    cells = [row.split("\t")[1] for row in output.splitlines()[1:]]
    assert cells == [f"'{each.upper()}" for each in formulas] + [each.upper() for each in others]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        (".csv", "id;fr\n1;a\n", "no column 'text'.*The columns are 'id', 'fr'"),
        (".csv", "text,text\n", "2 columns called 'text'"),
        (".csv", "text,translation\n", "already has the column 'translation'"),
        (".csv", 'text,n\n"a\nb",1\na,b,1\n', "line 4 has 3 cells, but the table has 2"),
        (".csv", 'text,n\n"a,1\nb,2\n', "line 2 has a quotation mark"),
        (".jsonl", '{"a": {"fr": "x"}}', "line 1 has no text in the field 'text'.*'a.fr'"),
        (".json", '[{"text": "a"},\n {"text": "b"', "line 2 is not JSON"),
        (".json", '[{"text": "a"} {"text": "b"}]', "line 1 is not JSON"),
        (".json", "[]\n[]", "more after the end"),
        (".srt", "Bonjour.\n", "has no subtitles"),
        (".parquet", "Bonjour.\n", "in.parquet: .*Parquet"),
        (".txt", "PK\x03\x04", "is a zip archive"),
        *(
            (suffix, "a", f"translating {suffix} line by line")
            for suffix in [".po", ".md", ".html", ".xml", ".xlsx", ".docx", ".pdf", ".zip"]
        ),
    ],
)
def test_what_cannot_be_translated_is_named(suffix, text, message):
    with pytest.raises(InputError, match=message):
        converted(suffix, text)
    assert not Path(f"out{suffix}").exists()


def test_only_the_inputs_name_chooses_a_format():
    assert converted(".md", "a,b\n", input_format="text") == "A,B\n"
    Path("in").write_text("a\n")
    run("in", "out.tsv")
    Path("in.csv").write_text('text\n"a\nb"\n')
    assert run("in.csv", "out.txt").lines == 1
    assert (Path("out.tsv").read_text(), Path("out.txt").read_text()) == ("A\n", "A B\n")
    with pytest.raises(InputError, match="cannot become parquet"):
        run("in.csv", "out.parquet")
    Path("in.jsonl").write_text('{"text": "a"}\n')
    with pytest.raises(InputError, match="cannot become csv"):
        run("in.jsonl", "out.csv")


@pytest.mark.parametrize(
    ("field", "text", "expected"),
    [
        (
            "a.fr",
            '{"a": {"fr": "x" }, "n": 1.10}\r\n',
            '{"a": {"fr": "x", "en": "X" }, "n": 1.10}\r\n',
        ),
        ("a.fr", '{"a": {"fr": "x"}, "a.fr": "y"}', '{"a": {"fr": "x"}, "a.fr": "y", "en": "Y"}\n'),
        (
            "a.1.fr",
            '{"a": ["}", {"fr": "x\\ny"}]}',
            '{"a": ["}", {"fr": "x\\ny", "en": "X\\nY"}]}\n',
        ),
        ("fr", '{"fr": null}\n', '{"fr": null, "en": null}\n'),
        ("fr", '\ufeff[{"fr": "x"},null, "y"]', '[{"fr": "x", "en": "X"},null, "Y"]'),
        ("fr", '[\n {\n  "fr": "x"\n }\n]\n', '[\n {\n  "fr": "x",\n  "en": "X"\n }\n]\n'),
        ("fr", '{\n "fr": "x"\n}\n', '{\n "fr": "x",\n "en": "X"\n}\n'),
        ("a.fr", '{"a": null}\n', '{"a": null}\n'),
        ("fr", " [ ] ", " [ ] "),
    ],
)
@pytest.mark.parametrize("block", [1, 1000])
def test_json(monkeypatch, block, field, text, expected):
    monkeypatch.setattr("pys2s.text.reader._BLOCK_BYTES", block)
    assert converted(".json", text, field=field, output_field="en") == expected


def test_a_skipped_record_keeps_its_other_fields():
    text = '[{"id": 1}, {"text": "a"}]'
    assert converted(".json", text, on_error="skip") == text.replace(
        '"a"', '"a", "translation": "A"'
    )
    assert converted(".csv", "text,n\na,b,c\nd,e\n", on_error="skip").endswith("\na,b,c\nd,e,D\n")


SRT = (
    "\ufeff1\r\n00:00:01,000 --> 00:00:02,500 X1:10 X2:20\r\n"
    "<i>il pleut sur\r\nla ville</i>\r\n\r\n"
    "7\r\n00:00:03,000 --> 00:00:04,000\r\n- oui.\r\n- non.\r\n"
    "8\r\n00:00:05,000 --> 00:00:06,000\r\n1984\r\n\r\n\r\n"
    "9\r\n00:00:07,000 --> 00:00:08,000\r\nfin"
)
VTT = (
    "WEBVTT - titre\n\nSTYLE\n::cue { color: red }\n\nNOTE une note\nsur deux lignes\n\n"
    "début\n00:01.000 --> 00:02.000 align:start\noui.\nnon.\n\nNOTE encore\n\n"
    "00:03.000 --> 00:04.000\nfin\n"
)


@pytest.mark.parametrize(
    ("suffix", "text", "sources"),
    [
        (".srt", SRT, ["<i>il pleut sur la ville</i>", "- oui.\n- non.", "1984", "fin"]),
        (".vtt", VTT, ["oui.\nnon.", "fin"]),
    ],
)
def test_only_the_text_of_subtitles_changes(suffix, text, sources):
    model, expected = Capitals(), text
    for words in ("<i>il pleut", "sur\r\nla ville</i>", "oui.", "non.", "fin"):
        expected = expected.replace(words, words.upper())
    output = converted(suffix, text, model=model)
    assert output.replace("\r\n", " ") == expected.replace("\r\n", " ")
    assert output.count("\n") == text.count("\n") and list(filter(None, model.seen)) == sources
    before, after = (pysubs2.load(f"{name}{suffix}") for name in ("in", "out"))
    assert [(cue.start, cue.end) for cue in after] == [(cue.start, cue.end) for cue in before]


def parquet_table():
    columns = {
        "id": pyarrow.array([7, None, 9], pyarrow.int16()),
        "text": pyarrow.array(["a\nb", None, "stop"]).dictionary_encode(),
        "pair": [{"fr": "x", "n": 1}, None, {"fr": None, "n": 2}],
        "price": [decimal.Decimal("1.10")] * 3,
        "when": pyarrow.array([datetime.datetime(2020, 1, 2)] * 3, pyarrow.timestamp("ns", "UTC")),
    }
    return pyarrow.table(columns, metadata={"note": "kept"})


def test_parquet_keeps_its_columns_and_their_types():
    pyarrow.parquet.write_table(parquet_table(), "in.parquet", row_group_size=2, compression="zstd")
    table = pyarrow.parquet.read_table("in.parquet")
    run("in.parquet", "out.parquet", scores=True)
    output = pyarrow.parquet.read_table("out.parquet")
    kept = output.select(table.column_names)
    assert (
        kept.schema.equals(table.schema, check_metadata=True)
        and kept.to_pylist() == table.to_pylist()
    )
    assert output["translation"].to_pylist() == ["A\nB", None, "STOP"]
    assert output["translation_score"].to_pylist() == [-0.5, None, -0.5]
    assert pyarrow.parquet.read_metadata("out.parquet").row_group(0).column(0).compression == "ZSTD"

    run("in.parquet", "out.parquet", field="pair.fr", output_field="pair.en")
    pairs = pyarrow.parquet.read_table("out.parquet")["pair"].to_pylist()
    assert pairs == [{"fr": "x", "n": 1, "en": "X"}, None, {"fr": None, "n": 2, "en": None}]
    for field, message in [
        ("fr", "are 'id', 'text', 'pair.fr'"),
        ("id", "int16"),
        ("pair", "pair.fr"),
    ]:
        with pytest.raises(InputError, match=message):
            run("in.parquet", "out.parquet", field=field)


def test_sparks_timestamps_keep_their_values():
    table = pyarrow.table({"text": ["a"], "until": [datetime.datetime(9999, 12, 31)]})
    pyarrow.parquet.write_table(table, "in.parquet", use_deprecated_int96_timestamps=True)
    run("in.parquet", "out.parquet")
    assert pyarrow.parquet.read_metadata("out.parquet").schema[1].physical_type == "INT96"
    output = pyarrow.parquet.read_table("out.parquet", coerce_int96_timestamp_unit="us")
    assert output["until"] == table["until"]


WORDS = [*"abcdefghij", "stop", "k"]
SAMPLES = {
    ".csv": "n,text\n" + "".join(f'"1\n2",{word}\n' for word in WORDS),
    ".json": json.dumps([{"text": word} for word in WORDS], indent=1),
    ".srt": "".join(f"1\n00:00:01,000 --> 00:00:02,000\n{word}\n\n" for word in WORDS),
}


@pytest.mark.parametrize("suffix", [*SAMPLES, ".parquet"])
def test_every_format_resumes_to_the_same_bytes(suffix):
    source, model = Path(f"in{suffix}"), Capitals()
    if suffix in SAMPLES:
        source.write_text(SAMPLES[suffix])
    else:
        pyarrow.parquet.write_table(pyarrow.table({"text": WORDS}), source)
    run(source, f"whole{suffix}")
    with pytest.raises(InputError, match="stopped"):
        run(source, f"out{suffix}", Capitals(stops=True))
    assert run(source, f"out{suffix}", model, resume=True).lines == len(WORDS)
    assert Path(f"out{suffix}").read_bytes() == Path(f"whole{suffix}").read_bytes()
    assert "a" not in model.seen and len(list(Path().iterdir())) == 3


@pytest.mark.parametrize(
    ("suffix", "module"), [(".GZ", gzip), (".bz2", bz2), (".xz", lzma), (".zst", zstd)]
)
def test_compression_is_as_named(suffix, module):
    data = module.compress(b"text\n") + module.compress(b"a\n")
    Path(f"in.csv{suffix}").write_bytes(data)
    run(f"in.csv{suffix}", f"out.csv{suffix}")
    assert module.decompress(Path(f"out.csv{suffix}").read_bytes()) == b"text,translation\na,A\n"
    for name, damaged in (
        (f"cut{suffix}", data[:-5]),
        (f"plain{suffix}", b"plain text\n"),
        ("bare", data),
    ):
        Path(name).write_bytes(damaged)
        with pytest.raises(InputError, match=name):
            run(name, "out")


def test_the_summary_names_the_lines_that_were_cut_short():
    Path("in.csv").write_text('text\n"a\nb"\nlong\n')
    assert "1 truncated (line 4)" in str(run("in.csv", "out.csv"))


def run_folder(model, resume=False):
    plan = plan_files([Path("in")], Path("in/out"), Format())
    job = (DecodingOptions(), Format(), JobOptions(resume=resume), Observer())
    return list(translate_files(model.worker, plan, Path("in/out"), *job))


def test_a_folder_resumes_at_the_files_that_are_unfinished_or_changed():
    Path("in/sub").mkdir(parents=True)
    for name, text in {"a": "a", "b": "b", "sub/c.csv": "text\nstop", ".hidden.md": "x"}.items():
        Path("in", name).write_text(text + "\n")
    with pytest.raises(InputError, match="stopped"):
        run_folder(Capitals(stops=True))
    Path("in/b").write_text("new\n")
    model = Capitals()
    assert len(run_folder(model, resume=True)) == 3 and list(filter(None, model.seen)) == [
        "new",
        "stop",
    ]
    found = {str(path): path.read_text() for path in Path("in/out").rglob("*") if path.is_file()}
    assert found == {
        "in/out/a": "A\n",
        "in/out/b": "NEW\n",
        "in/out/sub/c.csv": "text,translation\nstop,STOP\n",
    }


@pytest.mark.parametrize(
    ("sources", "folder", "message"),
    [
        (["one/a", "two/a"], "out", "would be written to"),
        (["one"], "one", "would overwrite the input"),
        (["one/a", "two/b.md"], "out", "b.md is a markup file"),
        (["one"], "two/a", "need a folder"),
    ],
)
def test_several_files_are_checked_before_any_is_translated(sources, folder, message):
    for name in ("one/a", "two/a", "two/b.md"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    with pytest.raises(InputError, match=message):
        plan_files(list(map(Path, sources)), Path(folder), Format())


def test_the_command_translates_several_formats_with_the_bundled_model(tmp_path):
    Path("a.csv").write_text('fr,n\n"Il pleut.\nTu as %d messages.",01\n')
    Path("b.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\n<i>Il pleut.</i>\n")
    flags = "translate bundled -i a.csv -i b.srt -o out --field fr"
    assert pys2s(*flags.split(), cwd=tmp_path).returncode == 0
    rain, messages = (
        each.text for each in Translator("bundled").translate(["Il pleut.", "Tu as %d messages."])
    )
    assert Path("out/a.csv").read_text().endswith(f',01,"{rain}\n{messages}"\n')
    assert Path("out/b.srt").read_text().endswith(f"02,000\n<i>{rain}</i>\n")
