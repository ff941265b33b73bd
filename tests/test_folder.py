"""The model folder, and the tokenizers in it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from pys2s import ModelError, Translator
from pys2s.model.folder import BUNDLED_MODEL, Model
from pys2s.model.shapes import tied_names, weight_shapes
from pys2s.nn import DecoderConfig, ModelConfig, Seq2Seq
from pys2s.training.vocabulary import learn_tokenizer
from tests import models


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED_MODEL, tmp_path / "model")


@pytest.mark.parametrize("seed", range(20))
def test_any_model_comes_back_as_it_was_saved(tmp_path, seed):
    module = Seq2Seq(models.random_config(seed))
    assert set(module.state_dict()) == {*weight_shapes(module.config), *tied_names(module.config)}
    module.save(tmp_path / "model")
    loaded = Seq2Seq.load(tmp_path / "model")
    assert loaded.config == module.config
    assert all(
        tensor.equal(loaded.state_dict()[name]) for name, tensor in module.state_dict().items()
    )


def test_a_folder_may_hold_a_decoder_alone(tmp_path):
    module = models.lively(
        ModelConfig(DecoderConfig(9, 4, 4, memory_size=6, score="dot", readout_context=True))
    )
    module.save(tmp_path)
    memory = np.random.default_rng(0).normal(size=(2, 3, 6))
    assert Translator(tmp_path).decode(memory) == Translator(module).decode(memory)


@pytest.mark.parametrize(
    ("kind", "tokens"),
    [
        ("whitespace", ["a", "<unk>", "<unk>", "bc"]),
        ("characters", ["a", " ", "<unk>", " ", *["<unk>"] * 4, " ", "b", "c"]),
    ],
)
def test_simple_tokenizers(tmp_path, kind, tokens):
    tokenizer = learn_tokenizer(["a bc", "bc a"], kind, 100)
    module = models.preset("luong", len(tokenizer.tokens))
    module.source_tokenizer = module.target_tokenizer = tokenizer
    module.save(tmp_path)
    loaded = Model.load(tmp_path).source_tokenizer
    assert [loaded.tokens[i] for i in loaded.encode(["a z </s>  bc"])[0]] == tokens
    assert loaded.decode([[*loaded.encode(["bc a"])[0], 3]]) == ["bc a"]


def test_saving_never_replaces_a_model(folder):
    with pytest.raises(ModelError, match="already exists"):
        models.preset("lm").save(folder)
    assert Model.load(folder).config.encoder


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "source.spm"])
@pytest.mark.parametrize("kept", [None, 0, 0.5])
def test_a_missing_or_truncated_file_is_named(folder, name, kept):
    data = (folder / name).read_bytes()
    (folder / name).unlink()
    if kept is not None:
        (folder / name).write_bytes(data[: int(len(data) * kept)])
    with pytest.raises(ModelError, match=name):
        Translator(folder)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda c: c.update(format_version=99), "config.json: format version 99"),
        (lambda c: c.pop("decoder"), "'decoder' is missing"),
        (lambda c: c.update(eos_id=6000), "eos_id 6000"),
        (lambda c: c.update(colour=1), "colour"),
        (lambda c: c["decoder"].update(cell="rnn"), "one of gru, lstm"),
        (lambda c: c["decoder"].update(hidden_size="256"), "hidden_size must be int"),
        (lambda c: c["decoder"].update(attention_size=8), "decoder.attention.* has shape"),
        (lambda c: c["encoder"].update(layers=2), "encoder.rnn.*l1 is missing"),
    ],
)
def test_a_wrong_config_is_explained(folder, edit, message):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ModelError, match=message):
        Translator(folder)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_weights_that_are_not_finite_are_refused(folder, value):
    weights = safetensors.numpy.load_file(folder / "model.safetensors")
    weights["decoder.readout.bias"][7] = value
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
    with pytest.raises(ModelError, match="decoder.readout.bias holds NaN or infinite"):
        Translator(folder)


def test_a_version_1_folder_opens_whole(tmp_path):
    """Its config is as release 0.1.0 wrote it."""
    tokenizer = learn_tokenizer(["a bc", "bc a"], "whitespace", 100)
    module = models.preset("luong", 6, 4, 8)
    module.source_tokenizer = module.target_tokenizer = tokenizer
    module.save(tmp_path)
    shutil.copy(Path(__file__).with_name("version_1_config.json"), tmp_path / "config.json")
    assert Model.load(tmp_path).config == module.config
    assert Translator(tmp_path).translate("a bc") == Translator(module).translate("a bc")
