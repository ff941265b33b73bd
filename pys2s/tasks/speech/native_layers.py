"""Runs a speech model's GRU and attention on our kernels, in float32 on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from pys2s import _native, ops
from pys2s.decoding.search_input import BatchShape, Rules, make_batch
from pys2s.devices.cpu import CpuBackend
from pys2s.nn.layers import Layers, Memory, State


class NativeLayers(Layers):
    """The layers for transcribing with one model, whose bidirectional GRU is `rnn`."""

    def __init__(self, rnn: nn.GRU) -> None:
        self._rnn = rnn
        self._backend = CpuBackend("float32", threads=1)
        self._layers = [_Layer(self._backend, rnn, number) for number in range(rnn.num_layers)]

    def __reduce__(self) -> tuple[Any, ...]:
        return NativeLayers, (self._rnn,)

    def attend(self, query: Tensor | None, memory: Memory, energy: Any, rows: int) -> State:
        if query is None:
            return super().attend(query, memory, energy, rows)
        found = ops.attention(
            query.unflatten(0, (len(memory.keys), -1)),
            memory.keys,
            memory.values,
            ~memory.padding[:, 0],
            None if energy is None else energy.weight[0],
        )
        return [each.flatten(0, 1) for each in found]

    def run_rnn(self, rnn: Any, x: Tensor, lengths: Tensor) -> tuple[Tensor, State]:
        backend, clips, width = self._backend, len(x), 2 * rnn.hidden_size
        is_real = torch.arange(x.size(1)) < lengths[:, None]
        values = x[is_real].numpy()
        # A batch tells the kernels where each clip's rows are. Its search is never run.
        shape = BatchShape(clips, len(values), x.size(1), clips, 0, 1)
        model = {"first_token": 0, "source_vocabulary": 0, "target_vocabulary": 1}
        batch, _ = make_batch(Rules(()), shape, backend.int_buffer, distinct_parents=False, **model)
        batch.load(lengths.tolist(), [1] * clips)
        count = np.array([len(values)], np.int32)
        gates, hidden = backend.zeros((len(values), 3 * width)), backend.zeros((clips, 3 * width))
        outputs, finals = (
            backend.zeros((len(values), width)),
            backend.zeros((len(self._layers), clips, width)),
        )
        kernels = [_native.start(batch)]
        for layer, final in zip(self._layers, finals, strict=True):
            kernels.append(_native.packed_matmul(count, gates, values, layer.input_weights))
            recurrence = _native.recurrence(
                batch,
                "gru",
                2,
                outputs,
                final,
                None,
                gates,
                layer.input_bias,
                hidden,
                layer.hidden_bias,
            )
            kernels.append(_native.encoder_layer(recurrence, layer.hidden_weights, None))
            values = outputs
        _native.Runner(backend.isa).run(kernels)
        padded = x.new_zeros(*is_real.shape, width)
        padded[is_real] = torch.from_numpy(outputs)
        by_direction = torch.from_numpy(finals).unflatten(2, (2, -1)).transpose(1, 2)
        return padded, [by_direction.flatten(0, 1)]


class _Layer:
    """One layer's weights, with the two directions side by side."""

    def __init__(self, backend: CpuBackend, rnn: nn.GRU, number: int) -> None:
        def both(name: str) -> list[np.ndarray]:
            tensors = (getattr(rnn, f"{name}_l{number}{end}") for end in ("", "_reverse"))
            return [tensor.detach().numpy() for tensor in tensors]

        self.input_weights = backend.pack(*both("weight_ih"))
        self.hidden_weights = backend.pack_recurrent(both("weight_hh"))
        self.input_bias = backend.constant(np.concatenate(both("bias_ih")))
        self.hidden_bias = backend.constant(np.concatenate(both("bias_hh")))
