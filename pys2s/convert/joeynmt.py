"""Imports a recurrent JoeyNMT 2 model. Neither JoeyNMT nor code from the checkpoint is run."""

from pathlib import Path

import numpy as np
import yaml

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
from pys2s.model.config import STATES, DecoderConfig, EncoderConfig, ModelConfig
from pys2s.model.folder import Model
from pys2s.model.storage import reading
from pys2s.text.tokenizer import Tokenizer

_SPECIALS = {"unk": "<unk>", "pad": "<pad>", "bos": "<s>", "eos": "</s>"}
_KEYS = {"source": "src", "target": "trg"}
# Our bridge for each value of `init_hidden`.
_BRIDGES: Settings = {"zero": "none", "bridge": "tanh", "last": "linear"}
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


def convert(path: Path, files: TextFiles = NO_FILES) -> Model:
    """Imports a model from its directory, or from a checkpoint in that."""
    folder, checkpoint = (path, path / "best.ckpt") if path.is_dir() else (path.parent, path)
    if not checkpoint.is_file():
        raise ModelError(
            f"{checkpoint} does not exist: name a JoeyNMT model directory, or a checkpoint in one"
        )
    config_path = folder / "config.yaml"
    if config_path.exists():
        _refuse_version_1(config_path)
    saved = load_checkpoint(checkpoint, "JoeyNMT")
    with reading(config_path, yaml.YAMLError, AttributeError):
        settings = yaml.safe_load(config_path.read_bytes())
        data, architecture = settings["data"], settings["model"]
        ids, specials = _special_tokens(data.get("special_symbols") or {})
        source, target = (
            _tokenizer(folder, side, data[_KEYS[side]], ids, specials, files) for side in _KEYS
        )
        config = _config(architecture, len(source.tokens), len(target.tokens), ids)
    with reading(checkpoint, AttributeError):
        return Model(
            config, _weights(as_arrays(saved["model_state"]), architecture, config), source, target
        )


def _refuse_version_1(config_path: Path) -> None:
    """Raises for a config of JoeyNMT 1, which has a language's name in place of its settings."""
    with reading(config_path, yaml.YAMLError):
        if isinstance(yaml.safe_load(config_path.read_bytes())["data"]["src"], str):
            raise ModelError(
                "this is a configuration of JoeyNMT 1, and pys2s reads those of JoeyNMT 2. Rewrite "
                "it as version 2 would, with a `level` under each of data.src and data.trg, and "
                "`type: recurrent` under model.decoder"
            )


def _special_tokens(symbols: Settings) -> tuple[dict[str, int], list[str]]:
    """Returns the special tokens' ids by name, and their spellings in the order of their ids."""
    refuse_unless(symbols, "sep_token", None, None)
    refuse_unless(symbols, "lang_tags", None, None, [])
    ids = {
        name: refuse_unless(symbols, f"{name}_id", place, place)
        for place, name in enumerate(_SPECIALS)
    }
    return ids, [symbols.get(f"{name}_token", token) for name, token in _SPECIALS.items()]


def _tokenizer(
    folder: Path,
    side: str,
    settings: Settings,
    ids: dict[str, int],
    specials: list[str],
    files: TextFiles,
) -> Tokenizer:
    """Returns the tokenizer of one `side`, "source" or "target"."""
    vocabulary = files.vocab(side) or folder / f"{_KEYS[side]}_vocab.txt"
    if not vocabulary.exists() and settings.get("voc_file"):
        vocabulary = find_file(folder, settings["voc_file"], f"--{side}-vocab")
    tokens = list(dict.fromkeys(specials + vocabulary.read_text("utf-8-sig").splitlines()))
    common: Settings = {"unk_id": ids["unk"], "special_ids": [ids["pad"], ids["bos"], ids["eos"]]}
    if files.pretokenized:
        return Tokenizer("whitespace", tokens, spaces_only=True, **common)
    options = settings.get("tokenizer_cfg") or {}
    common["lowercase"] = settings.get("lowercase", False)
    refuse_unless(options, "pretokenizer", "none", "none", remedy=USE_PRETOKENIZED)
    refuse_unless(settings, "normalize", False, False, remedy=USE_PRETOKENIZED)
    level = refuse_unless(settings, "level", None, "word", "char", "bpe", remedy="")
    if level == "word":
        return Tokenizer("whitespace", tokens, spaces_only=True, **common)
    if level == "char":
        return Tokenizer(
            "characters", [" " if token == "▁" else token for token in tokens], **common
        )
    default = settings.get("bpe_type", "sentencepiece")
    kind = refuse_unless(
        settings, "tokenizer_type", default, "sentencepiece", "subword-nmt", remedy=USE_PRETOKENIZED
    )
    refuse_unless(options, "separator", "@@", "@@", remedy=USE_PRETOKENIZED)
    name = options["codes" if kind == "subword-nmt" else "model_file"]
    path = files.subwords(side) or find_file(folder, name, f"--{side}-subwords")
    # JoeyNMT splits subword-nmt's pieces again, at any white space.
    return subword_tokenizer(path, tokens, known_pieces_only=True, spaces_only=False, **common)


