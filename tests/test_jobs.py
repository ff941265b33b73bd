"""File jobs: formats, bad lines, and going on after a kill."""

import gzip
import itertools
import json
import os
import pty
import random
import resource
import subprocess
import time

import pytest

from pys2s import DecodingOptions, Pys2sError, Translator
from pys2s.formats.choice import Format
from pys2s.jobs.translation import JobOptions, Observer, Worker, translate_file
from pys2s.jobs.windows import render_windows
from tests import models
from tests.test_cli import COMMAND, pys2s

LINES = [f"J'ai {i} livres." for i in range(1500)]
# Small batches make small windows, and so many points to stop at.
JOB = ["translate", "-i", "in", "--beam-size", "1", "--max-batch-size", "2", "--threads", "1"]


def write(folder, lines):
    (folder / "in").write_text("".join(f"{line}\n" for line in lines))


def translated(lines, **options):
    return [result.text for result in Translator().translate(lines, **options)]


@pytest.fixture(scope="module")
def expected():
    return "".join(f"{text}\n" for text in translated(LINES, beam_size=1)).encode()


def stop_at_a_bad_line(folder, *flags):
    write(folder, [*LINES[:100], "oui " * 5000, *LINES[101:200]])
    result = pys2s(*JOB, "-o", "out", *flags, cwd=folder)
    assert result.returncode == 1 and b"in, line 101 has" in result.stderr
    assert not (folder / "out").exists()
    write(folder, LINES[:200])


def test_other_fields_of_json_lines_pass_through(tmp_path):
    records = ['{"id": 1.10, "fr": "Il fait froid.", "x": {"\\u00e9": [null]}}', "", '{"fr": ""} ']
    (tmp_path / "in.jsonl.gz").write_bytes(gzip.compress("\r\n".join(records).encode()))
    flags = "--field fr --scores --num-hypotheses 2 --return-alignment -o out.jsonl.gz"
    assert pys2s("translate", "-i", "in.jsonl.gz", *flags.split(), cwd=tmp_path).returncode == 0
    first, blank, empty = gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()).splitlines()
    result = Translator().translate("Il fait froid.", num_hypotheses=2)
    record = json.loads(first)
    assert first.decode().startswith(records[0][:-1]) and not blank
    assert json.loads(empty)["translation"] == ""
    assert record["translation"] == result.text and "2-" in record["translation_alignment"]
    assert record["translation_score"] == pytest.approx(result.score, abs=1e-6)
    assert [h["text"] for h in record["translation_hypotheses"]] == [
        h.text for h in result.hypotheses
    ]


def test_text_becomes_json_lines_and_back():
    (text,) = translated(['Il dit "oui".'])
    there = pys2s("translate", "--output-format", "jsonl", given=b'Il dit "oui".').stdout
    assert json.loads(there) == {"text": 'Il dit "oui".', "translation": text}
    back = pys2s("translate", "--field", "text", "--output-format", "text", given=there)
    assert back.stdout.decode() == f"{text}\n"


def test_bad_lines_are_skipped_reported_and_fail_the_job():
    good = b'{"text": "Oui."}'
    bad = [b"{", b"[]", b'{"text": 3}', b'{"text": "", "translation": ""}', b'"\xe9"', b"[" * 99999]
    bad += [b'{"text": "\\ud800"}', b"a" * 3_000_000]
    flags = ("--input-format", "jsonl", "--on-error", "skip")
    result = pys2s("translate", *flags, given=b"\n".join([good, *bad, good]))
    first, *skipped, last = result.stdout.splitlines()
    *messages, summary = result.stderr.decode().splitlines()
    assert result.returncode == 1 and first == last
    # A record that could be parsed keeps its fields.
    assert skipped == [b"", *bad[1:4], b"", b"", bad[6], b""]
    assert [int(message.split("line ")[1].split()[0]) for message in messages] == [*range(2, 10)]
    assert summary.endswith("8 skipped")


