"""Imports a recurrent OpenNMT-py 3 model. Neither that nor code from the checkpoint is run."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pys2s.convert.common import (
    USE_PRETOKENIZED,
    Settings,
    Weights,
    as_arrays,
    find_file,
    load_checkpoint,
    refuse_unless,
    subword_tokenizer,
)
from pys2s.convert.files import NO_FILES, TextFiles
from pys2s.errors import ModelError
from pys2s.extras import needs_extra
from pys2s.model.config import STATES, DecoderConfig, EncoderConfig, ModelConfig
from pys2s.model.folder import Model
from pys2s.model.storage import reading
from pys2s.text.tokenizer import Tokenizer

with needs_extra("torch"):
    import safetensors.torch

_REQUIRED_SETTINGS = {
    "decoder_type": "rnn",
    "model_task": "seq2seq",
    "copy_attn": False,
    "coverage_attn": False,
    "context_gate": None,
    "position_encoding": False,
    "n_src_feats": 0,
    "global_attention_function": "softmax",
    "generator_function": "softmax",
}
_SUBWORD_TRANSFORMS = {"sentencepiece", "bpe"}
# These only filter or disturb the training data.
_TRAINING_TRANSFORMS = {
    "filtertoolong",
    "clean",
    "switchout",
    "tokendrop",
    "tokenmask",
    "uppercase",
}
# Our attention score for each value of `global_attention`.
_SCORES: Settings = {"general": "dot", "dot": "dot", "mlp": "additive", "none": "none"}
_RENAMED = {
    "encoder.embeddings.make_embedding.emb_luts.0.weight": "encoder.embedding.weight",
    "decoder.embeddings.make_embedding.emb_luts.0.weight": "decoder.embedding.weight",
    "decoder.attn.linear_context.weight": "decoder.attention.key.weight",
    "decoder.attn.linear_query.weight": "decoder.attention.query.weight",
    "decoder.attn.linear_query.bias": "decoder.attention.query.bias",
    "decoder.attn.v.weight": "decoder.attention.energy.weight",
    "decoder.attn.linear_out.bias": "decoder.readout.bias",
    "generator.weight": "decoder.output.weight",
    "generator.bias": "decoder.output.bias",
}


def convert(path: Path, files: TextFiles = NO_FILES) -> Model:
    """Imports a checkpoint, or the latest one in a folder."""
    path = _latest_checkpoint(path) if path.is_dir() else path
    if not path.is_file():
        raise ModelError(f"{path} does not exist: name an OpenNMT-py checkpoint, or its folder")
    checkpoint = _load(path)
    with reading(path, AttributeError):
        settings, vocabularies = dict(vars(checkpoint["opt"])), checkpoint["vocab"]
        source, target = (
            _tokenizer(path.parent, side, settings, vocabularies[key], files)
            for side, key in (("source", "src"), ("target", "tgt"))
        )
        if checkpoint.get("model"):
            # A model upgraded from version 2 has its generator as the first layer of a Sequential.
            generator = {
                f"generator.{name.removeprefix('0.')}": tensor
                for name, tensor in checkpoint["generator"].items()
            }
            tensors = checkpoint["model"] | generator
        else:
            tensors = safetensors.torch.load_file(path.with_suffix(".safetensors"))
        state = _renamed(as_arrays(tensors))
        first_token = vocabularies.get("decoder_start_token", "<s>")
        config = _config(settings, state, source, target, first_token)
        return Model(config, _weights(state, settings, config), source, target)


def _load(path: Path) -> Settings:
    """Reads a checkpoint. Before version 3, the vocabularies were objects of torchtext."""
    too_old = ModelError(
        f"{path} is from OpenNMT-py 1 or 2, and pys2s reads version 3: upgrade it with "
        "tools/convertv2_v3.py from OpenNMT-py 3, and import the result"
    )
    try:
        checkpoint = load_checkpoint(path, "OpenNMT-py 3")
    except ModelError:
        if re.search(rb"torchtext\.|onmt\.(inputters|io)\b", path.read_bytes()):
            raise too_old from None
        raise
    if isinstance(checkpoint.get("vocab"), list):
        raise too_old
    return checkpoint


def _latest_checkpoint(folder: Path) -> Path:
    """Returns the checkpoint with the highest step. The folder must hold only one model's."""
    runs: dict[str, dict[int, Path]] = {}
    for path in folder.glob("*.pt"):
        name, _, step = path.stem.rpartition("_step_")
        if step.isdigit():
            runs.setdefault(name, {})[int(step)] = path
        else:
            runs.setdefault(path.stem, {})[0] = path
    if len(runs) != 1:
        raise ModelError(f"{folder} has checkpoints of {len(runs)} models: name one checkpoint")
    (steps,) = runs.values()
    return steps[max(steps)]


