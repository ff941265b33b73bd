"""PyTorch at its fastest on a GPU: the whole search step compiled, and replayed as a CUDA graph."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental import _config as symbolic_shapes

from pys2s.nn import Seq2Seq
from pys2s.nn.layers import Memory
from pys2s.options import DecodingOptions
from pys2s.speed.baseline import Finished, TorchDecoder

_STEPS_PER_POLL = 2
_LENGTH_UNIT = 16


class TraceableGru(nn.GRUCell):
    """A GRU cell in plain operations, since PyTorch's fused one cannot be traced on CUDA."""

    def forward(self, input: Tensor, hx: Any = None) -> Tensor:
        xr, xz, xn = nn.functional.linear(input, self.weight_ih, self.bias_ih).chunk(3, 1)
        hr, hz, hn = nn.functional.linear(hx, self.weight_hh, self.bias_hh).chunk(3, 1)
        return torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), hx, (xz + hz).sigmoid())


class GraphedDecoder(TorchDecoder):
    """Beam search that replays a CUDA graph. Shapes are fixed, so finished sentences stay."""

    def __init__(self, module: Seq2Seq, options: DecodingOptions, threads: int) -> None:
        super().__init__(copy.deepcopy(module), options, threads)
        self.module.encoder.rnn.flatten_parameters()
        for cell in self.module.decoder.cells:
            cell.__class__ = TraceableGru
        # Otherwise sizes that happen to be equal at first cause recompilation later.
        symbolic_shapes.use_duck_shape = False
        self._step = torch.compile(self._advance, dynamic=True, fullgraph=True)
        self._graphs: dict[Any, tuple[torch.cuda.CUDAGraph, list[Tensor], list[Tensor]]] = {}

    def search(self, sources: list[list[int]], limits: list[int]) -> Tensor:
        constants, variables = self._start(sources, limits)
        shape = (*constants[0].shape, variables[0].size(1))
        if shape not in self._graphs:
            self._graphs[shape] = self._capture(constants, variables)
        graph, static_constants, static_variables = self._graphs[shape]
        torch._foreach_copy_(static_constants + static_variables, constants + variables)
        best, all_done = static_variables[:2]
        while not all_done:
            graph.replay()
        return best

    def _start(
        self, sources: list[list[int]], limits: list[int]
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the tensors that stay constant, and the first values of those that change."""
        count, beam, device = len(sources), self.options.beam_size, self.device
        memory, state = self.module.encode(sources)
        assert memory is not None
        spare = -memory.values.size(1) % _LENGTH_UNIT
        pad = torch.nn.functional.pad
        constants = [
            pad(memory.values, (0, 0, 0, spare)),
            pad(memory.keys, (0, 0, 0, spare)),
            pad(memory.padding, (0, spare), value=True),
            torch.tensor(limits, device=device),
        ]
        width = -(-max(limits) // _LENGTH_UNIT) * _LENGTH_UNIT
        scores = torch.full((count, beam), -torch.inf, device=device)
        totals = scores.clone()
        totals[:, 0] = 0
        return constants, [
            torch.full((count, width), -1, device=device),
            torch.zeros((), dtype=torch.bool, device=device),
            torch.zeros((), dtype=torch.long, device=device),
            scores,
            totals,
            torch.full((count, beam, width), -1, device=device),
            self.module.first_input(count * beam).contiguous(),
            *(part.repeat_interleave(beam, 0) for part in state),
        ]

    def _advance(self, constants: list[Tensor], variables: list[Tensor]) -> list[Tensor]:
        """Runs one search step, and returns the new variables."""
        best, _, step, scores, totals, history, embedded, *state = variables
        log_probs, state = self.predict(embedded, state, Memory(*constants[:3]))
        found = self.extend(
            log_probs + torch.where(step == 0, self.masks[0], self.masks[1]), totals
        )
        live, finished, done = self.settle(
            found, Finished(scores, best), history, constants[3] == step + 1, step
        )
        parents = (
            live.parents + torch.arange(len(totals), device=self.device)[:, None] * totals.size(1)
        ).flatten()
        here = torch.arange(history.size(2), device=self.device) == step
        return [
            finished.best,
            done.all(),
            step + 1,
            finished.scores,
            live.totals.masked_fill(done[:, None], -torch.inf),
            torch.where(
                here, live.tokens[:, :, None], history.flatten(0, 1)[parents].view_as(history)
            ),
            self.module.decoder.embedding(live.tokens.flatten()),
            *(part[parents] for part in state),
        ]

    def _capture(self, constants: list[Tensor], variables: list[Tensor]) -> Any:
        """Captures a graph of a few steps, and returns it with the tensors that it is bound to."""
        constants, variables = (
            [part.clone() for part in parts] for parts in (constants, variables)
        )

        def steps() -> None:
            current = variables
            for _ in range(_STEPS_PER_POLL):
                current = [part.contiguous() for part in self._step(constants, current)]
            torch._foreach_copy_(variables, current)

        steps()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            steps()
        return graph, constants, variables