@pytest.mark.parametrize(
    ("name", "flags"), [("out", []), ("out.gz", []), ("out", ["--sampling-topk=9", "--seed=1"])]
)
def test_a_job_killed_again_and_again_ends_with_the_same_bytes(tmp_path, name, flags):
    write(tmp_path, LINES)
    pys2s(*JOB, *flags, "-o", f"whole.{name}", cwd=tmp_path)
    rng, partial, kills = random.Random(0), tmp_path / f"{name}.partial", 0
    for size in (1, 6000, 12000):
        with subprocess.Popen(
            [*COMMAND, *JOB, *flags, "-o", name, "--resume"], cwd=tmp_path
        ) as job:
            while job.poll() is None and not (partial.exists() and partial.stat().st_size > size):
                time.sleep(0.001)
            time.sleep(rng.random() / 100)
            job.kill()
        if partial.exists():
            kills += 1
            assert not (tmp_path / name).exists()
            with partial.open("ab") as stream:
                stream.write(b"half a li")
    assert pys2s(*JOB, *flags, "-o", name, "--resume", cwd=tmp_path).returncode == 0 and kills
    assert (tmp_path / name).read_bytes() == (tmp_path / f"whole.{name}").read_bytes()
    assert {path.name for path in tmp_path.iterdir()} == {"in", name, f"whole.{name}"}


def test_a_bad_line_can_be_repaired(tmp_path, expected):
    stop_at_a_bad_line(tmp_path)
    assert (tmp_path / "out.partial").read_bytes().splitlines() == expected.splitlines()[:100]
    assert b"200 lines" in pys2s(*JOB, "-o", "out", "--resume", cwd=tmp_path).stderr
    assert (tmp_path / "out").read_bytes().splitlines() == expected.splitlines()[:200]


def test_what_has_changed_keeps_a_job_from_resuming(tmp_path):
    def refusal(*flags):
        result = pys2s(*JOB, "-o", "out", "--resume", *flags, cwd=tmp_path)
        assert result.returncode == 1 and (tmp_path / "out.partial").read_bytes() == done
        return result.stderr.decode()

    stop_at_a_bad_line(tmp_path)
    done, other = (tmp_path / "out.partial").read_bytes(), models.preset("luong", 6000)
    other.source_tokenizer = other.target_tokenizer = Translator().model.source_tokenizer
    other.save(tmp_path / "other")
    assert "the model has changed" in refusal("other")
    assert "beam_size has changed" in refusal("--beam-size", 2)
    assert "compute_type has changed" in refusal("--compute-type", "int8")
    (tmp_path / "out.partial").write_bytes(done := done.upper())
    assert "the partial output has changed" in refusal()
    write(tmp_path, LINES[1:200])
    assert "the input or its encoding, within its first 100 lines, has changed" in refusal()


def test_a_long_job_is_not_thrown_away_unasked(tmp_path):
    stop_at_a_bad_line(tmp_path)
    record = json.loads((tmp_path / "out.resume").read_text())
    record["summary"]["seconds"] = 3600
    (tmp_path / "out.resume").write_text(json.dumps(record))
    assert b"pass --resume" in pys2s(*JOB, "-o", "out", cwd=tmp_path).stderr
    assert (tmp_path / "out.partial").read_bytes().count(b"\n") == 100


def test_a_full_disk_loses_nothing(tmp_path, expected):
    write(tmp_path, LINES)
    result = subprocess.run(
        [*COMMAND, *JOB, "-o", "out"],
        cwd=tmp_path,
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert result.returncode == 1 and result.stderr.count(b"\n") == 1
    assert not (tmp_path / "out").exists()
    pys2s(*JOB, "-o", "out", "--resume", cwd=tmp_path)
    assert (tmp_path / "out").read_bytes() == expected


def test_two_jobs_cannot_write_one_file(tmp_path):
    command = [*COMMAND, "translate", "-o", "out"]
    with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, bufsize=0) as first:
        first.stdin.write(b"Oui.\n")
        while first.poll() is None and not (tmp_path / "out.resume").exists():
            time.sleep(0.01)
        assert b"another job is writing" in pys2s("translate", "-o", "out", cwd=tmp_path).stderr
    assert (tmp_path / "out").read_text().splitlines() == translated(["Oui."])


def test_a_terminal_gets_a_progress_bar(tmp_path):
    write(tmp_path, LINES[:200])
    ours, theirs = pty.openpty()
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(
        [*COMMAND, *JOB, "-o", "out"], cwd=tmp_path, stderr=theirs, env=environment
    ):
        os.close(theirs)
        while b"truncated" not in shown:
            shown += os.read(ours, 4096)
    os.close(ours)
    assert b"100%" in shown and b"200 lines, " in shown