def _config(
    settings: Settings, source_size: int, target_size: int, ids: dict[str, int]
) -> ModelConfig:
    """Returns the architecture that the `model` section of a JoeyNMT config describes."""
    encoder_settings, decoder_settings = settings["encoder"], settings["decoder"]
    refuse_unless(encoder_settings, "type", "recurrent", "recurrent")
    refuse_unless(decoder_settings, "type", "transformer", "recurrent")
    refuse_unless(decoder_settings, "activation", "tanh", "tanh")
    attention = refuse_unless(decoder_settings, "attention", "bahdanau", "bahdanau", "luong")
    start = refuse_unless(decoder_settings, "init_hidden", "bridge", "bridge", "last", "zero")

    def sizes(part: Settings) -> Settings:
        return {
            "embedding_size": part["embeddings"]["embedding_dim"],
            "hidden_size": part["hidden_size"],
            "cell": part.get("rnn_type", "gru"),
            "layers": part.get("num_layers", 1),
        }

    encoder = EncoderConfig(
        source_size,
        directions="joined" if encoder_settings.get("bidirectional", True) else "forward",
        suffix_ids=(ids["eos"],),
        **sizes(encoder_settings),
    )
    decoder = DecoderConfig(
        target_size,
        memory_size=encoder.output_size,
        score="additive" if attention == "bahdanau" else "dot",
        attention_size=decoder_settings["hidden_size"],
        feed="readout" if decoder_settings.get("input_feeding", True) else "none",
        readout="tanh",
        readout_size=decoder_settings["hidden_size"],
        readout_context=True,
        **sizes(decoder_settings),
    )
    return ModelConfig(
        decoder,
        encoder,
        start="zeros" if start == "zero" else "last",
        bridge=_BRIDGES[start],
        eos_id=ids["eos"],
        bos_id=ids["bos"],
        pad_id=ids["pad"],
    )


def _weights(state: Weights, settings: Settings, config: ModelConfig) -> Weights:
    """Returns the weights under our names, with the embeddings' scale multiplied in."""
    decoder = config.decoder
    weights = {}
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
    """Rewrites JoeyNMT's bridge as one matrix over all the encoder's final states.

    JoeyNMT makes one vector from the top layer's last h, and starts every state from it.
    """
    encoder, size = config.encoder, config.decoder.hidden_size
    assert encoder
    if config.bridge == "tanh":
        weight, bias = (weights.pop(f"decoder.bridge_layer.{kind}") for kind in ("weight", "bias"))
    else:
        weight = np.eye(size, encoder.output_size, dtype=np.float32)
        bias = np.zeros(size, np.float32)
    # Zero columns ignore the lower layers' states before that h, and an LSTM's c after it.
    after = (STATES[encoder.cell] - 1) * encoder.output_size
    before = encoder.state_size - encoder.output_size - after
    weight = np.pad(weight, ((0, 0), (before, after)))
    states = config.decoder.state_size // size
    weights["bridge.weight"] = np.tile(weight, (states, 1))
    weights["bridge.bias"] = np.tile(bias, states)
