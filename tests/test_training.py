import random

import pytest
import torch
from torch.nn import functional

from pys2s import InputError, Translator
from pys2s.training.copying import CopyAugmenter
from pys2s.training.loss import OutputLoss
from pys2s.training.settings import TrainingSettings
from pys2s.training.trainer import train
from tests import models
from tests.conftest import ON_GPU

SMALL = {"embedding_size": 32, "hidden_size": 32, "batch_tokens": 200, "dropout": 0.0, "threads": 1}


def corpus(folder, name, count):
    """Words of the letters a to e; the target is the same in capitals."""
    rng = random.Random(name)
    lines = [" ".join(rng.choices("abcde", k=rng.randint(1, 4))) for _ in range(count)]
    (folder / f"{name}.low").write_text("\n".join(lines))
    (folder / f"{name}.up").write_text("\n".join(lines).upper())
    return folder / f"{name}.low", folder / f"{name}.up"


@pytest.mark.parametrize("device", ["cpu", ON_GPU])
def test_a_model_learns_a_task(tmp_path, device):
    settings = TrainingSettings(
        tokenizer="whitespace", epochs=8, learning_rate=0.02, device=device, **SMALL
    )
    train(
        corpus(tmp_path, "train", 1000), corpus(tmp_path, "valid", 20), tmp_path / "model", settings
    )
    assert Translator(tmp_path / "model").translate("e a d b").text == "E A D B"


@pytest.mark.parametrize(
    ("preset", "tokenizer"),
    list(
        zip([*models.PRESETS, "lm"], ["sentencepiece", "whitespace", "characters"] * 2, strict=True)
    ),
)
def test_every_preset_trains(tmp_path, preset, tokenizer):
    source, target = corpus(tmp_path, "train", 200)
    files, log = (None if preset == "lm" else source, target), []
    settings = TrainingSettings(preset, tokenizer=tokenizer, epochs=2, **SMALL)
    train(files, files, tmp_path / "model", settings, log.append)
    first, second = (float(line.split()[4].rstrip(",")) for line in log if line.startswith("epoch"))
    assert second < first
    assert Translator(tmp_path / "model").score(None if preset == "lm" else "a", "A").log_prob < 0


def test_training_goes_on_from_a_model(tmp_path):
    files = corpus(tmp_path, "train", 200)
    train(
        files, files, tmp_path / "one", TrainingSettings(tokenizer="whitespace", epochs=2, **SMALL)
    )
    train(
        files,
        files,
        tmp_path / "two",
        TrainingSettings(initial_model=tmp_path / "one", epochs=2, **SMALL),
    )
    one, two = (Translator(tmp_path / name) for name in ("one", "two"))
    assert two.model.target_tokenizer.tokens == one.model.target_tokenizer.tokens
    assert two.score("a b", "A B").log_prob > one.score("a b", "A B").log_prob


def test_files_of_different_lengths_are_refused(tmp_path):
    files = corpus(tmp_path, "one", 3)[0], corpus(tmp_path, "two", 4)[1]
    with pytest.raises(InputError, match="3 lines, but .* 4"):
        train(files, files, tmp_path / "model", TrainingSettings())


def test_the_chunked_loss_is_cross_entropy():
    inputs = [torch.randn(*shape, requires_grad=True) for shape in [(600, 8), (20, 8), (20,)]]
    targets = torch.randint(20, (600,))
    ours = OutputLoss.apply(*inputs, targets, 0.1) / 7
    theirs = (
        functional.cross_entropy(
            functional.linear(*inputs), targets, reduction="sum", label_smoothing=0.1
        )
        / 7
    )
    torch.testing.assert_close(
        (ours, *torch.autograd.grad(ours, inputs)),
        (theirs, *torch.autograd.grad(theirs, inputs)),
        atol=1e-4,
        rtol=1e-5,
    )


def test_names_and_numbers_change_on_both_sides_alike():
    pairs = CopyAugmenter(
        [("Tom a 12 chats", "Tom has 12 cats"), ("Je dors", "I sleep")],
        ["▁Je", "s"],
        1.0,
        random.Random(0),
    ).epoch()
    assert pairs.pop() == ("Je dors", "I sleep")
    for source, target in pairs:
        assert not source.startswith("Tom ")
        assert source.replace(" a ", " has ").replace(" chats", " cats") == target