def test_standard_output_by_name_is_appended_to(tmp_path):
    (tmp_path / "log").write_text("kept\n")
    with (tmp_path / "log").open("a") as log:
        subprocess.run([*COMMAND, "translate", "-o", "/dev/stdout"], input=b"Oui.", stdout=log)
    assert (tmp_path / "log").read_text().splitlines() == ["kept", *translated(["Oui."])]


def run_job(folder, windows=None, observer=None):
    """Translates `in` to `out`, in windows of 64 lines."""
    open_text = Translator(threads=1).open_text

    def all_windows(*job):
        return (windows or iter)(render_windows(open_text, *job))

    worker, options = Worker(all_windows, str, ""), DecodingOptions(beam_size=1, max_batch_size=2)
    paths = folder / "in", folder / "out"
    return translate_file(worker, *paths, options, Format(), JobOptions(), observer or Observer())


@pytest.mark.parametrize("windows", [0, 1, 3])
def test_a_job_that_ends_early_without_an_error_publishes_nothing(tmp_path, windows):
    write(tmp_path, LINES[:200])
    (tmp_path / "out").write_text("old")
    with pytest.raises(Pys2sError, match=f"stopped after {64 * windows} lines"):
        run_job(tmp_path, lambda all: itertools.islice(all, windows))
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize("kilobytes", [450_000, 650_000, 734_003])
def test_a_job_with_little_memory_is_whole_or_says_so(tmp_path, kilobytes):
    write(tmp_path, LINES[:100])
    (tmp_path / "out").write_text("old")
    flags = "translate -i in -o out --threads 2 --sampling-topk 5 --num-hypotheses 512"
    result = subprocess.run(
        [*COMMAND, *flags.split()],
        cwd=tmp_path,
        capture_output=True,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (kilobytes << 10,) * 2),
    )
    if result.returncode:
        assert b"out of memory" in result.stderr and (tmp_path / "out").read_text() == "old"
    else:
        assert (tmp_path / "out").read_text().count("\n") == 100 * 512


def test_samples_count_towards_a_window():
    read = itertools.count()
    lines = (LINES[i] for i in read)
    next(Translator(threads=1).translate_iterable(lines, sampling_topk=2, num_hypotheses=512))
    assert next(read) * 512 <= 2 * 8192, "more than two windows of samples were read ahead"


@pytest.mark.parametrize("change", ["emptied", "rewritten", "replaced"])
@pytest.mark.parametrize("copies", [1, 300])
def test_an_input_that_changes_stops_the_job(tmp_path, change, copies):
    class Meddler(Observer):
        def wrote(self, summary):
            path = tmp_path / ("new" if change == "replaced" else "in")
            path.write_text("" if change == "emptied" else text.upper())
            path.replace(tmp_path / "in")

    write(tmp_path, LINES[:100] * copies)
    text = (tmp_path / "in").read_text()
    with pytest.raises(Pys2sError, match="in changed while it was in use"):
        run_job(tmp_path, observer=Meddler())
    assert not (tmp_path / "out").exists()


def test_a_read_only_output_is_refused(tmp_path):
    (tmp_path / "out").write_text("old")
    (tmp_path / "out").chmod(0o444)
    result = pys2s("translate", "-o", "out", given=b"Oui.", cwd=tmp_path)
    assert result.returncode == 1 and b"out: it is read-only" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("redirection", "status", "output", "message"),
    [
        ("2>&-", 0, "It's raining.\n", ""),
        ("2>/dev/full", 0, "It's raining.\n", ""),
        ("--beam-size 0 2>&-", 1, "", ""),
        (">&-", 1, "", "pys2s: standard input or output is closed\n"),
        ("<&-", 1, "", "pys2s: standard input or output is closed\n"),
    ],
)
def test_closed_standard_streams(redirection, status, output, message):
    command = ["sh", "-c", f'"$@" translate {redirection}', "sh", *COMMAND]
    result = subprocess.run(command, input="Il pleut.", capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (status, output, message)
