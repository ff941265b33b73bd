"""The examples in the docs run, in a folder with small files under the names that they use."""

import dataclasses
import gzip
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import typer
from PIL import Image
from typer.testing import CliRunner

from pys2s.cli.main import build_app
from pys2s.model.folder import BUNDLED_MODEL
from pys2s.speed.samples import french_sentences
from pys2s.training import trainer
from tests.conftest import SHARED
from tests.pretrained_models import real_folder
from tests.test_cli import COMMAND
from tests.test_examples import save_tiny_t5
from tests.test_tasks import TONES, network, spoken

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# Its example needs a cluster, so test_ray.py runs it.
RAY_PAGE = ROOT / "docs/ray.md"


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.M)


def write_files(page):
    lines = "".join(f"{line}\n" for line in french_sentences(40))
    for name in ("train.de", "train.en", "test.de", "test.en", "input.de", "input.fr"):
        Path(name).write_text(lines)
    Path("corpus.fr.gz").write_bytes(gzip.compress(lines.encode()))
    if page.stem == "files":
        Path("reviews.csv").write_text("id,comment\n1,Il pleut.\n")
        Path("pairs.jsonl").write_text('{"translation": {"fr": "Il pleut."}}\n')
        Path("episodes").mkdir()
        for name in ("episodes/first.srt", "trailer.srt"):
            Path(name).write_text("1\n00:00:01,000 --> 00:00:02,000\nIl pleut.\n")
    Path("results.csv").write_text("translation,english\nIt rains.,It is raining.\n")
    for name in ("my-model", "old-model") * (page.stem == "evaluating"):
        shutil.copytree(BUNDLED_MODEL, name)
    if page.stem == "hugging-face":
        save_tiny_t5("google-t5/t5-small")
    if re.search(r'(translate |Translator\(")google-t5', page.read_text(encoding="utf-8")):
        Path("news.en").write_text("The house is wonderful.\n")
        Path("google-t5").mkdir()
        Path("google-t5/t5-small").symlink_to(real_folder("google-t5/t5-small"))
    if page.stem == "captions":
        network(Path("facebook/dinov2-small"), "dinov2")
        names = ["photo.jpg", "other.jpg"]
        for name in names:
            Image.fromarray(np.zeros((20, 20, 3), np.uint8)).save(name)
    if page.stem == "speech":
        names = ["clip.wav", "other.wav"]
        for name in names:
            soundfile.write(name, spoken(TONES), 8000)
    for name in ("train.tsv", "val.tsv") * (page.stem in ("captions", "speech")):
        Path(name).write_text("".join(f"{file}\tlow middle high\n" for file in names))


def run_commands(text):
    """Runs the `pys2s` commands. Those that need a GPU or a missing fixture are only parsed."""
    for line in text.splitlines():
        words = shlex.split(line, comments=True)
        if "pys2s" not in words or words[0] in ("pip", "git", "cd"):
            continue
        arguments = words[words.index("pys2s") + 1 :]
        command = typer.main.get_command(build_app()).commands[arguments[0]]
        command.make_context(arguments[0], arguments[1:])
        if "cuda" in words or "--ray" in words:
            continue
        if arguments[0] == "convert" and not SHARED.is_dir():
            shutil.copytree(BUNDLED_MODEL, arguments[-1])
            continue
        if arguments[0] == "convert":
            Path(arguments[2]).symlink_to(SHARED / "fixtures" / arguments[1])
        arguments += ["--sentences", "4"] * (arguments[0] == "bench")
        if words[0] == "echo":
            shown = subprocess.check_output([*COMMAND, *arguments], input=words[1].encode())
            assert shown.decode().strip() == line.partition("#")[2].strip()
            continue
        result = CliRunner().invoke(build_app(), arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page != RAY_PAGE],
    ids=lambda page: page.name,
)
def test_examples(page, tmp_path, monkeypatch, capsys):
    def train_briefly(task, output, settings, observer, run=trainer.run):
        run(task, output, dataclasses.replace(settings, epochs=1, threads=1), observer)

    monkeypatch.setattr(trainer, "run", train_briefly)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for number, (language, text) in enumerate(blocks(page)):
        assert language in ("python", "sh", "text")
        (tmp_path / str(number)).mkdir()
        monkeypatch.chdir(tmp_path / str(number))
        write_files(page)
        if language == "sh":
            run_commands(text)
        if language == "python":
            capsys.readouterr()
            exec(text, {})
            assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
