"""The native search, advanced one step at a time with a caller's scores."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pys2s import _native
from pys2s.decoding.ensembles import blend_ops, blend_terms
from pys2s.decoding.search_input import SearchInput, make_batch
from pys2s.devices.tensor_runners import TensorRunner, TiledLogits
from pys2s.errors import InputError


class Stepper:
    """Advances the native search, and lays its rows out for the caller's model.

    The caller has `rows` rows, `width` for each sentence; see csrc/common/arrange.h. After each
    step, `tokens` and `parents` give each row's next input and previous row, and `live` counts the
    unfinished sentences.
    """

    def __init__(
        self,
        runner: TensorRunner,
        search: SearchInput,
        vocabulary: int,
        first_token: int,
        drops_finished: bool,
    ) -> None:
        self._runner = runner
        self._rules = search.rules
        self._vocabulary = vocabulary
        self._count = count = len(search.limits)
        self._capacity = rows = count * search.rules.beam_size
        self._batch, _ = make_batch(
            search.rules,
            search.shape(keeps_attention=False),
            runner.int_buffer,
            first_token=first_token,
            source_vocabulary=0,
            target_vocabulary=vocabulary,
            distinct_parents=False,
        )
        search.load(self._batch)
        int_buffer = runner.int_buffer
        # For each parity, the caller's row for each of the search's rows.
        self._places = [int_buffer(rows), int_buffer(rows)]
        slots = int_buffer(count)
        summary = int_buffer(3)
        # The caller reads these two as int64.
        tokens = int_buffer(2 * rows)
        parents = int_buffer(2 * rows)
        self._report = int_buffer(3, True)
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
        self._slots = _as_tensor(slots)
        self._tokens = _as_tensor(tokens).view(torch.int64)
        self._parents = _as_tensor(parents).view(torch.int64)
        self._scratch: tuple[Any, Any, Any] = (None, None, None)
        if runner.tiled:
            self._padded, bias, tiles = TiledLogits.make(self._zeros, rows, vocabulary)
            weights = self._zeros((self._padded.numel(),)) if search.rules.sampling else None
            self._scratch = (bias, tiles, weights)
        self._parity = self.rows = self.width = 0
        self._run([_native.start(self._batch)])

    def sentences(self) -> Tensor:
        """Returns the sentence of each row, on the CPU."""
        return self._slots[: self.rows // self.width].cpu().long().repeat_interleave(self.width)

    def advance(
        self, scores: Tensor, normalise: bool, model_scores: Tensor | None, attention: Any
    ) -> None:
        """Extends and prunes the beams, given each row's scores for the next token.

        With language model fusion, `model_scores` has the log-probabilities from before fusion.
        """
        batch, parity, place = self._batch, self._parity, self._places[self._parity]
        if self._runner.tiled:
            self._padded[: self.rows, : self._vocabulary] = scores
            scores = self._padded
        bias, tiles, weights = self._scratch
        indexed_model_scores = None if model_scores is None else (model_scores, place)
        ops = [
            _native.select(
                batch,
                parity,
                (scores, place),
                bias,
                tiles,
                normalise,
                indexed_model_scores,
                weights,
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
        """Blends an ensemble and a language model; returns the two scores that `advance` takes."""
        count = self._runner.count(self.rows)
        model_scores = torch.empty_like(members[0])
        fused = None if lm is None else torch.empty_like(model_scores)
        ops = blend_ops(count, blend_terms(members, lm, lm_weight), model_scores, fused)
        self._runner.run(ops, self.rows)
        return (model_scores, None) if fused is None else (fused, model_scores)

    def logits(self, given: Any) -> Tensor:
        """Checks a step's logits, and returns them as float32 [rows, vocabulary]."""
        shape = (self.rows, self._vocabulary)
        if not isinstance(given, Tensor) or given.shape != shape:
            with_time_axis = ((1, *shape), (self.rows, 1, self._vocabulary))
            if not isinstance(given, Tensor) or given.shape not in with_time_axis:
                found = list(given.shape) if isinstance(given, Tensor) else type(given).__name__
                raise InputError(f"a step must return logits of shape {list(shape)}, not {found}")
            given = given.reshape(shape)
        return self.floats(given)

    def floats(self, given: Tensor) -> Tensor:
        """Returns a matrix as float32 on the search's device, with contiguous rows."""
        if given.dtype is not torch.float32 or given.device != self._runner.device:
            given = given.to(self._runner.device, torch.float32)
        return given if given.stride(1) == 1 else given.contiguous()

    def results(self) -> list[Any]:
        try:
            return self._batch.results()
        except FloatingPointError as error:
            raise InputError("the step function returned NaN or +inf") from error

    def beams(self, sentence: int, hypothesis: int) -> list[int]:
        """Returns the beam that a hypothesis was in at each step."""
        return self._batch.beams(sentence, hypothesis)

    def _run(self, ops: list[_native.Op]) -> None:
        """Runs the ops, lays out the caller's rows, and waits for the new counts."""
        ops.append(self._arranges[self._parity])
        self._runner.run_parallel(ops, self._capacity, self._count)
        self._runner.wait()
        self.live, slots, self.width = self._report.tolist()
        if (rows := slots * self.width) != self.rows:
            self.rows = rows
            self.tokens = self._tokens[:rows]
            self.parents = self._parents[:rows]

    def _zeros(self, shape: tuple[int, ...]) -> Tensor:
        return torch.zeros(shape, dtype=torch.float32, device=self._runner.device)


def _as_tensor(int_buffer: Any) -> Tensor:
    return torch.from_numpy(int_buffer) if isinstance(int_buffer, np.ndarray) else int_buffer
