"""The classic architectures, as ready-made configs."""

import dataclasses
from typing import Any, Literal

from pys2s.arguments import without_none
from pys2s.errors import ModelError
from pys2s.model.config import DecoderConfig, EncoderConfig, ModelConfig, Score

Preset = Literal["luong", "bahdanau", "conditional", "cho", "sutskever", "lm"]

_WIDE_READOUT = {"readout_context": True, "readout_embedding": True}
_DECODERS: dict[str, dict[str, Any]] = {
    "luong": {"score": "dot", "feed": "readout", "readout": "tanh", "readout_context": True},
    "bahdanau": {"score": "additive", "attend": "before", "readout": "maxout", **_WIDE_READOUT},
    "conditional": {"score": "additive", "attend": "between", "readout": "tanh", **_WIDE_READOUT},
    "cho": {"attend": "before", "readout": "maxout", **_WIDE_READOUT},
    "sutskever": {"cell": "lstm", "layers": 2},
    "lm": {"cell": "lstm"},
}
_ENCODERS: dict[str, dict[str, Any]] = {
    "cho": {"directions": "forward"},
    "sutskever": {"cell": "lstm", "layers": 2, "directions": "forward", "reverse": True},
}
_STARTS: dict[str, dict[str, Any]] = {
    "conditional": {"start": "mean", "bridge": "tanh"},
    "sutskever": {"start": "last"},
    "lm": {},
}


def preset_config(
    name: Preset,
    vocab_size: int,
    embedding_size: int = 256,
    hidden_size: int = 256,
    score: Score | None = None,
    layers: int | None = None,
    reverse: bool | None = None,
) -> ModelConfig:
    """Returns a preset's config for one joint vocabulary, with embeddings tied if they fit."""
    if name not in _DECODERS:
        raise ModelError(f"there is no preset {name!r}; the presets are {', '.join(_DECODERS)}")
    sizes = (vocab_size, embedding_size, hidden_size)
    encoder = None
    if name != "lm":
        chosen = _ENCODERS.get(name, {}) | without_none(layers=layers, reverse=reverse)
        encoder = EncoderConfig(*sizes, suffix_ids=(ModelConfig.eos_id,), **chosen)
    # These decoders are as deep as their encoders, or have none.
    depth = layers if name in ("sutskever", "lm") else None
    fields = _DECODERS[name] | without_none(score=score, layers=depth)
    decoder = DecoderConfig(
        *sizes,
        memory_size=encoder.output_size if encoder and "readout_context" in fields else 0,
        attention_size=hidden_size if fields.get("score") == "additive" else 0,
        readout_size=embedding_size if "readout" in fields else 0,
        **fields,
    )
    tied: Literal["none", "output", "all"] = "none"
    if decoder.feature_size == embedding_size:
        tied = "all" if encoder else "output"
    start = _STARTS.get(name, {"start": "last", "bridge": "tanh"})
    return ModelConfig(decoder, encoder, tied=tied, **start)


def memory_config(
    vocab_size: int, embedding_size: int, hidden_size: int, memory_size: int, attends: bool
) -> ModelConfig:
    """Returns the config of a conditional decoder over image or audio features."""
    config = preset_config("conditional", vocab_size, embedding_size, hidden_size)
    score: Score = "additive" if attends else "none"
    decoder = dataclasses.replace(config.decoder, memory_size=memory_size, score=score)
    return dataclasses.replace(config, decoder=decoder, encoder=None, tied="output")
