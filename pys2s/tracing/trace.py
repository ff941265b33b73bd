"""Traces a search's step functions on one hypothesis, and makes their graph."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pys2s.errors import InputError
from pys2s.graph import ops
from pys2s.graph.generic_ops import Scores
from pys2s.graph.graph import Graph
from pys2s.graph.ops import Rows, Value
from pys2s.step_functions.caller import CallerModel, unpack
from pys2s.step_functions.setup import BLENDS_LOGITS, NO_ATTENTION
from pys2s.step_functions.state import map_tensors
from pys2s.tracing import formulas
from pys2s.tracing.builder import References, weight_of
from pys2s.tracing.inputs import Leaf, Path, leaves, role_of
from pys2s.tracing.refusals import Place, refusal, refusing_errors
from pys2s.tracing.replay import Call, Recorder, first_difference, parts_of
from pys2s.tracing.tracer import OutputLayer, Tracer, tensors_in
from pys2s.tracing.warm_up import WarmUp
from pys2s.tracing.weights import StepWeights

# A state with a few long rows, as for the layers of an RNN, becomes a state for each row.
_MOST_LAYERS, _NARROWEST_LAYER = 8, 16
_OPERANDS = [("operand", i) for i in range(3)]


class Purpose(NamedTuple):
    """What a search needs of the graph, beside what the steps compute."""

    first_token: int
    normalize: bool
    attention: bool
    # Whether the first step leaves the states as they are. It only moves a prompt's first token
    # into the history, which penalties look at.
    skips_first_step: bool


class Probe(NamedTuple):
    """One model's step, with the arguments for one hypothesis."""

    model: CallerModel
    tokens: Tensor
    state: Any
    constants: Any

    @classmethod
    def first(cls, model: CallerModel, token: int, device: torch.device, rows: int = 1) -> "Probe":
        """Returns the probe for the first sentence's first step, on copies of its tensors."""
        first = torch.zeros(rows, dtype=torch.long, device=device)

        def first_sentence(tree: Any, dims: Any) -> Any:
            return map_tensors(lambda x, dim: x.index_select(dim, first.to(x.device)), tree, dims)

        constants = first_sentence(model.constants, model.constants_dim)
        return cls(model, first + token, first_sentence(model.state, model.dims), constants)

    @property
    def has_none(self) -> bool:
        return any(leaf.value is None for _, leaf in leaves(self.state, self.model.dims))

    def with_zeros(self, following: Any) -> "Probe":
        """Returns the probe with zeros for each None that is a tensor in the following state."""
        dims = self.model.dims
        given = dict(leaves(self.state, dims))
        paths = (path for path, leaf in leaves(following, dims) if leaf.axis is not None)

        def start_of(tensor: Tensor, dim: int) -> Tensor:
            start = given.get(next(paths), Leaf(None, None)).value
            return torch.zeros_like(tensor) if start is None else start

        return (
            self._replace(state=map_tensors(start_of, following, dims)) if self.has_none else self
        )

    def repeated(self, rows: int) -> "Probe":
        """Returns a probe with so many copies of this one's row."""
        model = self.model
        own = CallerModel(
            model.step, self.state, model.dims, None, self.constants, model.constants_dim
        )
        return Probe.first(own, int(self.tokens[0]), self.tokens.device, rows)

    def run(self) -> tuple[Any, Any, Any]:
        """Runs the step. It gets containers of its own, since it may change them."""
        state = map_tensors(lambda x, _: x, self.state, self.model.dims)
        constants = () if self.constants is None else (self.constants,)
        return unpack(self.model.step(self.tokens, state, *constants))


class Recording(NamedTuple):
    """What one model's step did when it was traced."""

    probe: Probe
    calls: list[Call]
    returned: dict[Path, Any]

    def first_difference(self, step: Callable[..., Any]) -> Place | None:
        """Returns the line at which a step now does something else, or None."""
        model = self.probe.model
        probe = self.probe._replace(
            model=model if step is model.step else CallerModel(step, None, model.dims)
        )
        return first_difference(self.calls, probe.run, self.returned)


