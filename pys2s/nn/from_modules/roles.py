"""Validates the arguments of `Seq2Seq.from_modules`, each a layer in a named role."""

from collections.abc import Sequence
from typing import Any, Literal, TypedDict

import torch
from torch import nn

from pys2s.arguments import Array
from pys2s.errors import ModelError
from pys2s.model.config import EncoderConfig
from pys2s.nn.from_modules.parts import Parts, as_linear, as_linears, as_rnn, as_table
from pys2s.nn.from_modules.search import Build, Check, WiringSearch
from pys2s.precision import real_float32

# A module, a weight, or a tuple of weights and biases; or a list of those, one for each layer.
Layer = nn.Module | Array | Sequence["Layer | None"]


class _RequiredRoles(TypedDict):
    rnn: Layer
    output: Layer
    bos_id: int
    eos_id: int
    check: Check


class Roles(_RequiredRoles, total=False):
    """The keywords of `Seq2Seq.from_modules`. See docs/own-modules.md."""

    embedding: Layer | None
    attention: Layer | Literal["dot"] | None
    readout: Layer | None
    encoder: Layer | None
    source_embedding: Layer | None
    bridge: Layer | None
    memory_size: int | None
    pad_id: int | None
    source_prefix_ids: Sequence[int]
    source_suffix_ids: Sequence[int]
    reverse_source: bool


@torch.no_grad()
@real_float32()
def convert_modules(build: Build, roles: Roles) -> Any:
    """Returns a `Seq2Seq` with the given layers' weights that reproduces the logits of `check`."""
    _check_roles(roles)
    parts = _read_parts(roles)
    config = _encoder_config(parts, roles)
    width = config.output_size if config else roles.get("memory_size") or _memory_size(parts)
    special_ids = {
        "bos_id": roles["bos_id"],
        "eos_id": roles["eos_id"],
        "pad_id": roles.get("pad_id"),
    }
    search = WiringSearch(parts, config, width, special_ids, build)
    device = _device_of(roles["rnn"], roles["output"], roles.get("embedding"))
    return search.run(roles["check"], device)


def _check_roles(roles: Roles) -> None:
    if unknown := roles.keys() - Roles.__annotations__.keys():
        raise ModelError(f"there is no role {min(unknown)}; the decoder's cells are rnn")
    if not callable(roles.get("check")):
        raise ModelError(
            "pass check, a function that gives your model's own logits: the parts alone do not "
            "show the activations between them, or the order of their gates"
        )
    if missing := Roles.__required_keys__ - roles.keys():
        raise ModelError(f"from_modules needs {min(missing)}")
    for ids in (roles.get("source_prefix_ids", ()), roles.get("source_suffix_ids", ())):
        if not isinstance(ids, Sequence):
            raise ModelError("source_prefix_ids and source_suffix_ids are lists of ids")
    if isinstance(attention := roles.get("attention"), str) and attention != "dot":
        raise ModelError(f"attention is 'dot' or the attention's layers, not {attention!r}")


def _read_parts(roles: Roles) -> Parts:
    """Reads each role's layers as float32 tensors."""
    output = as_linear(roles["output"], "output")
    decoder = as_rnn(roles["rnn"], "rnn")
    if decoder.directions > 1:
        raise ModelError("rnn is the decoder, which cannot be bidirectional")
    table = _table(roles, "embedding", len(output.weight))
    if len(table) < len(output.weight) or not 0 <= roles["bos_id"] < len(table):
        raise ModelError("the embedding needs a row for bos_id and for each of the output's tokens")
    encoder, source_table = None, None
    if (layers := roles.get("encoder")) is not None:
        encoder = as_rnn(layers, "encoder")
        source_table = _table(roles, "source_embedding", encoder.inputs)
        if source_table.size(1) != encoder.inputs:
            raise ModelError("source_embedding does not fit the encoder's input")
    attention = None
    if (score := roles.get("attention")) is not None:
        attention = [] if isinstance(score, str) else as_linears(score, "attention")
    readout, bridge = roles.get("readout"), roles.get("bridge")
    return Parts(
        embedding=table,
        rnn=decoder,
        output=output,
        readout=None if readout is None else as_linear(readout, "readout"),
        attention=attention,
        source_embedding=source_table,
        encoder=encoder,
        bridges=[] if bridge is None else as_linears(bridge, "bridge"),
    )


def _table(roles: Roles, role: str, tokens: int) -> torch.Tensor:
    """Returns an embedding's table. A model without the embedding reads one-hot vectors."""
    embedding = roles.get(role)
    return torch.eye(tokens) if embedding is None else as_table(embedding, role)


def _encoder_config(parts: Parts, roles: Roles) -> EncoderConfig | None:
    if parts.encoder is None or parts.source_embedding is None:
        return None
    return EncoderConfig(
        len(parts.source_embedding),
        parts.encoder.inputs,
        parts.encoder.size,
        parts.encoder.cell,
        len(parts.encoder.layers),
        "joined" if parts.encoder.directions == 2 else "forward",
        roles.get("reverse_source", False),
        tuple(roles.get("source_prefix_ids", ())),
        tuple(roles.get("source_suffix_ids", ())),
    )


def _device_of(*parts: Any) -> torch.device:
    """Returns the device of the user's model, which is where `check` expects its inputs."""
    for part in parts:
        if isinstance(part, nn.Module):
            part = list(part.parameters())
        if isinstance(part, torch.Tensor) and not part.is_cpu:
            return part.device
        if isinstance(part, list | tuple) and (device := _device_of(*part)).type != "cpu":
            return device
    return torch.device("cpu")


def _memory_size(parts: Parts) -> int:
    """Infers the output width of the user's own encoder from the layers that read it."""
    size = parts.rnn.size
    if parts.attention is None:
        return (
            parts.bridges[0].inputs if parts.bridges else parts.rnn.inputs - parts.embedding.size(1)
        )
    if len(parts.attention) < 2:
        return sum(parts.attention[0].weight.shape) - size if parts.attention else size
    return sum(layer.inputs for layer in parts.attention[:-1]) - size