def _tokenizer(
    folder: Path, side: str, settings: Settings, tokens: list[str], files: TextFiles
) -> Tokenizer:
    """Returns the tokenizer of one `side`, "source" or "target"."""
    ids: Settings = {
        "unk_id": tokens.index("<unk>"),
        "special_ids": [tokens.index(token) for token in ("<blank>", "<s>", "</s>")],
    }
    path = files.subwords(side)
    key = "src" if side == "source" else "tgt"
    if not path and not files.pretokenized:
        transforms = set(settings.get("transforms") or ())
        transforms |= set(settings.get("_all_transform") or ())
        if others := transforms - _SUBWORD_TRANSFORMS - _TRAINING_TRANSFORMS:
            raise ModelError(f"the transform {min(others)} is not supported{USE_PRETOKENIZED}")
        if transforms & _SUBWORD_TRANSFORMS:
            refuse_unless(settings, f"{key}_vocab_threshold", 0, 0, remedy=USE_PRETOKENIZED)
            name = settings[
                "src_subword_model" if settings.get("share_vocab") else f"{key}_subword_model"
            ]
            path = find_file(folder, name, f"--{side}-subwords")
    if path:
        return subword_tokenizer(path, tokens, **ids)
    return Tokenizer("whitespace", tokens, spaces_only=True, **ids)


def _config(
    settings: Settings, state: Weights, source: Tokenizer, target: Tokenizer, first_token: str
) -> ModelConfig:
    """Returns the architecture of a checkpoint.

    The hidden sizes come from the weights, since an upgraded model's settings lack them.
    """
    encoder_type = refuse_unless(settings, "encoder_type", "rnn", "rnn", "brnn")
    for name, value in _REQUIRED_SETTINGS.items():
        refuse_unless(settings, name, value, value)
    cell = refuse_unless(settings, "rnn_type", "LSTM", "LSTM", "GRU").lower()
    attention = refuse_unless(
        settings, "global_attention", "general", "general", "dot", "mlp", "none"
    )
    encoder = EncoderConfig(
        len(source.tokens),
        settings["src_word_vec_size"],
        state["encoder.rnn.weight_hh_l0"].shape[1],
        cell,
        settings["enc_layers"],
        "joined" if encoder_type == "brnn" else "forward",
    )
    size = state["decoder.cells.0.weight_hh"].shape[1]
    attends = attention != "none"
    input_feeding = settings.get("input_feed", 1)
    readout: Any = "none"
    if attention in ("general", "dot"):
        readout = "tanh"
    elif attends or input_feeding:
        readout = "linear"
    decoder = DecoderConfig(
        len(target.tokens),
        settings["tgt_word_vec_size"],
        size,
        cell,
        settings["dec_layers"],
        memory_size=encoder.output_size if attends else 0,
        score=_SCORES[attention],
        attention_size=size,
        project_keys=attention != "dot",
        feed="readout" if input_feeding else "none",
        readout=readout,
        readout_size=size,
        readout_context=attends,
    )
    eos, bos, pad = (target.tokens.index(token) for token in ("</s>", first_token, "<blank>"))
    return ModelConfig(
        decoder,
        encoder,
        "last",
        "relu" if settings.get("bridge") else "none",
        "none",
        eos,
        bos,
        pad,
    )


def _renamed(state: Weights) -> Weights:
    """Returns the tensors under our names, where only the name differs."""
    weights = {}
    for name, array in state.items():
        name = re.sub(r"decoder\.rnn\.(\w+)_l(\d+)$", r"decoder.cells.\2.\1", name)
        weights[_RENAMED.get(name, name.replace("decoder.rnn.layers.", "decoder.cells."))] = array
    return weights


def _weights(state: Weights, settings: Settings, config: ModelConfig) -> Weights:
    """Returns our weights from the renamed ones: fills in shared tables, and rearranges layers."""
    weights = dict(state)
    size = config.decoder.hidden_size
    # A file of safetensors holds a shared table once, under any of its names.
    tables = ["decoder.embedding.weight"]
    if settings.get("share_embeddings"):
        tables.append("encoder.embedding.weight")
    if settings.get("share_decoder_embeddings"):
        tables.append("decoder.output.weight")
    stored = next((name for name in tables if name in weights), tables[0])
    weights |= dict.fromkeys(tables, weights[stored])
    if (general := weights.pop("decoder.attn.linear_in.weight", None)) is not None:
        weights["decoder.attention.key.weight"] = general.T
    if config.decoder.readout_context:
        # OpenNMT-py puts the context before the state.
        weights["decoder.readout.weight"] = np.roll(
            weights.pop("decoder.attn.linear_out.weight"), size, 1
        )
    elif config.decoder.readout != "none":
        weights["decoder.readout.weight"] = np.eye(size, dtype=np.float32)
    if config.decoder.readout != "none":
        weights.setdefault("decoder.readout.bias", np.zeros(size, np.float32))
    if config.bridge != "none":
        _fold_bridge(weights, config)
    return weights


def _fold_bridge(weights: Weights, config: ModelConfig) -> None:
    """Rewrites OpenNMT-py's bridge as one matrix over all the encoder's final states.

    OpenNMT-py lines up the layers' and directions' final h (and c), cuts that row into one part for
    each direction, and applies the same layer to each part.
    """
    encoder = config.encoder
    assert encoder
    size = encoder.state_size
    places = np.arange(size).reshape(encoder.layers, STATES[encoder.cell], -1)
    weight, bias = np.zeros((size, size), np.float32), np.zeros(size, np.float32)
    for state in range(STATES[encoder.cell]):
        layer = [weights.pop(f"encoder.bridge.{state}.{kind}") for kind in ("weight", "bias")]
        for part in places[:, state].reshape(encoder.direction_count, -1):
            weight[np.ix_(part, part)], bias[part] = layer
    weights["bridge.weight"], weights["bridge.bias"] = weight, bias
