"""A caller's model: its step function, and what that carries from step to step."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pys2s.errors import InputError
from pys2s.step_functions.state import Constants, batch_axes, gather

StepFunction = Callable[..., Any]


class CallerModel:
    def __init__(
        self,
        step: StepFunction,
        state: Any,
        batch_dim: Any = 0,
        reorder: Callable[[Any, Tensor], Any] | None = None,
        constants: Any = None,
        constants_dim: Any = 0,
    ) -> None:
        self._step, self._state, self._dims, self._reorder = step, state, batch_dim, reorder
        self._given = (constants, constants_dim)
        self._constants: Constants | None = None
        self._arguments = () if constants is None else (constants,)
        self.axes = ([] if reorder else batch_axes(state, batch_dim)) + batch_axes(*self._given)

    def __call__(self, tokens: Tensor) -> tuple[Any, Any]:
        """The logits, and the attention if there is any."""
        result = self._step(tokens, self._state, *self._arguments)
        if not isinstance(result, tuple | list) or not 2 <= len(result) <= 3:
            raise InputError("a step must return (logits, state) or (logits, state, attention)")
        self._state = result[1]
        return result[0], result[2] if len(result) == 3 else None

    def follow_parents(self, parents: Tensor, old_rows: int) -> None:
        if self._reorder:
            reordered = self._reorder(self._state, parents.clone())
            self._state = self._state if reordered is None else reordered
        else:
            self._state = gather(self._state, self._dims, parents, old_rows)

    def follow_sentences(self, sentences: Callable[[], Tensor], count: int) -> None:
        if self._arguments:
            self._constants = self._constants or Constants(*self._given, count)
            self._arguments = (self._constants.follow(sentences()),)


def find_batch(
    models: list[CallerModel], hints: dict[str, int], device: Any, prompt: Any
) -> tuple[int, torch.device]:
    """The number of sentences, on which the tensors and `hints` must agree, and their device.

    Unless `device` is given, it is that of the first tensor that is not on the CPU.
    """
    axes = [axis for model in models for axis in model.axes]
    sizes = hints | {f"axis {dim} of {list(t.shape)}": t.shape[dim] for t, dim in axes}
    if not sizes:
        raise InputError("the state does not show how many sentences there are: pass batch_size")
    if len(set(sizes.values())) > 1:
        found = ", ".join(f"{size} by {name}" for name, size in sizes.items())
        raise InputError(f"the number of sentences is {found}: check batch_dim")
    tensors = [*(tensor for tensor, _ in axes), prompt]
    devices = [each.device for each in tensors if isinstance(each, Tensor) and not each.is_cpu]
    return next(iter(sizes.values())), torch.device(device or next(iter(devices), "cpu"))
