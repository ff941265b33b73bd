import csv
import os
import random
import resource
import socket
import subprocess
import sys
import time

import pytest
import torch

from pys2s import InputError, Translator, train
from pys2s.model.folder import BUNDLED_MODEL, Model
from pys2s.nn import Seq2Seq
from pys2s.training.copying import CopyAugmenter
from pys2s.training.schedule import Progress
from pys2s.training.settings import Observer
from pys2s.training.vocabulary import learn_tokenizer
from tests import models
from tests.conftest import ON_GPU
from tests.test_cli import COMMAND, pys2s

SMALL = {"embedding_size": 32, "hidden_size": 32, "batch_tokens": 200, "threads": 1}
WORDS = SMALL | {"tokenizer": "whitespace", "dropout": 0.0, "epochs": 2}


def corpus(folder, name, count):
    """Words of the letters a to e; the target is the same in capitals."""
    rng = random.Random(name)
    lines = [" ".join(rng.choices("abcde", k=rng.randint(1, 4))) for _ in range(count)]
    (folder / f"{name}.low").write_text("\n".join(lines))
    (folder / f"{name}.up").write_text("\n".join(lines).upper())
    return {"source": folder / f"{name}.low", "target": folder / f"{name}.up"}


def log_of(model):
    with (model / "log.csv").open() as stream:
        return list(csv.DictReader(stream))


