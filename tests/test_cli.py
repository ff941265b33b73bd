"""The `pys2s` command, run as users run it."""

import gzip
import re
import shlex
import signal
import subprocess
import sys
import time

import pytest
import typer

from pys2s import Translator
from pys2s.cli.help import EXAMPLES
from pys2s.cli.main import build_app

COMMAND = [sys.executable, "-m", "pys2s"]
LINES = ["Il fait froid.", "", "Où est la gare ?"]


def pys2s(*arguments, given=b"", cwd=None):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], input=given, capture_output=True, cwd=cwd
    )


@pytest.fixture(scope="module")
def expected():
    return "".join(f"{result.text}\n" for result in Translator().translate(LINES)).encode()


@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff" + "\r\n".join(LINES) + "\r\n",
        "Il fait\rfroid.\n\f\nOù\x85est la gare ?\n",
    ],
)
def test_line_n_translates_line_n(expected, text):
    result = pys2s("translate", "--quiet", given=text.encode())
    assert (result.stdout, result.stderr, result.returncode) == (expected, b"", 0)


def test_a_line_separator_is_kept_and_ends_no_line():
    result = pys2s("translate", given="Il fait froid.\u2028Il fait froid.\n".encode())
    assert result.stdout.decode() == "It's cold.\u2028It's cold.\n"


def test_files(tmp_path, expected):
    (tmp_path / "in.gz").write_bytes(gzip.compress("\n".join(LINES).encode()))
    assert pys2s("translate", "-i", "in.gz", "-o", "out", cwd=tmp_path).returncode == 0
    assert (tmp_path / "out").read_bytes() == expected
    assert pys2s("translate", "-o", "out", cwd=tmp_path).returncode == 0
    assert sorted((path.name, path.stat().st_size > 0) for path in tmp_path.iterdir()) == [
        ("in.gz", True),
        ("out", False),
    ]


def test_n_best_lists_and_truncation():
    result = pys2s(
        "translate",
        "--num-hypotheses",
        2,
        "--max-decoding-length",
        2,
        given=b"Il fait froid.\nJe suis ici.",
    )
    rows = [line.split("\t") for line in result.stdout.decode().splitlines()]
    assert [row[0] for row in rows] == ["1", "1", "2", "2"]
    assert float(rows[0][1]) > float(rows[1][1])
    assert re.fullmatch(
        rb"pys2s: 2 lines in \S+ s \(\S+ a second\), 2 truncated \(line 1, 2\)\n", result.stderr
    )


def test_a_waiting_pipe_gets_its_answer_and_a_closed_one_ends_quietly(expected):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [*COMMAND, "translate"], stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
    ) as process:
        for line, answer in zip(LINES, expected.splitlines(keepends=True), strict=True):
            process.stdin.write(f"{line}\n".encode())
            assert process.stdout.readline() == answer
        process.stdout.close()
        process.stdin.write(b"Oui.\n")
        assert process.stderr.read() == b""


