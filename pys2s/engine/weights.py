"""Puts a graph's weights on a device, each once, in the form that its kernel reads."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from pys2s import _native
from pys2s.devices.backend import Backend, Buffer, PackedWeights
from pys2s.graph import ops
from pys2s.graph.weights import PositionTable, Weight
from pys2s.pretrained.tensors import release_pages
from pys2s.text.tokenizer import Tokenizer


class DeviceWeights:
    """Prepares each weight when it is first asked for. All of a device's workspaces share one."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        # By form and name.
        self.prepared: dict[tuple[str, str], Any] = {}

    def vector(self, weight: Weight, float32: bool = False) -> Buffer:
        return self._once("vector", weight, lambda: self._backend.constant(weight.array(), float32))

    def matrix(self, weight: Weight) -> PackedWeights:
        pack = functools.partial(
            self._backend.pack,
            *weight.parts,
            normalized=weight.normalized,
            of_transformer=weight.of_transformer,
        )
        return self._once("matrix", weight, pack)

    def positions(self, table: PositionTable, length: int) -> Buffer:
        """Returns a table for sequences of up to `length` tokens."""
        weight = Weight(f"{table.name}[:{length}]")
        return self._once("positions", weight, lambda: self._backend.constant(table.make(length)))

    def recurrent(self, scan: ops.Scan) -> PackedWeights:
        arrays = [weight.array() for weight in scan.hidden_weights]
        both = Weight.stack(scan.hidden_weights)
        pack = functools.partial(self._backend.pack_recurrent, arrays, both.normalized)
        return self._once("recurrent", both, pack)

    def table(self, table: ops.Value) -> Buffer:
        """Returns a value with a row for each token: an embedding, or a linear layer of one."""
        if isinstance(table, ops.Embedding):
            weight = table.weight
            return self._once("embedding", weight, lambda: self._backend.embedding(weight.array()))
        linear, bias = table.inputs if isinstance(table, ops.Add) else (table, None)
        assert isinstance(linear, ops.Linear) and isinstance(linear.inputs[0], ops.Embedding)
        assert isinstance(bias, ops.Constant | None)
        embedding, matrix = linear.inputs[0].weight, linear.weight

        def compute() -> Buffer:
            biases = bias.weight.array() if bias else None
            return self._backend.table(embedding.array(), matrix.array(), biases)

        return self._once(
            f"table of {embedding.name} + {bias and bias.weight.name}", matrix, compute
        )

    def output(self, output: ops.Output, screened: bool) -> PackedWeights:
        """Returns an output layer. Ask for it last, so that it can share a tied embedding."""
        screened = screened and self._backend.screens(output.width)

        def pack() -> PackedWeights:
            table = self.prepared.get(("embedding", output.weight.name))
            if table is None:
                table = self._backend.embedding(output.weight.parts[0])
            return self._backend.pack_output(
                table[: output.width], output.bias.array(), screened, output.weight.of_transformer
            )

        form = "screened output" if screened else "output"
        return self._once(f"{form} + {output.bias.name}", output.weight, pack)

    def word_continuations(self, tokenizer: Tokenizer) -> Buffer:
        """Returns a bit for each target token, which is set if the token continues a word."""

        def upload() -> Buffer:
            padding = -len(tokenizer.tokens) % _native.LOGIT_TILE
            flags = np.pad(tokenizer.continues_word(), (0, padding))
            bits = np.packbits(flags, bitorder="little").view(np.int32)
            buffer = self._backend.int_buffer(len(bits), False)
            self._backend.write(buffer, bits)
            return buffer

        return self._once("bits", Weight("word continuations"), upload)

    def _once(self, form: str, weight: Weight, prepare: Callable[[], Any]) -> Any:
        key = (form, weight.name)
        if key not in self.prepared:
            self.prepared[key] = prepare()
            for part in weight.parts:
                release_pages(part)
        return self.prepared[key]
