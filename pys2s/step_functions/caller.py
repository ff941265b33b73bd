"""A caller's model: its step function, and what that carries from step to step."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pys2s.errors import InputError
from pys2s.results import Hypothesis
from pys2s.step_functions.setup import SearchArguments
from pys2s.step_functions.state import Constants, batch_axes, gather

# It returns the logits, the new state, and perhaps the attention.
StepFunction = Callable[..., Sequence[object]]


class CallerModel:
    """Calls a step function, and keeps its state and constants in line with the beam's rows."""

    def __init__(
        self,
        step: StepFunction,
        state: Any,
        batch_dim: Any = 0,
        reorder: Callable[[Any, Tensor], Any] | None = None,
        constants: Any = None,
        constants_dim: Any = 0,
    ) -> None:
        self.step = step
        self.state = state
        self.dims = batch_dim
        self.reorder = reorder
        self.constants, self.constants_dim = constants, constants_dim
        self._repeated: Constants | None = None
        self._arguments = () if constants is None else (constants,)
        # A state with its own `reorder` may be any object, so it is not inspected.
        state_axes = [] if reorder else batch_axes(state, batch_dim)
        self.axes = state_axes + batch_axes(constants, constants_dim)

    def __call__(self, tokens: Tensor) -> tuple[Any, Any]:
        """Runs one step, and returns the logits and the attention, which may be None."""
        logits, self.state, attention = unpack(self.step(tokens, self.state, *self._arguments))
        return logits, attention

    def follow_parents(self, parents: Tensor, old_rows: int) -> None:
        """Reorders the state, so that each row continues from its parent row."""
        if self.reorder:
            reordered = self.reorder(self.state, parents.clone())
            self.state = self.state if reordered is None else reordered
        else:
            self.state = gather(self.state, self.dims, parents, old_rows)

    def follow_sentences(self, sentences: Callable[[], Tensor], count: int) -> None:
        """Gives each row its sentence's constants. `sentences()` is called only if needed."""
        if self._arguments:
            if self._repeated is None:
                self._repeated = Constants(self.constants, self.constants_dim, count)
            self._arguments = (self._repeated.follow(sentences()),)


class SearchingStep(abc.ABC):
    """A step function that runs whole searches itself, as a compiled one does."""

    @abc.abstractmethod
    def search(
        self, arguments: SearchArguments, models: list[CallerModel], device: torch.device
    ) -> list[list[Hypothesis]]:
        """Returns what `beam_search` does. The first model is this step's."""


def unpack(result: Any) -> tuple[Any, Any, Any]:
    """Returns the logits, the state and the attention, or None, from what a step returned."""
    if not isinstance(result, tuple | list) or not 2 <= len(result) <= 3:
        raise InputError("a step must return (logits, state) or (logits, state, attention)")
    return result[0], result[1], result[2] if len(result) == 3 else None


def find_batch(
    models: list[CallerModel], hints: dict[str, int], device: Any, prompt: Any
) -> tuple[int, torch.device]:
    """Returns the number of sentences and the device.

    The tensors' batch axes and `hints` must agree on the number. Unless `device` is given, it is
    that of the first tensor that is not on the CPU.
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
