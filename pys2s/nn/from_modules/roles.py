"""Validates the arguments of `Seq2Seq.from_modules`, each a layer in a named role."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from pys2s.errors import ModelError
from pys2s.model.config import EncoderConfig
from pys2s.nn.from_modules.parts import Parts, as_linear, as_linears, as_rnn, as_table
from pys2s.nn.from_modules.search import Build, Check, WiringSearch
from pys2s.precision import real_float32


@torch.no_grad()
@real_float32()
def convert_modules(
    build: Build,
    *,
    rnn: Any = None,
    output: Any,
    bos_id: int,
    eos_id: int,
    embedding: Any = None,
    attention: Any = None,
    readout: Any = None,
    encoder: Any = None,
    source_embedding: Any = None,
    bridge: Any = None,
    memory_size: int | None = None,
    pad_id: int | None = None,
    source_prefix_ids: Sequence[int] = (),
    source_suffix_ids: Sequence[int] = (),
    reverse_source: bool = False,
    check: Check | None = None,
    **unknown: Any,
) -> Any:
    """Returns a `Seq2Seq` with the given layers' weights that reproduces the logits of `check`."""
    if unknown:
        raise ModelError(f"there is no role {min(unknown)}; the decoder's cells are rnn")
    if not callable(check):
        raise ModelError(
            "pass check, a function that gives your model's own logits: the parts alone do not "
            "show the activations between them, or the order of their gates"
        )
    if not all(isinstance(ids, Sequence) for ids in (source_prefix_ids, source_suffix_ids)):
        raise ModelError("source_prefix_ids and source_suffix_ids are lists of ids")
    output_layer = as_linear(output, "output")
    decoder = as_rnn(rnn, "rnn")
    if decoder.directions > 1:
        raise ModelError("rnn is the decoder, which cannot be bidirectional")
    if isinstance(attention, str) and attention != "dot":
        raise ModelError(f"attention is 'dot' or the attention's layers, not {attention!r}")
    table = (
        torch.eye(len(output_layer.weight))
        if embedding is None
        else as_table(embedding, "embedding")
    )
    if len(table) < len(output_layer.weight) or not 0 <= bos_id < len(table):
        raise ModelError("the embedding needs a row for bos_id and for each of the output's tokens")
    encoder_rnn, source_table, config = None, None, None
    if encoder is not None:
        encoder_rnn = as_rnn(encoder, "encoder")
        source_table = (
            torch.eye(encoder_rnn.inputs)
            if source_embedding is None
            else as_table(source_embedding, "source_embedding")
        )
        if source_table.size(1) != encoder_rnn.inputs:
            raise ModelError("source_embedding does not fit the encoder's input")
        config = EncoderConfig(
            len(source_table),
            encoder_rnn.inputs,
            encoder_rnn.size,
            encoder_rnn.cell,
            len(encoder_rnn.layers),
            "joined" if encoder_rnn.directions == 2 else "forward",
            reverse_source,
            tuple(source_prefix_ids),
            tuple(source_suffix_ids),
        )
    readout_layer = None if readout is None else as_linear(readout, "readout")
    attention_layers = None
    if attention is not None:
        attention_layers = [] if isinstance(attention, str) else as_linears(attention, "attention")
    parts = Parts(
        embedding=table,
        rnn=decoder,
        output=output_layer,
        readout=readout_layer,
        attention=attention_layers,
        source_embedding=source_table,
        encoder=encoder_rnn,
        bridges=[] if bridge is None else as_linears(bridge, "bridge"),
    )
    width = config.output_size if config else memory_size or _memory_size(parts)
    special_ids = {"bos_id": bos_id, "eos_id": eos_id, "pad_id": pad_id}
    search = WiringSearch(parts, config, width, special_ids, build)
    return search.run(check, _device_of(rnn, output, embedding))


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
