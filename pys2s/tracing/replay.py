"""Finds out cheaply whether a step still does what it did when it was traced.

Its calls to PyTorch are recorded once. Before each search the step runs again, but every call is
only compared with the recorded one, and answered with the recorded result. So a Python value or a
tensor that has been replaced is noticed, and nothing is computed.
"""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from pys2s.tracing.inputs import leaves
from pys2s.tracing.refusals import Place, refuse, user_place
from pys2s.tracing.tracer import Tracer, tensors_in
from pys2s.tracing.weights import storage_of

# These hand a tensor's values to Python without an op that the tracer would see.
_LEAVE_PYTORCH = (Tensor.tolist, Tensor.numpy, Tensor.__array__, Tensor.__dlpack__)
_OVERWRITE = (Tensor.zero_, Tensor.fill_)


class Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    result: Any
    place: Place
    sizes: list[int | None]  # of the tensors in its result; None for one that is constant


class _Unseen(NamedTuple):
    """A tensor that no recorded call returned. Another with its values will do as well.

    It may be a buffer, or be made anew at each step, as by `torch.from_numpy`.
    """

    tensor: Tensor
    values: Tensor | None  # None if they were overwritten before they were read


class Recorder(TorchFunctionMode):
    """Records the calls that are made while it is active."""

    def __init__(self, tracer: Tracer, inputs: list[Tensor]) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._shadows = tracer.shadows
        self._seen = set(map(storage_of, inputs))

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        with torch._C._DisableTorchDispatch():
            if function in _LEAVE_PYTORCH and self._shadows.is_traced(args[0]):
                refuse(f"it reads values that depend on its inputs, with {function.__name__}")
            frozen = self._frozen(args, function), self._frozen(kwargs, function)
        # On CUDA, `flatten_parameters` moves the weights, which would look like a change to them.
        result = None if function is torch._cudnn_rnn_flatten_weight else function(*args, **kwargs)
        tensors = list(tensors_in([result]))
        self._seen.update(map(storage_of, tensors))
        sizes = [x.numel() if self._shadows.is_traced(x) else None for x in tensors]
        self.calls.append(Call(function, *frozen, result, user_place(), sizes))
        return result

    def _frozen(self, value: Any, function: Any) -> Any:
        """Returns an argument in a form that later changes to it do not reach."""
        if isinstance(value, Tensor):
            # A tensor that is first filled whole is as good as new, wherever it came from.
            if function in _OVERWRITE and value.nbytes == value.untyped_storage().nbytes():
                self._shadows.note_made(value)
            self._shadows.note_read(value)
            if storage_of(value) not in self._seen and not isinstance(value, torch.nn.Parameter):
                self._seen.add(storage_of(value))
                if not self._shadows.was_made(value):
                    return _Unseen(value, value)  # A checksum notices if its values change.
                return _Unseen(value, None if function in _OVERWRITE else value.clone())
        elif isinstance(value, dict):
            return {key: self._frozen(item, function) for key, item in value.items()}
        elif isinstance(value, list | tuple):
            return tuple(self._frozen(item, function) for item in value)
        return value.copy() if isinstance(value, np.ndarray) else value


class _Differs(BaseException):
    """Stops a replay. It is no `Exception`, so that the step cannot catch it by accident."""


class _Replay(TorchFunctionMode):
    def __init__(self, calls: list[Call]) -> None:
        super().__init__()
        self._calls = calls
        self.done = 0
        self._stands_for: dict[int, tuple[Tensor, Tensor]] = {}

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if self.done == len(self._calls):
            raise _Differs
        call = self._calls[self.done]
        is_identical = len(args) == len(call.args) and all(map(operator.is_, args, call.args))
        if (
            function != call.function
            or not (is_identical or self.is_same(call.args, args))
            or ((kwargs or call.kwargs) and not self.is_same(call.kwargs, kwargs or {}))
        ):
            raise _Differs
        self.done += 1
        return call.result

    def is_same(self, old: Any, new: Any) -> bool:
        if old is new:
            return True
        if isinstance(old, _Unseen):
            if not isinstance(new, Tensor) or (new.shape, new.dtype) != (
                old.tensor.shape,
                old.tensor.dtype,
            ):
                return False
            self._stands_for[id(new)] = new, old.tensor
            return old.values is None or old.values is new or torch.equal(old.values, new)
        if isinstance(old, tuple):
            return (
                isinstance(new, list | tuple)
                and len(old) == len(new)
                and all(map(self.is_same, old, new))
            )
        if isinstance(old, dict):
            return (
                isinstance(new, dict)
                and old.keys() == new.keys()
                and all(self.is_same(old[key], new[key]) for key in old)
            )
        if isinstance(old, Tensor):
            new = self._stands_for.get(id(new), (new, new))[1]
            return isinstance(new, Tensor) and new.dtype == old.dtype and new.is_set_to(old)
        if isinstance(old, slice):
            return isinstance(new, slice) and self.is_same(
                (old.start, old.stop, old.step), (new.start, new.stop, new.step)
            )
        return type(old) is type(new) and bool(
            np.array_equal(old, new) if isinstance(old, np.ndarray) else old == new
        )


def first_difference(calls: list[Call], run: Callable[[], Any], returned: Any) -> Place | None:
    """Replays a step. Returns the line at which it does something else, or None if it does not.

    `run` runs the step, which must return the same tensors as in `returned`.
    """
    replay = _Replay(calls)
    try:
        with replay:
            result = run()
    except _Differs:
        return calls[min(replay.done, len(calls) - 1)].place
    is_same = replay.is_same(returned, parts_of(result))
    return None if is_same and replay.done == len(calls) else calls[max(replay.done - 1, 0)].place


def parts_of(result: Any) -> dict[Any, Any]:
    return {path: leaf.value for path, leaf in leaves(result, None)}


class ResultRecorder(TorchFunctionMode):
    """Records each call's function, and the tensors that it returns."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, list[Tensor]]] = []

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        self.calls.append((function, list(tensors_in([result]))))
        return result
