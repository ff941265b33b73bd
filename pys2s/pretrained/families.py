"""What sets each family of pretrained Transformers apart: its settings and its tensors' names."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from pys2s.arguments import check_fields, fits
from pys2s.errors import ModelError

_MOST_LAYERS = 256
_MOST_UNITS = 1 << 23
# transformers' names for activations, and the graph's.
_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu_tanh",
    "gelu_fast": "gelu_tanh",
    "gelu_pytorch_tanh": "gelu_tanh",
    "silu": "silu",
    "swish": "silu",
}
_INSTEAD = "load it with transformers, and use pys2s.integrations.transformers.generate"


@dataclass(frozen=True)
class StackConfig:
    """The sizes of the encoder or of the decoder."""

    vocab_size: int
    layers: int
    heads: int
    head_size: int
    feed_forward_size: int

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        for name, size in vars(self).items():
            most = _MOST_LAYERS if name == "layers" else _MOST_UNITS
            if not 0 < size <= most:
                raise ModelError(f"{name} must be from 1 to {most:,}, not {size}")


@dataclass(frozen=True)
class TransformerConfig:
    """The architecture of an encoder-decoder Transformer."""

    family: str  # transformers' `model_type`
    width: int
    encoder: StackConfig
    decoder: StackConfig
    activation: str
    # A `table` has a row for each position, and is learned, or else Marian's sinusoids.
    positions: Literal["table", "fairseq sinusoids", "relative"]
    max_positions: int | None = None
    first_position: int = 0  # the row of the table, or the sinusoid, that the first token gets
    buckets: int = 0  # of relative positions
    max_distance: int = 0  # from which on they share the last bucket
    gated: bool = False  # whether a second linear layer multiplies the activation
    norm: Literal["layer", "rms"] = "layer"
    epsilon: float = 1e-5
    norm_first: bool = False  # before each sublayer and at the end, or else after each sublayer
    embedding_norm: bool = False
    biases: bool = True
    embedding_scale: float = 1.0
    scales_scores: bool = True
    output_scale: float = 1.0
    pad_id: int | None = None

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        if self.max_positions is not None and not 4 <= self.max_positions <= _MOST_UNITS:
            raise ModelError(f"max_position_embeddings must be from 4 to {_MOST_UNITS:,}")
        if self.epsilon < 0:
            raise ModelError("layer_norm_epsilon must not be negative")
        if self.positions == "relative" and not 4 <= self.buckets < 2 * self.max_distance:
            raise ModelError("the relative positions' buckets do not fit their largest distance")
        if self.pad_id is not None and not 0 <= self.pad_id < self.decoder.vocab_size:
            raise ModelError(f"pad_token_id {self.pad_id} is not in the vocabulary")


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise ModelError(f"the activation {name!r} is not supported: {_INSTEAD}")
    return _ACTIVATIONS[name]


def _bart_like(config: Mapping[str, Any], **settings: Any) -> TransformerConfig:
    """Reads the settings that Marian, BART, mBART and M2M100 share."""
    width = config["d_model"]

    def stack(side: str, vocab_size: int) -> StackConfig:
        heads = config[f"{side}_attention_heads"]
        head_size = width // max(heads, 1)
        return StackConfig(
            vocab_size, config[f"{side}_layers"], heads, head_size, config[f"{side}_ffn_dim"]
        )

    source_size = target_size = config["vocab_size"]
    if not config.get("share_encoder_decoder_embeddings", True):
        target_size = config.get("decoder_vocab_size") or source_size
    return TransformerConfig(
        config["model_type"],
        width,
        stack("encoder", source_size),
        stack("decoder", target_size),
        _activation(config.get("activation_function", "gelu")),
        embedding_scale=math.sqrt(width) if config.get("scale_embedding") else 1.0,
        pad_id=config.get("pad_token_id", 1),
        **settings,
    )


def _marian(config: Mapping[str, Any]) -> TransformerConfig:
    limit = config.get("max_position_embeddings", 1024)
    return _bart_like(config, positions="table", max_positions=limit)


def _bart(config: Mapping[str, Any]) -> TransformerConfig:
    return _bart_like(
        config,
        positions="table",
        max_positions=config.get("max_position_embeddings", 1024),
        first_position=2,
        embedding_norm=True,
        norm_first=config["model_type"] == "mbart",
    )


def _m2m100(config: Mapping[str, Any]) -> TransformerConfig:
    return _bart_like(
        {"activation_function": "relu", "scale_embedding": True, **config},
        positions="fairseq sinusoids",
        first_position=config.get("pad_token_id", 1) + 1,
        norm_first=True,
    )


def _t5(config: Mapping[str, Any]) -> TransformerConfig:
    is_mt5 = config["model_type"] == "mt5"
    feed_forward = config.get("feed_forward_proj", "gated-gelu" if is_mt5 else "relu")
    activation = "gelu_new" if feed_forward == "gated-gelu" else feed_forward.removeprefix("gated-")
    scales = config.get("scale_decoder_outputs", config.get("tie_word_embeddings") is not False)

    def stack(layers: int) -> StackConfig:
        return StackConfig(
            config["vocab_size"], layers, config["num_heads"], config["d_kv"], config["d_ff"]
        )

    return TransformerConfig(
        config["model_type"],
        config["d_model"],
        stack(config["num_layers"]),
        stack(config.get("num_decoder_layers") or config["num_layers"]),
        _activation(config.get("dense_act_fn", activation)),
        positions="relative",
        buckets=config.get("relative_attention_num_buckets", 32),
        max_distance=config.get("relative_attention_max_distance", 128),
        gated=config.get("is_gated_act", feed_forward.startswith("gated-")),
        norm="rms",
        epsilon=config.get("layer_norm_epsilon", 1e-6),
        norm_first=True,
        biases=False,
        scales_scores=False,
        output_scale=config["d_model"] ** -0.5 if scales and not is_mt5 else 1.0,
        pad_id=config.get("pad_token_id", 0),
    )


# By `model_type`. NLLB is an m2m_100, and Flan-T5 a t5.
FAMILIES: dict[str, Callable[[Mapping[str, Any]], TransformerConfig]] = {
    "marian": _marian,
    "bart": _bart,
    "mbart": _bart,
    "m2m_100": _m2m100,
    "t5": _t5,
    "mt5": _t5,
}


def check_supported(config: Mapping[str, Any]) -> None:
    """Refuses a config.json of another architecture, or of a model that brings its own code."""
    family = config.get("model_type")
    if {"AutoConfig", "AutoModel", "AutoModelForSeq2SeqLM"} & set(config.get("auto_map") or ()):
        raise ModelError(f"this {family} model needs its own code, which is never run: {_INSTEAD}")
    if not isinstance(family, str) or family not in FAMILIES:
        raise ModelError(
            f"the architecture {family!r} is not one of {', '.join(FAMILIES)}: {_INSTEAD}"
        )
    if config.get("quantization_config"):
        raise ModelError(
            "the weights are quantized: use the original model, with compute_type int8"
        )
    for name in config.get("architectures") or ():
        if str(name).endswith(("Classification", "QuestionAnswering", "CausalLM", "EncoderModel")):
            raise ModelError(f"{name} is no sequence-to-sequence model: run it in transformers")


def read_config(config: Mapping[str, Any]) -> TransformerConfig:
    """Returns the architecture that a config.json describes."""
    check_supported(config)
    if not (fits(config["d_model"], int) and 4 <= config["d_model"] <= _MOST_UNITS):
        raise ModelError(f"d_model must be from 4 to {_MOST_UNITS:,}, not {config['d_model']!r}")
    return FAMILIES[config["model_type"]](config)