def test_ctrl_c_says_how_to_resume_and_leaves_no_whole_output(tmp_path):
    (tmp_path / "in").write_text("".join(f"J'ai {i} livres.\n" for i in range(200_000)))
    with subprocess.Popen(
        [*COMMAND, "translate", "-i", "in", "-o", "out"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A shell makes its background jobs, and so their children, ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        partial = tmp_path / "out.partial"
        while process.poll() is None and not (partial.exists() and partial.stat().st_size):
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        (line,) = process.stderr.read().splitlines()
        assert b"--resume" in line and process.wait() == 130
    assert partial.read_text().endswith(".\n") and not (tmp_path / "out").exists()


def test_score(tmp_path):
    (tmp_path / "fr").write_text("Il fait froid.\n" * 2)
    (tmp_path / "en").write_text("It's cold.\nI like trains.\n")
    lines = pys2s("score", "--source", "fr", "--target", "en", cwd=tmp_path).stdout.splitlines()
    scored = Translator().score(["Il fait froid."] * 2, ["It's cold.", "I like trains."])
    assert lines == [f"{h.log_prob:.6f}\t{len(h.ids)}".encode() for h in scored]


def test_info_and_bench():
    assert b"score: additive" in pys2s("info").stdout
    table = pys2s("bench", "--sentences", 8, "--threads", 1).stdout.decode().splitlines()
    assert "PyTorch float32" in table[2] and "pys2s default" in table[3] and "100.00%" in table[3]
    assert max(map(len, table)) <= 80


@pytest.mark.parametrize(
    ("arguments", "given", "message"),
    [
        ("translate --beam-size 0", b"", "beam_size must be from 1"),
        ("translate --beam-size many", b"", "--beam-size"),
        ("translate --colour", b"", "No such option"),
        ("translate nowhere", b"", "nowhere is not a model folder"),
        ("translate -i nowhere -o two", b"", "nowhere: No such file"),
        ("translate -i one --input two", b"", "need a folder for the output"),
        ("bench -i one --input two", b"", "--input is given 2 times"),
        ("translate --glossary terms --glossary two", b"", "--glossary is given 2 times"),
        ("train --target one --target two -o model", b"", "--target is given 2 times"),
        ("translate -i .", b"", "need a folder for the output"),
        ("translate -i two -o two", b"", "would overwrite the input"),
        ("translate -i one --glossary terms -o terms", b"", "would overwrite the input"),
        ("translate --output-format jsonl --output-field text", b"", "would replace the source"),
        ("translate", gzip.compress(b"Oui", mtime=0), "is gzipped"),
        ("translate -o nowhere/out", b"", "nowhere does not exist"),
        ("translate -i two -o /dev/full", b"", "No space left"),
        ("translate -o two", "Oui\nété\n".encode("latin-1"), "line 2 is not utf-8 text: name"),
        ("translate", "Oui\n".encode("utf-16"), "--encoding utf-16"),
        ("translate", b"Oui\rNon\r", "CR alone"),
        pytest.param("translate", b"Oui\n" + b"oui " * 5000, "line 2 has", id="long sentence"),
        pytest.param("translate", b"a" * 3_000_000, "line 1 is longer than", id="long line"),
        ("score --source one --target two", b"", "one has 1 lines, but two has 2"),
        ("score --target two", b"", "give their sources"),
        ("convert joeynmt . -o model", b"", "best.ckpt does not exist"),
        ("convert fairseq . -o model", b"", "joeynmt"),
        ("train --target two --valid-target two -o one", b"", "one already exists"),
        (
            "train --target two --valid-target two -o model --epochs 0",
            b"",
            "epochs must be from 1",
        ),
    ],
)
def test_a_mistake_gets_one_line_and_loses_nothing(tmp_path, arguments, given, message):
    (tmp_path / "one").write_text("a\n")
    (tmp_path / "two").write_text("a\nb\n")
    (tmp_path / "terms").write_text("a\tb\n")
    result = pys2s(*arguments.split(), given=given, cwd=tmp_path)
    (line,) = result.stderr.decode().splitlines()
    assert result.returncode != 0 and message in line
    assert (tmp_path / "two").read_text() == "a\nb\n"


def test_the_version_and_a_file_in_the_models_place():
    assert re.fullmatch(rb"pys2s [\d.]+\n", pys2s("--version").stdout)
    assert b"pass -i" in pys2s("translate", __file__).stderr


def test_the_graph_and_its_profile_have_the_same_names():
    graph = pys2s("info", "--graph").stdout.decode()
    assert "features: hypothesis x 256 = tanh(additive_attention(" in graph
    assert "were extended" in graph
    assert b"were extended" not in pys2s("info", "--graph", "--device", "cuda").stdout
    profile = pys2s("bench", "--profile", "--sentences", 8).stdout.decode()
    for name in re.findall(r"^  (\S+: \w+ x \d+) =", graph, re.MULTILINE):
        assert re.search(rf"{name} +\d+\.\d +\d+\.\d%", profile)
    assert sum(map(float, re.findall(r" (\d+\.\d)%", profile))) == pytest.approx(100, abs=1)
    assert re.search(r"screening: (0 of [\d,]+ rows fell back|not used)", profile)


def test_help_groups_every_flag_and_its_examples_parse():
    text = pys2s("translate", "--help").stdout.decode()
    assert "Other options" not in text
    places = [text.index(part) for part in ("Common options:", "--input", "Sampling:", "Examples:")]
    assert places == sorted(places)
    commands = typer.main.get_command(build_app()).commands
    for name, examples in EXAMPLES.items():
        for example in examples:
            arguments = shlex.split(example.partition(f"pys2s {name}")[2])
            assert commands[name].make_context(name, arguments).params
