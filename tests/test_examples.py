"""The files in examples/ run, and say what their pages promise."""

import runpy
import sys
from pathlib import Path
from unittest import mock

import pytest
import transformers
import uvicorn
from fastapi.testclient import TestClient

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        runpy.run_path(str(EXAMPLES / f"{name}.py"))
        return capsys.readouterr().out

    return run


@pytest.fixture
def removes_stubs():
    """Takes out the mocks that an example puts in place of modules."""
    before = dict(sys.modules)
    yield
    for name, module in list(sys.modules.items()):
        if isinstance(module, mock.MagicMock):
            del sys.modules[name]
    sys.modules.update(before)


def test_own_modules(run):
    assert "identical: 100.00%" in run("own_modules")


def test_g2p(run, removes_stubs):
    output = run("g2p")
    assert output.startswith("activationist AE2 K T") and "identical: 100.00%" in output


def test_compiled_g2p(run, removes_stubs):
    output = run("compile_g2p")
    assert output.startswith("activationist AE2 K T") and "6 of 6 words" in output


def test_compiled_e2k(run):
    output = run("compile_e2k")
    assert output.startswith("compiler コンパイラ") and "6 of 6 words" in output


def test_step_function(run):
    assert [line.count("[") for line in run("step_function").splitlines()] == [4, 4]


def test_layers(run):
    assert run("layers").startswith("True torch.Size([8, 20])")


def test_import_checkpoint(run, shared):
    assert "dog" in run(
        "import_checkpoint", "marian", shared / "fixtures/marian", "Ein Hund rennt."
    )


def save_tiny_t5(folder):
    tokenizer = transformers.ByT5Tokenizer()
    config = transformers.T5Config(
        vocab_size=len(tokenizer), d_model=8, d_kv=4, d_ff=8, num_layers=1, decoder_start_token_id=0
    )
    tokenizer.save_pretrained(folder)
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)


def test_hugging_face(run, tmp_path):
    save_tiny_t5(tmp_path)
    assert run("hugging_face", tmp_path).count("\n") >= 2


def test_http_server(monkeypatch):
    served = {}
    monkeypatch.setattr(uvicorn, "run", lambda app, **address: served.update(address, app=app))
    monkeypatch.setattr(sys, "argv", ["http_server"])
    runpy.run_path(str(EXAMPLES / "http_server.py"), run_name="__main__")
    assert served["host"] == "127.0.0.1"

    with TestClient(served["app"]) as client:
        answer = client.post("/translate", json={"lines": ["Il fait froid.", ""]})
        assert answer.json() == {"translations": ["It's cold.", ""]}
        for bad in ({"lines": ["a"] * 257}, {"lines": ["a"], "target_language": "de"}, {}):
            assert client.post("/translate", json=bad).status_code == 422
        for body in ('{"lines": [], "target": "de"}', r'{"lines": ["a\ud83d"]}', r'{"\ud83d": 1}'):
            headers = {"content-type": "application/json"}
            assert client.post("/translate", content=body, headers=headers).status_code == 422