def flags(**settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def weights_of(folder):
    return (folder / "model.safetensors").read_bytes()


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_a_model_learns_a_task_and_the_best_one_is_kept(tmp_path, device):
    said, settings = [], WORDS | {"epochs": 8, "learning_rate": 0.02, "device": device}
    files, before = corpus(tmp_path, "train", 1000), torch.get_rng_state()
    train(**files, output=tmp_path / "model", observer=Observer(said.append), **settings)
    assert Translator(tmp_path / "model").translate("e a d b").text == "E A D B"
    log = log_of(tmp_path / "model")
    best = max(log, key=lambda row: (float(row["bleu"]), -float(row["validation_loss"])))
    assert len(log) == 20 and best["bleu"] == "100.0" and said[-1].endswith(f"step {best['step']}")
    assert not (tmp_path / "model.training").exists() and torch.get_rng_state().equal(before)


@pytest.mark.parametrize(
    ("preset", "tokenizer"),
    list(
        zip([*models.PRESETS, "lm"], ["sentencepiece", "whitespace", "characters"] * 2, strict=True)
    ),
)
def test_every_preset_trains(tmp_path, preset, tokenizer):
    files = corpus(tmp_path, "train", 200) | ({"source": None} if preset == "lm" else {})
    train(**files, output=tmp_path / "model", preset=preset, tokenizer=tokenizer, epochs=2, **SMALL)
    losses = [float(row["validation_loss"]) for row in log_of(tmp_path / "model")]
    assert losses[-1] < losses[0]
    assert Translator(tmp_path / "model").score(None if preset == "lm" else "a", "A").log_prob < 0


@pytest.mark.parametrize("toolkit", [None, "joeynmt", "marian", "opennmt"])
def test_any_model_is_fine_tuned_and_shares_its_vocabulary(tmp_path, request, toolkit):
    files, one, two = corpus(tmp_path, "train", 100), tmp_path / "one", tmp_path / "two"
    if toolkit:
        pys2s(
            "convert", toolkit, request.getfixturevalue("shared") / "fixtures" / toolkit, "-o", one
        )
    else:
        train(**files, output=one, **WORDS)
    train(**files, output=two, initial_model=str(one), epochs=1, batch_tokens=150, threads=1)
    before, after = (Translator(each).score("a b", "A B").log_prob for each in (one, two))
    assert after > before
    others = WORDS | {"vocabulary_from": one, "epochs": 1}
    train(target=files["target"], output=tmp_path / "lm", preset="lm", **others)
    train(**files, output=tmp_path / "three", **others)
    assert Translator([one, two, tmp_path / "three"], lm=tmp_path / "lm").translate("a").hypotheses


def test_a_killed_run_resumes_to_the_same_weights(tmp_path):
    settings = corpus(tmp_path, "train", 500) | WORDS | {"epochs": 10, "dropout": 0.2}
    settings |= {"lowercase_rate": 0.1, "copy_rate": 0.5}
    train(output=tmp_path / "whole", **settings)
    work, command = tmp_path / "model.training", ["train", *flags(**settings), "-o", "model"]
    with subprocess.Popen([*COMMAND, *command], cwd=tmp_path, stderr=subprocess.PIPE) as run:
        while b"epoch 1." not in run.stderr.readline() and run.poll() is None:
            pass
        time.sleep(0.01)
        run.kill()
    assert all(Model.load(best) for best in work.glob("step-*")) and any(work.glob("step-*"))
    with pytest.raises(InputError, match="pass --resume"):
        train(output=tmp_path / "model", **settings)
    with pytest.raises(InputError, match="cannot resume: seed has changed"):
        train(output=tmp_path / "model", resume=True, **settings | {"seed": 2})
    with pytest.raises(InputError, match="cannot resume: the data has changed"):
        train(output=tmp_path / "model", resume=True, **settings | corpus(tmp_path, "other", 500))
    train(output=tmp_path / "model", resume=True, **settings | {"threads": 2})
    assert weights_of(tmp_path / "model") == weights_of(tmp_path / "whole")
    steps = [[row["step"] for row in log_of(tmp_path / name)] for name in ("model", "whole")]
    assert steps[0] == steps[1]


def test_two_processes_learn_what_one_does(tmp_path):
    settings = corpus(tmp_path, "train", 300) | WORDS | {"precision": "float32"}
    train(output=tmp_path / "one", **settings)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    subprocess.run(
        [*torchrun, "-m", "pys2s", "train", *flags(**settings, output=tmp_path / "two")],
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        check=True,
    )
    one, two = (Model.load(tmp_path / name).weights for name in ("one", "two"))
    torch.testing.assert_close(one, two, atol=2e-3, rtol=0)


def test_left_out_pairs_are_reported_and_untidy_files_train_alike(tmp_path):
    files, said = corpus(tmp_path, "train", 100), []
    train(**files, output=tmp_path / "clean", **WORDS)
    for path, first in zip(files.values(), (" ", "A"), strict=True):
        lines = [first, *path.read_text().replace(" ", "\u00a0 ").split("\n")]
        path.write_bytes(" \r\n".join(lines).encode("utf-16"))
    settings = WORDS | {"encoding": "utf-16", "observer": Observer(said.append)}
    train(**files, output=tmp_path / "untidy", **settings)
    assert weights_of(tmp_path / "clean") == weights_of(tmp_path / "untidy")
    train(**files, output=tmp_path / "short", max_length=3, **settings)
    assert said[0].endswith("with a blank side, 1 left out (line 1)")
    assert any("more than 3 tokens" in line and ", ...)" in line for line in said)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": "other.up"}, "3 lines, but .* 4"),
        ({"source": None}, "needs a source"),
        ({"valid_target": "train.up"}, "needs a source"),
        ({"initial_model": "m"}, "embedding_size cannot be set"),
        ({"epoch": 1}, "no option epoch"),
        ({"dropout": 1.0}, "dropout must be from"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, monkeypatch, change, message):
    monkeypatch.chdir(tmp_path)
    corpus(tmp_path, "other", 4)
    with pytest.raises(InputError, match=message):
        train(output="model", **corpus(tmp_path, "train", 3) | WORDS | change)
    assert not list(tmp_path.glob("model*"))


def test_a_run_without_gains_winds_down_early():
    progress, rates = Progress(), []
    while not progress.done:
        rates.append(progress.advance(100, 10, float("inf")))
        if progress.validation_is_due:
            progress.record_validation(0.0, max(1.0, 5.0 - progress.validations), patience=5)
    assert 500 < len(rates) < 600 and max(rates) > 0.99 and 0 < rates[-1] < 0.01
    assert rates[30:] == sorted(rates[30:], reverse=True)


def test_the_schedule_fits_a_time_limit():
    progress, rates = Progress(seconds=10, setup_seconds=10), []
    while not progress.done:
        progress.seconds += 0.5
        rates.append(progress.advance(7, float("inf"), 60))
    assert progress.seconds == 60 and 0 < rates[-1] < 0.01


def test_names_and_numbers_change_on_both_sides_alike():
    pairs = [("Tom a 12 chats", "Tom has 12 cats"), ("Je dors", "I sleep")]
    pairs = CopyAugmenter(pairs, ["▁Je", "s"], 1.0).epoch(random.Random(0))
    assert pairs.pop() == ("Je dors", "I sleep")
    for source, target in pairs:
        assert not source.startswith("Tom ")
        assert source.replace(" a ", " has ").replace(" chats", " cats") == target


def test_a_learned_tokenizer_writes_text_as_it_was_typed():
    lines = ["你好，世界！", "Wait… 3 m² and ½ cup."]
    tokenizer = learn_tokenizer(lines, "sentencepiece", 400)
    assert tokenizer.decode(tokenizer.encode([f"\ufeff{line}\x01" for line in lines])) == lines


def test_a_full_disk_at_a_checkpoint_gets_one_line(tmp_path):
    settings = flags(**corpus(tmp_path, "train", 200), output=tmp_path / "model", **WORDS)
    train(**corpus(tmp_path, "train", 200), output=tmp_path / "trial", **WORDS | {"epochs": 1})
    room = (tmp_path / "trial" / "model.safetensors").stat().st_size * 3
    result = subprocess.run(
        [*COMMAND, "train", *settings],
        capture_output=True,
        text=True,
        # There is room for the model, but not for the optimizer's state beside it.
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr
    assert result.stderr.endswith("checkpoint.pt: File too large\n")


def test_torch_running_out_of_memory_gets_one_line(tmp_path):
    settings = flags(**corpus(tmp_path, "train", 20), output="model", hidden_size=8192)
    result = subprocess.run(
        [*COMMAND, "train", *settings, "--tokenizer=whitespace", "--embedding-size=8"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (1 << 30,) * 2),
    )
    assert "Traceback" not in result.stderr and result.stderr.endswith("pys2s: out of memory\n")


def test_a_fine_tuned_model_keeps_the_credit_for_its_data(tmp_path):
    files, settings = corpus(tmp_path, "train", 20), {"epochs": 1, "threads": 1}
    train(**files, output=tmp_path / "tuned", initial_model=BUNDLED_MODEL, **settings)
    train(**files, output=tmp_path / "again", initial_model=tmp_path / "tuned", **settings)
    Seq2Seq.load(tmp_path / "again").save(tmp_path / "saved")
    card = (tmp_path / "saved" / "README.md").read_text()
    assert "CC BY 2.0" in card and card.count("tatoeba.org") == 1 and "sacreBLEU" not in card
