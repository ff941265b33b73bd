"""Finds a Transformer's tensors under each family's names, and checks their shapes."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pys2s.errors import ModelError
from pys2s.pretrained.families import StackConfig, TransformerConfig

# Our name for each part of a layer, and the family's. `{n}` is the number of T5's sublayer.
_BART_LAYER = {
    "self.query": "self_attn.q_proj",
    "self.key": "self_attn.k_proj",
    "self.value": "self_attn.v_proj",
    "self.out": "self_attn.out_proj",
    "self.norm": "self_attn_layer_norm",
    "cross.query": "encoder_attn.q_proj",
    "cross.key": "encoder_attn.k_proj",
    "cross.value": "encoder_attn.v_proj",
    "cross.out": "encoder_attn.out_proj",
    "cross.norm": "encoder_attn_layer_norm",
    "feed_forward.up": "fc1",
    "feed_forward.down": "fc2",
    "feed_forward.norm": "final_layer_norm",
}
_T5_LAYER = {
    "self.query": "layer.0.SelfAttention.q",
    "self.key": "layer.0.SelfAttention.k",
    "self.value": "layer.0.SelfAttention.v",
    "self.out": "layer.0.SelfAttention.o",
    "self.norm": "layer.0.layer_norm",
    "cross.query": "layer.1.EncDecAttention.q",
    "cross.key": "layer.1.EncDecAttention.k",
    "cross.value": "layer.1.EncDecAttention.v",
    "cross.out": "layer.1.EncDecAttention.o",
    "cross.norm": "layer.1.layer_norm",
    "feed_forward.up": "layer.{n}.DenseReluDense.wi",
    "feed_forward.down": "layer.{n}.DenseReluDense.wo",
    "feed_forward.norm": "layer.{n}.layer_norm",
}
_GATED_T5_LAYER = _T5_LAYER | {
    "feed_forward.up": "layer.{n}.DenseReluDense.wi_0",
    "feed_forward.gate": "layer.{n}.DenseReluDense.wi_1",
}


class _Tensor(NamedTuple):
    name: str  # ours
    shape: tuple[int, ...]
    stored_names: list[str]  # the first that is there counts
    required: bool = True


def select_weights(
    config: TransformerConfig, stored: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """Returns the model's tensors under our names. Those that are tied are one object."""
    # A model that was saved with its output layer has a prefix before the other names.
    stored = {name.removeprefix("model."): array for name, array in stored.items()}
    weights = {}
    for name, shape, stored_names, required in _tensors(config):
        found = next((each for each in stored_names if each in stored), None)
        if found is None:
            if required:
                raise ModelError(f"the tensor {stored_names[0]} is missing")
            continue
        array = weights[name] = stored[found]
        if array.shape != shape:
            raise ModelError(
                f"tensor {found} has shape {array.shape}, but the config calls for {shape}"
            )
        if array.dtype.name not in ("float32", "float16", "bfloat16"):
            raise ModelError(f"tensor {found} is {array.dtype}, not float32, float16 or bfloat16")
    return weights


def _tensors(config: TransformerConfig) -> Iterator[_Tensor]:
    # Of a table that is tied, any one name may be the only one stored.
    tied = ["shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight"]
    for side, stack in (("encoder", config.encoder), ("decoder", config.decoder)):
        names = [f"{side}.embed_tokens.weight", *tied, "lm_head.weight"]
        yield _Tensor(f"{side}.embedding", (stack.vocab_size, config.width), names)
        yield from _stack_tensors(config, side, stack)
    outputs = config.decoder.vocab_size
    names = ["lm_head.weight", "decoder.embed_tokens.weight", *tied]
    yield _Tensor("output.weight", (outputs, config.width), names)
    yield _Tensor("output.bias", (1, outputs), ["final_logits_bias"], required=False)


def _stack_tensors(config: TransformerConfig, side: str, stack: StackConfig) -> Iterator[_Tensor]:
    width, inner = config.width, stack.heads * stack.head_size
    is_t5 = config.positions == "relative"

    def layer(name: str, stored_name: str, shape: tuple[int, ...]) -> Iterator[_Tensor]:
        yield _Tensor(f"{side}.{name}.weight", shape, [f"{side}.{stored_name}.weight"])
        if config.biases:
            yield _Tensor(f"{side}.{name}.bias", shape[:1], [f"{side}.{stored_name}.bias"])

    if is_t5:
        name = f"{side}.block.0.layer.0.SelfAttention.relative_attention_bias.weight"
        yield _Tensor(f"{side}.positions", (config.buckets, stack.heads), [name])
    elif config.max_positions is not None:
        table = (config.first_position + config.max_positions, width)
        names = [f"{side}.embed_positions.weight"]
        yield _Tensor(f"{side}.positions", table, names, required=config.family != "marian")
    if config.embedding_norm:
        yield from layer("embedding_norm", "layernorm_embedding", (width,))
    if config.norm_first:
        yield from layer("final_norm", "final_layer_norm" if is_t5 else "layer_norm", (width,))

    shapes: dict[str, tuple[int, ...]] = {
        "norm": (width,),
        "out": (width, inner),
        "up": (stack.feed_forward_size, width),
        "gate": (stack.feed_forward_size, width),
        "down": (width, stack.feed_forward_size),
    }
    parts, layers = _BART_LAYER, "layers"
    if is_t5:
        parts, layers = _GATED_T5_LAYER if config.gated else _T5_LAYER, "block"
    for number in range(stack.layers):
        for name, stored_name in parts.items():
            sublayer, part = name.split(".")
            if side == "decoder" or sublayer != "cross":
                stored_name = stored_name.format(n=2 if side == "decoder" else 1)
                shape = shapes.get(part, (inner, width))
                yield from layer(f"{number}.{name}", f"{layers}.{number}.{stored_name}", shape)
