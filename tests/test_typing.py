"""What a user's editor and type checker see."""

import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import pys2s

ROOT = Path(__file__).parents[1]
# Each line that ends in a comment is a mistake that mypy must find.
PROGRAM = """
import numpy, torch, pys2s

translator = pys2s.Translator()
text: str = translator.translate("Oui.", beam_size=3, glossary={"a": "b"}).text
texts = [each.text for each in translator.translate(["Oui."], target_prefix=[[1], None])]
translator.translate_batch(torch.ones(2, 3), numpy.ones(2), required_phrases=["a b"])
translator.decode(torch.ones(1, 2, 3), (numpy.ones(3), numpy.ones(3)), seed=1)
translator.translate("Oui.", beam_sise=3)  # misspelt
translator.translate(["Oui."], beam_size="3")  # not a number
translator.score("a", "b", length_penalti=1)  # misspelt
translator.translate_iterable([], patiense=2)  # misspelt

def step(tokens: torch.Tensor, state: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return state, state

pys2s.sample(step, torch.ones(1), 1, 2, max_decoding_length=[4], sampling_topk=2)
pys2s.sample(step, torch.ones(1), 1, 2, max_decoding_length=4, top_k=2)  # another's name
pys2s.beam_search(step, None, 1, 2, max_decoding_length=4, split_sentences=True)  # for text
pys2s.train(target="a", output="b", epochs=1, initial_model="c")
pys2s.train(target="a", output="b", epoch=1)  # misspelt
pys2s.train_speech(data="a", output="b", grid=1)  # for captions
pys2s.Transcriber("a").transcribe("b", hot_words=["c"]).text
pys2s.Captioner("a").caption("b", beam=2)  # misspelt
layer = torch.nn.Linear(1, 1)
pys2s.nn.Seq2Seq.from_modules(rnn=[layer], output=layer, bos_id=1, eos_id=2, check=step)
pys2s.nn.Seq2Seq.from_modules(rnn=layer, output=layer, bos_id=1, eos_id=2)  # no check
"""


def test_mypy_finds_a_users_mistakes(tmp_path):
    pytest.importorskip("mypy")
    (tmp_path / "program.py").write_text(PROGRAM)
    command = [sys.executable, "-m", "mypy", tmp_path / "program.py", "--follow-imports=silent"]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    found = set(map(int, re.findall(r"program\.py:(\d+): error", report)))
    assert found == {i for i, line in enumerate(PROGRAM.split("\n"), 1) if "  # " in line}, report


def public_functions(owner):
    for name in getattr(owner, "__all__", vars(owner)):
        if not name.startswith("_") or name == "__init__":
            member = getattr(owner, name)
            if inspect.isclass(member) and inspect.ismodule(owner):
                yield from public_functions(member)
            elif inspect.isfunction(member) or inspect.ismethod(member):
                yield member


def test_no_public_signature_has_any():
    for extra in ("soundfile", "jiwer", "transformers", "ray"):
        pytest.importorskip(extra)
    from pys2s.integrations import ray, transformers

    functions = [ray.translate_dataset, transformers.generate]
    functions += [
        each for module in (pys2s, pys2s.nn, pys2s.ops) for each in public_functions(module)
    ]
    assert len(functions) > 60
    assert [f for f in functions if re.search(r"\bAny\b", str(inspect.signature(f)))] == []
