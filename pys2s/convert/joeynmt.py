"""Imports a recurrent JoeyNMT 2 model. Neither JoeyNMT nor code from the checkpoint is run."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from pys2s.errors import ModelError
from pys2s.model.config import STATES, DecoderConfig, EncoderConfig, ModelConfig
from pys2s.model.folder import Model, reading
from pys2s.text.lines import read_lines
from pys2s.text.tokenizer import Tokenizer

Settings = dict[str, Any]
Weights = dict[str, np.ndarray]

_SPECIALS = {"unk": "<unk>", "pad": "<pad>", "bos": "<s>", "eos": "</s>"}
_RENAMED = {
    "decoder.attention.key_layer.weight": "decoder.attention.key.weight",
    "decoder.attention.query_layer.weight": "decoder.attention.query.weight",
    "decoder.attention.energy_layer.weight": "decoder.attention.energy.weight",
    "decoder.att_vector_layer.weight": "decoder.readout.weight",
    "decoder.att_vector_layer.bias": "decoder.readout.bias",
    "decoder.output_layer.weight": "decoder.output.weight",
    "src_embed.lut.weight": "encoder.embedding.weight",
    "trg_embed.lut.weight": "decoder.embedding.weight",
}


def convert(path: Path) -> Model:
    """`path` is a model directory, or a checkpoint in one."""
    folder, checkpoint = (path, path / "best.ckpt") if path.is_dir() else (path.parent, path)
    if not checkpoint.is_file():
        raise ModelError(
            f"{checkpoint} does not exist: name a JoeyNMT model directory, or a checkpoint in one"
        )
    state = _load_checkpoint(checkpoint)
    with reading(folder / "config.yaml", yaml.YAMLError, AttributeError) as config_path:
        settings = yaml.safe_load(config_path.read_bytes())
        data, architecture = settings["data"], settings["model"]
        ids, specials = _special_tokens(data.get("special_symbols") or {})
        source, target = (
            _tokenizer(folder, side, data[side], ids, specials) for side in ("src", "trg")
        )
        config = _config(architecture, len(source.tokens), len(target.tokens), ids)
    with reading(checkpoint):
        return Model(config, _weights(state, architecture, config), source, target)


def _refuse_unless(settings: Settings, name: str, default: object, *supported: object) -> Any:
    value = settings.get(name, default)
    if value not in supported:
        raise ModelError(f"{name}: {value} is not supported")
    return value


def _load_checkpoint(path: Path) -> Weights:
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)["model_state"]
        return {name: tensor.float().numpy() for name, tensor in state.items()}
    except pickle.UnpicklingError as error:
        raise ModelError(
            f"{path} is no checkpoint, or holds objects other than tensors; nothing was run"
        ) from error
    except Exception as error:  # torch.load raises many kinds for a damaged file
        raise ModelError(
            f"{path} is not a whole JoeyNMT checkpoint ({type(error).__name__})"
        ) from error


def _special_tokens(symbols: Settings) -> tuple[dict[str, int], list[str]]:
    _refuse_unless(symbols, "sep_token", None, None)
    _refuse_unless(symbols, "lang_tags", None, None, [])
    ids = {
        name: _refuse_unless(symbols, f"{name}_id", place, place)
        for place, name in enumerate(_SPECIALS)
    }
    return ids, [symbols.get(f"{name}_token", token) for name, token in _SPECIALS.items()]


def _tokenizer(
    folder: Path, side: str, settings: Settings, ids: dict[str, int], specials: list[str]
) -> Tokenizer:
    options = settings.get("tokenizer_cfg") or {}
    _refuse_unless(options, "pretokenizer", "none", "none")
    _refuse_unless(settings, "normalize", False, False)
    level = _refuse_unless(settings, "level", None, "word", "char", "bpe")
    vocabulary = folder / f"{side}_vocab.txt"
    if not vocabulary.exists() and settings.get("voc_file"):
        vocabulary = _find(folder, settings["voc_file"])
    tokens = list(dict.fromkeys(specials + read_lines(vocabulary)))
    common: Settings = {
        "unk_id": ids["unk"],
        "special_ids": [ids["pad"], ids["bos"], ids["eos"]],
        "lowercase": settings.get("lowercase", False),
    }
    if level == "word":
        return Tokenizer("whitespace", tokens, **common)
    if level == "char":
        return Tokenizer(
            "characters", [" " if token == "▁" else token for token in tokens], **common
        )
    _refuse_unless(
        settings, "tokenizer_type", settings.get("bpe_type", "sentencepiece"), "sentencepiece"
    )
    pieces = _restrict_pieces(_find(folder, options["model_file"]), set(tokens))
    return Tokenizer("sentencepiece", tokens, sentencepiece_model=pieces, **common)


def _restrict_pieces(path: Path, tokens: set[str]) -> bytes:
    """JoeyNMT has SentencePiece split any piece that its own vocabulary lacks."""
    with reading(path, DecodeError):
        model = ModelProto.FromString(path.read_bytes())
    if 2 * len(tokens.intersection(piece.piece for piece in model.pieces)) < len(tokens):
        raise ModelError(f"{path} lacks most of the vocabulary, so it belongs to another model")
    for piece in model.pieces:
        if piece.type == piece.NORMAL and len(piece.piece) > 1 and piece.piece not in tokens:
            piece.type = piece.UNUSED
    return bytes(model.SerializeToString())


def _find(folder: Path, name: str) -> Path:
    """JoeyNMT copies these files into the model directory, but its config names the originals."""
    copy = folder / Path(name).name
    return copy if copy.exists() else Path(name)


def _config(
    settings: Settings, source_size: int, target_size: int, ids: dict[str, int]
) -> ModelConfig:
    first, second = settings["encoder"], settings["decoder"]
    _refuse_unless(first, "type", "recurrent", "recurrent")
    _refuse_unless(second, "type", "transformer", "recurrent")
    _refuse_unless(second, "activation", "tanh", "tanh")
    attention = _refuse_unless(second, "attention", "bahdanau", "bahdanau", "luong")
    start = _refuse_unless(second, "init_hidden", "bridge", "bridge", "last", "zero")

    def sizes(part: Settings) -> Settings:
        return {
            "embedding_size": part["embeddings"]["embedding_dim"],
            "hidden_size": part["hidden_size"],
            "cell": part.get("rnn_type", "gru"),
            "layers": part.get("num_layers", 1),
        }

    encoder = EncoderConfig(
        source_size,
        directions="joined" if first.get("bidirectional", True) else "forward",
        suffix_ids=(ids["eos"],),
        **sizes(first),
    )
    decoder = DecoderConfig(
        target_size,
        memory_size=encoder.output_size,
        score="additive" if attention == "bahdanau" else "dot",
        attention_size=second["hidden_size"],
        feed="readout" if second.get("input_feeding", True) else "none",
        readout="tanh",
        readout_size=second["hidden_size"],
        readout_context=True,
        **sizes(second),
    )
    return ModelConfig(
        decoder,
        encoder,
        start="zeros" if start == "zero" else "last",
        bridge="none" if start == "zero" else "tanh" if start == "bridge" else "linear",
        eos_id=ids["eos"],
        bos_id=ids["bos"],
        pad_id=ids["pad"],
    )


def _weights(state: Weights, settings: Settings, config: ModelConfig) -> Weights:
    decoder, weights = config.decoder, {}
    for name, array in state.items():
        if name.startswith("decoder.rnn."):
            kind, layer = name.removeprefix("decoder.rnn.").rsplit("_l", 1)
            name = f"decoder.cells.{layer}.{kind}"
        weights[_RENAMED.get(name, name)] = array
    for part in ("encoder", "decoder"):
        # A tied target embedding is the source's module, and scales as that does.
        embeddings = settings["encoder" if settings.get("tied_embeddings") else part]["embeddings"]
        if embeddings.get("scale", False):
            name = f"{part}.embedding.weight"
            weights[name] = weights[name] * np.float32(embeddings["embedding_dim"] ** 0.5)
    weights["decoder.output.bias"] = np.zeros(decoder.vocab_size, np.float32)
    if decoder.score == "additive":
        weights["decoder.attention.query.bias"] = np.zeros(decoder.hidden_size, np.float32)
    if config.bridge != "none":
        _fold_bridge(weights, config)
    return weights


def _fold_bridge(weights: Weights, config: ModelConfig) -> None:
    """JoeyNMT makes one vector from the top layer's last h, and starts every state from it."""
    encoder, size = config.encoder, config.decoder.hidden_size
    assert encoder
    if config.bridge == "tanh":
        weight, bias = (weights.pop(f"decoder.bridge_layer.{kind}") for kind in ("weight", "bias"))
    else:
        weight, bias = (
            np.eye(size, encoder.output_size, dtype=np.float32),
            np.zeros(size, np.float32),
        )
    after = (STATES[encoder.cell] - 1) * encoder.output_size
    weight = np.pad(weight, ((0, 0), (encoder.state_size - encoder.output_size - after, after)))
    states = config.decoder.state_size // size
    weights["bridge.weight"], weights["bridge.bias"] = (
        np.tile(weight, (states, 1)),
        np.tile(bias, states),
    )
