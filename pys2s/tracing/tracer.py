"""Watches PyTorch's ops as a step runs on one hypothesis, and adds each to a graph."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from pys2s.graph import ops
from pys2s.graph.weights import Weight
from pys2s.tracing import formulas
from pys2s.tracing.builder import GraphBuilder, References
from pys2s.tracing.decompositions import DECOMPOSITIONS, gate_halves
from pys2s.tracing.indexing import INDEXING_OPS, trace_indexing
from pys2s.tracing.refusals import Place, refuse, user_place
from pys2s.tracing.shadows import Shadows
from pys2s.tracing.weights import StepWeights, to_numpy

# These read only the shape of their tensors.
SHAPE_ONLY = {
    *("empty_like", "zeros_like", "ones_like", "full_like", "zero", "is_same_size"),
    *("new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"),
}
# These only move the elements of their first argument, so they can run on its references.
_MOVING = {
    *("cat", "stack", "clone", "repeat", "flip", "roll", "tril", "triu", "constant_pad_nd"),
    *("reflection_pad1d", "reflection_pad2d", "replication_pad1d", "replication_pad2d"),
}
_FIRST, _SECOND = ("operand", 0), ("operand", 1)
_CUDNN_TRAIN = 12  # the place of `train` among the arguments of `_cudnn_rnn`


class OutputLayer(NamedTuple):
    """Says that a vector is (scale * features) @ weight.T + bias, or its log-softmax."""

    features: References
    weight: Weight
    bias: np.ndarray
    scale: float = 1.0
    is_normalized: bool = False


class Guard(NamedTuple):
    """A condition that the step branched on. `failed` is 1 where it comes out the other way."""

    failed: References
    place: Place


class Tracer(TorchDispatchMode):
    """Runs each op, and gives its result the references that the builder returns for it.

    It must run under `torch.inference_mode`, where ops such as `linear` and `gru` arrive whole.
    What does not depend on the step's inputs is simply computed, and is a constant from then on.
    """

    def __init__(self, weights: StepWeights) -> None:
        super().__init__()
        self.builder = GraphBuilder()
        self.shadows = Shadows(self.builder, weights)
        self.guards: list[Guard] = []
        self.op_names: list[str] = []
        self._output_layers: dict[bytes, OutputLayer] = {}
        self._quantified: set[int] = set()  # the references that are an any() or an all()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Saves importing torch.compile, which takes seconds."""
        return False

    def output_layer(self, x: Tensor) -> OutputLayer | None:
        """Returns the linear layer that gives a vector, if one does."""
        return self._output_layers.get(self.shadows.of(x).tobytes())

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # What the tracer itself calls is no part of the step, so the recorder must not see it.
        with torch._C.DisableTorchFunction():
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op: Any, args: Any, kwargs: Any) -> Any:
        name = op.overloadpacket.__name__
        tensors = list(tensors_in([args, list(kwargs.values())]))
        for tensor in tensors:
            if name == "lift_fresh":
                self.shadows.note_made(tensor)
            self.shadows.note_read(tensor)
        if op._schema.is_mutable and torch.Tag.inplace_view not in op.tags:
            written = kwargs.get("out", args[0] if args else None)
            if not all(map(self.shadows.was_made, tensors_in([written]))):
                refuse("it writes to a tensor that outlives it: keep that tensor in the state")
        if name == "dropout" and not args[2]:
            result = args[0]  # as PyTorch does, so that a parameter stays one
        elif name in SHAPE_ONLY or not any(map(self.shadows.is_traced, tensors)):
            result = self._constant(op, args, kwargs)
        elif not all(x.numel() for x in tensors) and _gives_nothing(op, args, kwargs):
            result = op(*args, **kwargs)
        else:
            self._check_operands(name, tensors)
            self.op_names.append(name)
            result = self._trace(op, name, args, kwargs)
        for tensor in tensors_in([result]):
            self.shadows.note_made(tensor)
        return result

    def _check_operands(self, name: str, tensors: list[Tensor]) -> None:
        for x in filter(self.shadows.is_traced, tensors):
            if x.is_complex():
                refuse("it computes with complex numbers")
            is_condition = not x.ndim and int(self.shadows.of(x)) in self._quantified
            if is_condition and name not in ("is_nonzero", "item", "_local_scalar_dense"):
                refuse("it computes with an any() or an all() of rows, which are other hypotheses")

    def _constant(self, op: Any, args: Any, kwargs: Any) -> Any:
        # A seeded op may not be random with these arguments. cuDNN's is only while training.
        is_plain_rnn = op.overloadpacket.__name__ == "_cudnn_rnn" and not args[_CUDNN_TRAIN]
        if torch.Tag.nondeterministic_seeded not in op.tags or is_plain_rnn:
            return op(*args, **kwargs)
        with self:
            result = op.decompose(*args, **kwargs)
        return self._refuse_op(op) if result is NotImplemented else result

    def _trace(self, op: Any, name: str, args: Any, kwargs: Any) -> Any:
        if "out" in kwargs:
            refuse(f"it gives {name} an out= argument")
        if name.endswith("_") and not name.endswith("__") and torch.Tag.inplace_view not in op.tags:
            return self._in_place(op, name[:-1], args, kwargs)
        place = user_place()
        self.builder.name = f"{name.lstrip('_')}@{place.line}"
        result: Any = NotImplemented
        if method := getattr(self, f"_trace_{name.lstrip('_')}", None):
            result = method(lambda: op(*args, **kwargs), *args, **kwargs)
        elif name in formulas.FORMULAS and len(args) > (name == "where"):
            result = self._elementwise(formulas.FORMULAS[name], op(*args, **kwargs), args, kwargs)
        elif name in _MOVING:
            result = self._move(op, args, kwargs)
        elif name in INDEXING_OPS:
            result = op(*args, **kwargs)
            self.shadows.write(
                result,
                trace_indexing(self.builder, self.shadows, name, *args, **kwargs).reshape(
                    result.shape
                ),
            )
        with self:
            # An overload that PyTorch rewrites as another has arguments that ours does not expect.
            if result is NotImplemented and name in DECOMPOSITIONS and not _is_alias(op, name):
                result = DECOMPOSITIONS[name](*args, **kwargs)
            if result is NotImplemented:
                result = op.decompose(*args, **kwargs)
        if result is NotImplemented:
            is_view = op.is_view or name == "_unsafe_view" or torch.Tag.inplace_view in op.tags
            result = (
                op(*args, **kwargs)
                if is_view and op != torch.ops.aten.view.dtype
                else self._refuse_op(op)
            )
        self._remember(name, result, args, kwargs)
        return result

    def _refuse_op(self, op: Any) -> Any:
        name = op.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in op.tags:
            refuse(f"it draws random numbers, with {name}: for dropout, call the model's eval()")
        refuse(f"pys2s has no kernel for {name}")

    def _remember(self, name: str, result: Any, args: Any, kwargs: Any) -> None:
        """Notes what a result is, where that matters for a later op or for the search."""
        if name in ("any", "all") and not result.ndim:
            self._quantified.add(int(self.shadows.of(result)))
        if (
            name not in ("_log_softmax", "add", "mul", "div")
            or kwargs
            or not isinstance(args[0], Tensor)
        ):
            return
        x, other = args[:2]
        layer = self.output_layer(x)
        if not layer or result.numel() != x.numel() or self.shadows.is_traced(other):
            return
        if name == "_log_softmax":
            layer = layer._replace(is_normalized=True) if x.shape[other] == x.numel() else None
        elif layer.is_normalized or len(args) > 2:
            layer = None
        else:
            values = np.broadcast_to(to_numpy(torch.as_tensor(other)), result.shape).ravel()
            if name == "add":
                layer = layer._replace(bias=layer.bias + values)
            elif (values == values[0]).all() and values[0]:
                factor = float(values[0] if name == "mul" else 1 / values[0])
                layer = layer._replace(bias=layer.bias * factor, scale=layer.scale * factor)
            else:
                layer = None
        if layer:
            self._output_layers[self.shadows.of(result).tobytes()] = layer

    def _in_place(self, op: Any, name: str, args: Any, kwargs: Any) -> Tensor:
        """Traces an op that writes over its first argument, as the op that does not, and a copy."""
        target = args[0]
        with self:
            if name in ("copy", "fill"):
                source = torch.as_tensor(args[1], device=target.device)
            elif hasattr(torch.ops.aten, name):
                source = getattr(torch.ops.aten, name)(*args, **kwargs)
            else:
                self._refuse_op(op)
            source = source.to(target.dtype)
        self.shadows.write(target, self.shadows.of(source).copy())
        return target.copy_(source)

    def _elementwise(
        self, make: Callable[..., Any], result: Tensor, args: Any, kwargs: Any
    ) -> Tensor:
        operands: list[References] = []

        def formula_of(argument: Any) -> Any:
            if isinstance(argument, Tensor) and (
                argument.numel() > 1 or self.shadows.is_traced(argument)
            ):
                operands.append(self.shadows.references(argument))
                return ("operand", len(operands) - 1)
            return (
                formulas.number(float(argument))
                if isinstance(argument, Tensor | float | int)
                else argument
            )

        formula = make(
            *map(formula_of, args), **{key: formula_of(value) for key, value in kwargs.items()}
        )
        if result.dtype == torch.bool and formula[0] in ("add", "subtract"):
            formula = formulas.is_true(formula)
        if make is formulas.power and not result.is_floating_point():
            formula = formulas.floor(formulas.add(formula, formulas.HALF))
        if formula[0] == "operand":
            self.shadows.write(result, operands[formula[1]])
        else:
            self.shadows.write(result, self.builder.compute(formula, operands))
        return result

    def _move(self, op: Any, args: Any, kwargs: Any) -> Tensor:
        def shadow(x: Tensor) -> Tensor:
            return torch.from_numpy(self.shadows.of(x).copy())

        first, *rest = args
        if op == torch.ops.aten.constant_pad_nd.default:
            rest = rest[:1]  # The padding is constant, whatever its value.
        result = op(*args, **kwargs)
        moved = op(
            shadow(first) if isinstance(first, Tensor) else list(map(shadow, first)),
            *rest,
            **kwargs,
        )
        self.shadows.write(result, moved.numpy())
        return result

    # Each method below traces the op that it is named after. `run` runs that op.

    def _trace_to_copy(self, run: Callable[[], Tensor], x: Tensor, **_: Any) -> Tensor:
        result = run()
        if result.dtype == torch.bool and x.dtype != torch.bool:
            return self._elementwise(formulas.is_true, result, [x], {})
        if x.is_floating_point() and not result.is_floating_point():
            return self._elementwise(formulas.truncate, result, [x], {})
        self.shadows.write(result, self.shadows.of(x))
        return result

    def _trace_local_scalar_dense(self, run: Callable[[], Any], x: Tensor) -> Any:
        references, value = self.shadows.references(x), run()
        # Only for these does it follow that a batch agrees if each of its rows does.
        if references.item() not in self._quantified:
            refuse("it reads a value that depends on its inputs, as a branch does: use torch.where")
        failed = self.builder.compute(
            formulas.differs(_FIRST, formulas.number(value)), [references]
        )
        self.guards.append(Guard(failed, user_place()))
        return value

    def _trace_sum(
        self, run: Callable[[], Tensor], x: Tensor, dim: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        return self._reduce("sum", run(), x, dim)

    def _trace_amax(
        self, run: Callable[[], Tensor], x: Tensor, dim: Any = None, *_: Any, **__: Any
    ) -> Tensor:
        return self._reduce("max", run(), x, dim)

    def _reduce(self, reduction: str, result: Tensor, x: Tensor, dim: Any) -> Tensor:
        axes = list(dim) if dim and x.ndim else list(range(x.ndim))
        moved = np.moveaxis(self.shadows.references(x), axes, range(-len(axes), 0))
        rows = moved.reshape(*moved.shape[: x.ndim - len(axes)], -1)
        self.shadows.write(
            result, self.builder.compute(_FIRST, [rows], reduction).reshape(result.shape)
        )
        return result

    def _trace_linear(
        self, run: Callable[[], Tensor], x: Tensor, weight: Tensor, bias: Any = None
    ) -> Any:
        if weight.ndim != 2 or self.shadows.is_traced(weight) or self.shadows.is_traced(bias):
            return NotImplemented
        result, features, matrix = run(), self.shadows.references(x), self.shadows.weight(weight)
        values = np.zeros(len(weight), np.float32) + (0 if bias is None else to_numpy(bias))
        biases = self.builder.constant(values) if values.any() else None
        self.shadows.write(result, self.builder.linear(features, matrix, biases))
        if result.numel() == len(weight):
            self._output_layers[self.shadows.of(result).tobytes()] = OutputLayer(
                features, matrix, values
            )
        return result

    def _trace_mm(self, run: Callable[[], Tensor], x: Tensor, y: Tensor) -> Tensor:
        is_one_product = math.prod(x.shape[:-2]) == 1
        x_is_traced, y_is_traced = self.shadows.is_traced(x), self.shadows.is_traced(y)
        if is_one_product and not (x_is_traced and y_is_traced):
            with self:
                if x_is_traced:
                    return F.linear(x, y.reshape(y.shape[-2:]).T)
                return F.linear(y.mT, x.reshape(x.shape[-2:])).mT.contiguous()
        result = run()
        rows = self.shadows.references(x)[..., :, None, :]
        columns = self.shadows.references(y).swapaxes(-1, -2)[..., None, :, :]
        self.shadows.write(
            result, self.builder.compute(formulas.multiply(_FIRST, _SECOND), [rows, columns], "sum")
        )
        return result

    _trace_bmm = _trace_mm

    def _trace_gru_cell(
        self, run: Callable[[], Tensor], x: Tensor, h: Tensor, *weights: Any
    ) -> Any:
        if len(x) > 1:
            return NotImplemented
        result, cell = run(), self._cell("gru", x, h, h, *weights)
        self.shadows.write(result, self.builder.add(cell, result.shape))
        return result

    def _trace_lstm_cell(self, run: Callable[[], Any], x: Tensor, state: Any, *weights: Any) -> Any:
        if len(x) > 1:
            return NotImplemented
        (h, c), cell = run(), self._cell("lstm", x, *state, *weights)
        assert cell.c
        self.shadows.write(h, self.builder.add(cell, h.shape))
        self.shadows.write(c, self.builder.add(cell.c, c.shape))
        return h, c

    def _cell(self, kind: str, x: Tensor, h: Tensor, previous: Tensor, *weights: Any) -> ops.Cell:
        name = self.builder.name
        with self:
            gates = gate_halves(x, h, *weights)
        self.builder.name = name
        return ops.Cell(
            kind,
            *(self.builder.matrix(self.shadows.references(each)) for each in (*gates, previous)),
        )


def _gives_nothing(op: Any, args: Any, kwargs: Any) -> bool:
    """Returns whether an op's results have no elements, as with an empty source."""
    results = [args[0]] if op._schema.is_mutable else [op(*args, **kwargs)]
    return not any(x.numel() for x in tensors_in(results))


def _is_alias(op: Any, name: str) -> bool:
    """Returns whether an op is an overload of `max`, `min`, `var` or `std` that calls another."""
    return name in ("max", "min", "var", "std") and op._overloadname not in (
        ("correction",) if name in ("var", "std") else ("default", "dim")
    )


def tensors_in(values: Any) -> Iterator[Tensor]:
    """Yields the tensors in a list or a tuple, at any depth."""
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(value)