class Trace:
    """The graph of a search's steps, for tensors of one shape.

    `fixed` has the roles of the states that are known never to change. They need no row for each
    hypothesis. Afterwards, `unchanged` has those of any more.
    """

    def __init__(
        self,
        models: list[CallerModel],
        purpose: Purpose,
        device: torch.device,
        weights: StepWeights,
        fixed: set[str],
    ) -> None:
        self._purpose, self._fixed, self._weights = purpose, fixed, weights
        self._tracer = tracer = Tracer(weights)
        self._builder, self._shadows = tracer.builder, tracer.shadows
        self._is_first_step = self._first_step_flag() if purpose.skips_first_step else None
        self.unchanged: set[str] = set()
        self.recordings: list[Recording] = []
        results = [self._trace(number, model, device) for number, model in enumerate(models)]
        logits = [list(each) if isinstance(each, list | tuple) else [each] for each, _ in results]
        self.members = len(logits[0])
        outputs = self._outputs([each for group in logits for each in group])
        self.source_length = 1
        if purpose.attention:
            attention = results[0][1]
            if not isinstance(attention, Tensor):
                raise InputError(NO_ATTENTION)
            outputs[0].inputs.append(self._row(attention, "attention"))
            self.source_length = attention.numel()
        self._builder.cover_tokens(max(outputs[0].width, purpose.first_token + 1))
        self.graph = Graph(outputs)
        self.guards = [guard.place for guard in tracer.guards]
        self.op_names = tuple(tracer.op_names)

    def _trace(self, number: int, model: CallerModel, device: torch.device) -> tuple[Any, Any]:
        """Traces one model's step, and returns its logits and its attention."""
        warm_up = WarmUp()
        with refusing_errors(
            "it fails on a single hypothesis",
            "If the state's batch axis is not the first, as in nn.GRU, pass batch_dim. Pass what "
            "the step needs of each sentence as constants, and squeeze only named axes",
        ):
            probe = self._warm_up(warm_up, model, device)
        self._shadows.write(probe.tokens, self._builder.token)
        before = dict(leaves(probe.state, model.dims, ("state",)))
        constants = dict(leaves(probe.constants, model.constants_dim, ("constants",)))
        given = {
            role_of(number, path)
            for path, leaf in leaves(model.state, model.dims, ("state",))
            if leaf.axis is not None
        }
        states, starts = {}, {}
        for path, leaf in (before | constants).items():
            if leaf.axis is not None:
                role = role_of(number, path)
                start = (
                    ops.Input(role, leaf.value.numel(), Rows.SENTENCE)
                    if path in constants or role in given
                    else None
                )
                states[path] = self._give(
                    leaf.value, start, path in constants or role in self._fixed
                )
                starts[path] = self._shadows.of(leaf.value).copy()
        inputs = [probe.tokens, *((before | constants)[path].value for path in starts)]
        recorder = Recorder(self._tracer, inputs)
        with (
            refusing_errors("it fails while it is traced", "TorchScript is one cause of that"),
            torch.inference_mode(),
            self._tracer,
            recorder,
        ):
            result = probe.run()
        for place in filter(None, map(warm_up.origin, self._weights.tensors)):
            raise refusal(
                "it keeps a tensor from its first call, such as in an attribute, and would give "
                "it to every sentence: compute it at every step, and pys2s does that only once",
                place,
            )
        self.recordings.append(Recording(probe, recorder.calls, parts_of(result)))
        for path, leaf in constants.items():
            if path in starts and (self._shadows.of(leaf.value) != starts[path]).any():
                raise refusal(
                    f"it writes to {role_of(number, path)}: keep that tensor in the state"
                )
        after = dict(leaves(result[1], model.dims, ("state",)))
        _check_same_form(number, before, after)
        for path in before.keys() & starts.keys():
            following = self._shadows.references(after[path].value)
            if (following == starts[path]).all():
                self.unchanged.add(role_of(number, path))
            self._close(states[path], starts[path], following)
        self.unchanged -= self._fixed
        return result[0], result[2]

    def _warm_up(self, warm_up: WarmUp, model: CallerModel, device: torch.device) -> Probe:
        """Runs a first step in PyTorch, and returns the probe to trace."""
        first = functools.partial(Probe.first, model, self._purpose.first_token, device)
        given = first()
        inputs = parts_of((given.tokens, given.state, given.constants)).values()
        warm_up.note_inputs(list(tensors_in(inputs)))
        with warm_up:
            result = given.run()
        if given.has_none:
            from_zeros = parts_of(first().with_zeros(result[1]).run())
            for path, x in parts_of(result).items():
                if isinstance(x, Tensor) and not _is_close(x, from_zeros.get(path)):
                    raise refusal("its state has a None that does not mean zeros: pass that tensor")
            # The trace does not read those that only the branch for a None reads.
            for tensor in warm_up.weights:
                self._weights.watch(tensor)
        return first().with_zeros(result[1])

    def _give(self, tensor: Tensor, start: Value | None, is_fixed: bool) -> list[ops.State]:
        """Gives a tensor its `start`, or zeros, in the graph. Returns the states that hold it."""
        if not tensor.numel():
            return []
        if is_fixed and start:
            self._shadows.write(tensor, self._builder.add(start, tensor.shape))
            return []
        width = tensor.shape[-1]
        if width < _NARROWEST_LAYER or tensor.numel() > _MOST_LAYERS * width:
            width = tensor.numel()
        count = tensor.numel() // width
        starts = ops.split(start, [width] * count) if start else [ops.Zeros(width)] * count
        states = list(map(ops.State, starts))
        references = np.concatenate([self._builder.add(state, (-1,)) for state in states])
        self._shadows.write(tensor, references.reshape(tensor.shape))
        return states

    def _close(self, states: list[ops.State], old: References, new: References) -> None:
        """Says what follows each of a tensor's states."""
        rows = (each.reshape(len(states), -1) for each in (old, new)) if states else ((), ())
        for state, previous, following in zip(states, *rows, strict=True):
            if self._is_first_step is not None:
                following = self._builder.compute(
                    formulas.where(*_OPERANDS), [self._is_first_step, previous, following]
                )
            state.update(self._builder.own_buffer(following, Rows.HYPOTHESIS))

    def _first_step_flag(self) -> References:
        flag = ops.State(ops.Constant(weight_of(np.ones(1))))
        flag.update(ops.Copy(ops.Zeros(1), Rows.HYPOTHESIS))
        return self._builder.add(flag, ())

    def _outputs(self, logits: list[Any]) -> list[ops.Output]:
        """Returns an output layer for each model, or else, if one has none, the scores of all."""
        normalize = self._purpose.normalize
        if not logits or not all(
            isinstance(each, Tensor) and each.ndim and each.numel() for each in logits
        ):
            raise InputError("a step must return its logits as a tensor [rows, vocabulary]")
        if len({each.numel() for each in logits}) > 1:
            raise InputError("the models' logits must all have one shape")
        if len(logits) > 1 and not normalize:
            raise InputError(BLENDS_LOGITS)
        layers = [
            layer
            for layer in map(self._tracer.output_layer, logits)
            if layer and (normalize or layer.is_normalized) and np.isfinite(layer.bias).all()
        ]
        self._builder.name = "output"
        if len(layers) == len(logits):
            return list(map(self._output_layer, layers))
        return [Scores(self._row(each, "logits", is_guarded=True), normalize) for each in logits]

    def _output_layer(self, layer: OutputLayer) -> ops.Output:
        features = layer.features
        if layer.scale != 1:
            features = self._builder.compute(
                formulas.multiply(_OPERANDS[0], formulas.number(layer.scale)), [features]
            )
        return ops.Output(
            self._builder.own_buffer(self._guarded(features), Rows.HYPOTHESIS),
            layer.weight,
            weight_of(layer.bias),
        )

    def _row(self, tensor: Tensor, name: str, is_guarded: bool = False) -> Value:
        if tensor.numel() != tensor.shape[-1]:
            raise InputError(
                f"a step must return {name} with a row for each token, not {list(tensor.shape)}"
            )
        references = self._shadows.references(tensor)
        return self._builder.own_buffer(
            self._guarded(references) if is_guarded else references, Rows.HYPOTHESIS
        )

    def _guarded(self, values: References) -> References:
        """Returns the values, or NaN where a guard fails, which stops the search."""
        formula = formulas.where(_OPERANDS[0], formulas.number(math.nan), _OPERANDS[1])
        for guard in self._tracer.guards:
            values = self._builder.compute(formula, [guard.failed, values])
        return values


def _is_close(x: Tensor, y: Any) -> bool:
    return (
        isinstance(y, Tensor)
        and x.shape == y.shape
        and torch.allclose(x.float(), y.float(), 1e-4, 1e-5, equal_nan=True)
    )


def _check_same_form(number: int, before: dict[Path, Leaf], after: dict[Path, Leaf]) -> None:
    """Raises unless a step returns a state like the one that it was given."""
    for path in before.keys() | after.keys():
        role = role_of(number, path)
        if path not in before or path not in after:
            raise refusal(
                f"{role} is in only one of the state that it takes and the one that it returns"
            )
        old, new = before[path], after[path]
        if old.axis is None and old.description() != new.description():
            raise refusal(f"it changes {role}, which is not a tensor with a row for each sentence")
        if old.axis is not None and (new.axis is None or old.value.shape != new.value.shape):
            raise refusal(f"it changes the shape of {role}, as a growing cache does")
        if old.axis is not None and old.value.dtype != new.value.dtype:
            raise refusal(f"it changes {role} from {old.value.dtype} to {new.value.dtype}")
