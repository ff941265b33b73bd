"""What works without torch, and what the rest says. Each test blocks importing it."""

import json
import subprocess
import sys

import pytest

from pys2s.speed.samples import french_sentences

REFUSAL = "this needs torch, which is missing: pip install 'pys2s[torch]'"
_BLOCK = "import sys; sys.modules.update(torch=None, transformers=None)\n"
# Runs each statement, and prints what it raised. One process for all of them saves time.
_TRY_EACH = """
import json, shlex, numpy as np, pys2s
from pys2s.cli.main import build_app

def run(line):
    arguments = shlex.split(line)
    assert not build_app(arguments[0])(arguments, standalone_mode=False)

errors = {}
for statement in sys.argv[1:]:
    try:
        exec(statement)
    except pys2s.Pys2sError as error:
        errors[statement] = str(error)
print(json.dumps(errors))
"""


def without_torch(code, *arguments, **keywords):
    """Runs Python code in a process that can import neither torch nor transformers."""
    command = [sys.executable, "-c", _BLOCK + code, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **keywords)


def command_without_torch(*arguments, **keywords):
    return without_torch("from pys2s.cli.main import main; main()", *arguments, **keywords)


def errors_of(statements, folder):
    """Returns the message of each statement that raises one of our errors."""
    result = without_torch(f"import os; os.chdir({str(folder)!r})" + _TRY_EACH, *statements)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout.splitlines()[-1])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "fr").write_text("Il fait froid.\nOù est la gare ?\n")
    (tmp_path / "en").write_text("It is cold.\nWhere is the station?\n")
    (tmp_path / "many").write_text("\n".join(french_sentences(60)))
    return tmp_path


def test_what_needs_no_torch_works(folder):
    statements = [
        "run('translate -i fr -o out')",
        "run('score --source fr --target en')",
        "run('evaluate --source fr --reference en')",
        "run('analyze --source fr --reference en --beams 2')",
        "run('align --source fr')",
        "run('info')",
        "run('info --graph')",
        "run('bench --profile --sentences 2')",
        "run('--help')",
        "run('train --preset statistical --source many --target many -o phrases')",
        "run('translate phrases -i fr')",
        "pys2s.ctc_beam_search(np.log([[[0.1, 0.9], [0.8, 0.2]]]), labels=['', 'a'])",
        "pys2s.Translator().translate_batch(np.array([[5, 6]]))",
        "pys2s.compare(str.upper, pys2s.Translator(), ['Oui.'])",
    ]
    assert errors_of(statements, folder) == {}
    assert "station" in (folder / "out").read_text()


def test_what_needs_torch_names_the_extra(folder):
    names = "nn ops beam_search sample Captioner Transcriber train_captions train_speech"
    statements = [
        *(f"pys2s.{name}" for name in names.split()),
        "import pys2s.nn",
        "from pys2s.ops import GRUCell",
        "pys2s.integrations.transformers",
        "pys2s.Translator(device='cuda')",
        "pys2s.train(source='many', target='many', output='model')",
        "run('train --source many --target many -o model')",
        "run('train-captions --data fr -o model')",
        "run('train-speech --data fr -o model')",
        "run('caption model photo.jpg')",
        "run('transcribe model clip.wav')",
        "run('convert opennmt model.pt -o model')",
        "run('info --graph --device cuda')",
        "run('bench')",
    ]
    assert errors_of(statements, folder) == dict.fromkeys(statements, REFUSAL)


def test_of_the_importers_only_marians_works(shared, folder):
    marian, joeynmt = (
        f"run('convert {name} {shared}/fixtures/{name} -o {name}')"
        for name in ("marian", "joeynmt")
    )
    assert errors_of([marian, joeynmt], folder) == {joeynmt: REFUSAL}
    assert (folder / "marian/config.json").is_file()


def test_a_command_says_it_in_one_line():
    result = command_without_torch("translate", "--device", "cuda", input="")
    assert (result.returncode, result.stderr) == (1, f"pys2s: {REFUSAL}\n")
