"""The native search, advanced one step at a time with a caller's scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pys2s import _native
from pys2s.decoding.ensembles import blend_terms
from pys2s.decoding.search_input import SearchInput, make_batch
from pys2s.devices.tensor_runners import TensorRunner, TiledLogits
from pys2s.errors import InputError


class Stepper:
    """The caller's rows are `slots` sentences of `width` rows each; see csrc/common/arrange.h."""

    def __init__(
        self,
        runner: TensorRunner,
        search: SearchInput,
        vocabulary: int,
        first_token: int,
        drops_finished: bool,
    ) -> None:
        self._runner, self._rules, self._vocabulary = runner, search.rules, vocabulary
        self._count = count = len(search.limits)
        self._capacity = rows = count * search.rules.beam_size
        self._batch, _ = make_batch(
            search.rules,
            search.size(keeps_attention=False),
            runner.int_buffer,
            first_token=first_token,
            source_vocabulary=0,
            target_vocabulary=vocabulary,
            distinct_parents=False,
        )
        search.load(self._batch)
        int_buffer = runner.int_buffer
        self._places, slots, summary = (
            [int_buffer(rows), int_buffer(rows)],
            int_buffer(count),
            int_buffer(3),
        )
        tokens, parents, self._report = (
            int_buffer(2 * rows),
            int_buffer(2 * rows),
            int_buffer(3, True),
        )
        self._arranges = [
            _native.arrange(
                self._batch,
                parity,
                drops_finished,
                slots,
                self._places[parity],
                self._places[1 - parity],
                tokens,
                parents,
                summary,
                self._report,
            )
            for parity in (0, 1)
        ]
        self._slots, *columns = (_as_tensor(each) for each in (slots, tokens, parents))
        self._tokens, self._parents = (column.view(torch.int64) for column in columns)
        self._scratch: tuple[Any, Any, Any] = (None, None, None)
        if runner.tiled:
            self._padded, bias, tiles = TiledLogits.make(self._floats, rows, vocabulary)
            weights = self._floats((self._padded.numel(),)) if search.rules.sampling else None
            self._scratch = (bias, tiles, weights)
        self._parity = self.rows = self.width = 0
        self._run([_native.start(self._batch)])

    def sentences(self) -> Tensor:
        """The sentence of each row, on the CPU."""
        return self._slots[: self.rows // self.width].cpu().long().repeat_interleave(self.width)

    def advance(self, scores: Tensor, normalise: bool, own: Tensor | None, attention: Any) -> None:
        """`own` has the model's log-probabilities, if the scores are fused."""
        batch, parity, place = self._batch, self._parity, self._places[self._parity]
        if self._runner.tiled:
            self._padded[: self.rows, : self._vocabulary] = scores
            scores = self._padded
        bias, tiles, weights = self._scratch
        indexed_own = None if own is None else (own, place)
        ops = [
            _native.select(
                batch, parity, (scores, place), bias, tiles, normalise, indexed_own, weights
            )
        ]
        if self._rules.edits:
            covered = (self.floats(attention), place) if self._rules.coverage else None
            ops.insert(0, _native.edit(batch, parity, attention=covered))
        self._parity = 1 - parity
        self._run(ops)

    def blend(
        self, members: list[Tensor], lm: Tensor | None, lm_weight: float
    ) -> tuple[Tensor, Tensor | None]:
        """The scores of an ensemble or a fusion, and the `own` that goes with them."""
        count, own = self._runner.count(self.rows), torch.empty_like(members[0])
        fused = None if lm is None else torch.empty_like(own)
        ops = [
            _native.blend(count, kind, fused if kind == "fuse" else own, own, logits, None, weight)
            for logits, kind, weight in blend_terms(members, lm, lm_weight)
        ]
        self._runner.run(ops, self.rows)
        return (own, None) if fused is None else (fused, own)

    def logits(self, given: Any) -> Tensor:
        """Checks what a step returned."""
        shape = (self.rows, self._vocabulary)
        if not isinstance(given, Tensor) or given.shape != shape:
            if not isinstance(given, Tensor) or given.shape not in (
                (1, *shape),
                (shape[0], 1, shape[1]),
            ):
                found = list(given.shape) if isinstance(given, Tensor) else type(given).__name__
                raise InputError(f"a step must return logits of shape {list(shape)}, not {found}")
            given = given.reshape(shape)
        return self.floats(given)

    def floats(self, given: Tensor) -> Tensor:
        if given.dtype is not torch.float32 or given.device != self._runner.device:
            given = given.to(self._runner.device, torch.float32)
        return given if given.stride(1) == 1 else given.contiguous()

    def results(self) -> list[Any]:
        try:
            return self._batch.results()
        except FloatingPointError as error:
            raise InputError("the step function returned NaN or +inf") from error

    def beams(self, sentence: int, hypothesis: int) -> list[int]:
        return self._batch.beams(sentence, hypothesis)

    def _run(self, ops: list[_native.Op]) -> None:
        ops.append(self._arranges[self._parity])
        self._runner.run_wide(ops, self._capacity, self._count)
        self._runner.wait()
        self.live, slots, self.width = self._report.tolist()
        if (rows := slots * self.width) != self.rows:
            self.rows, self.tokens, self.parents = rows, self._tokens[:rows], self._parents[:rows]

    def _floats(self, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self._runner.device)


def _as_tensor(int_buffer: Any) -> Tensor:
    return torch.from_numpy(int_buffer) if isinstance(int_buffer, np.ndarray) else int_buffer
