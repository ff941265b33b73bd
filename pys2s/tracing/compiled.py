"""`compile`, and the step that it returns. See docs/compile.md."""

import dataclasses
import re
import threading
from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from pys2s.devices.hardware import thread_count
from pys2s.devices.selection import COMPUTE_TYPES, open_backend
from pys2s.engine.engine import Engine
from pys2s.engine.plan import ModelFacts, Plan
from pys2s.engine.request import Mode, Request
from pys2s.errors import InputError, ModelError
from pys2s.graph.printing import Printer
from pys2s.precision import real_float32
from pys2s.results import Hypothesis, build_hypotheses
from pys2s.step_functions.caller import CallerModel, SearchingStep, StepFunction
from pys2s.step_functions.setup import SearchArguments, SearchSetup
from pys2s.tracing import check
from pys2s.tracing.inputs import StepInputs, given_leaves
from pys2s.tracing.refusals import refusal
from pys2s.tracing.trace import Purpose, Trace
from pys2s.tracing.weights import StepWeights

_COMPUTE_TYPES = COMPUTE_TYPES["cpu"]
# A graph is kept for each shape of the tensors, and a workspace for each while memory allows.
_MOST_GRAPHS = 256
_SPARE_BYTES = 128 << 20


def compile(
    step: StepFunction, compute_type: str = "default", threads: int | None = None
) -> "CompiledStep":
    """Returns a step function for which `beam_search` and `sample` run natively.

    The step is traced and checked at its first search, which raises `CompileError` if it cannot be
    compiled. `compute_type` and `threads` are those of a `Translator`.
    """
    return CompiledStep(step, compute_type, threads)


class _Program(NamedTuple):
    trace: Trace
    plan: Plan
    form: int  # the same for all traces with one sequence of ops


class _Coverage(NamedTuple):
    """What a search lets the checks see. With one sentence or one position, a fault can hide."""

    long_axes: frozenset[tuple[str, int]]  # those of the tensors' axes that have several elements
    steps: int

    @classmethod
    def of(cls, inputs: StepInputs, arguments: SearchArguments) -> "_Coverage":
        long_axes = frozenset(
            (role, axis)
            for role, leaf in inputs.given.items()
            if leaf.axis is not None
            for axis, size in enumerate(leaf.value.shape)
            if size > 1
        )
        return cls(long_axes, max(arguments.limits))


class _Cache:
    """All that has been made from the step's present weights, on one device."""

    def __init__(self, device: torch.device, compute_type: str, threads: int) -> None:
        self.device = device
        self.engine = Engine([open_backend(str(device), compute_type, threads)])
        self.engine.spare_bytes = _SPARE_BYTES
        self.weights = StepWeights()
        self.programs: dict[Hashable, _Program] = {}
        # How much each sequence of ops magnifies rounding errors, which is slow to work out.
        self.magnifications: dict[Hashable, float] = {}


class CompiledStep(SearchingStep):
    """A step function that runs its searches on the engine. Calling it runs the PyTorch step."""

    def __init__(self, step: StepFunction, compute_type: str, threads: int | None) -> None:
        if not callable(step):
            raise InputError(f"compile takes a step function, not {type(step).__name__}")
        if compute_type not in _COMPUTE_TYPES:
            raise InputError(
                f"compute_type must be one of {', '.join(_COMPUTE_TYPES)}, not {compute_type!r}"
            )
        self._step = _uncompiled(step)
        self._compute_type, self._threads = compute_type, thread_count(threads)
        self._lock = threading.Lock()
        self._cache: _Cache | None = None
        self._checked: dict[Hashable, _Coverage] = {}  # for each sequence of ops
        self._last: Plan | None = None

    def __call__(self, *arguments: Any) -> Any:
        return self._step(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return CompiledStep, (self._step, self._compute_type, self._threads)

    def explain(self) -> str:
        """Returns the graph that the last search ran. Each name ends in its line's number."""
        if self._last is None:
            raise InputError("a step is traced at its first search: run one before explain")
        # A constant's name ends in its checksum, which says nothing to a reader.
        return re.sub(r"#[0-9a-f]+", "", Printer(self._last.graph).text())

    def search(
        self, arguments: SearchArguments, models: list[CallerModel], device: torch.device
    ) -> list[list[Hypothesis]]:
        for model in models:
            if model.reorder:
                raise refusal(
                    "reorder= calls back into Python: give the state as tensors, with batch_dim"
                )
            model.step = _uncompiled(model.step)
        if device.type == "cuda":  # The engine's threads read the tensors on another stream.
            torch.cuda.current_stream(device).synchronize()
        purpose = _purpose_of(arguments)
        inputs = StepInputs(given_leaves(models))
        key = (purpose, *((role, leaf.description()) for role, leaf in inputs.given.items()))
        with self._lock:
            if not self._is_current(key, models, device):
                self._cache = None  # frees the old weights first
                self._cache = _Cache(device, self._compute_type, self._threads)
            assert self._cache
            program = self._cache.programs.get(key) or self._trace(self._cache, models, purpose)
            self._check(self._cache, program, arguments, models, _Coverage.of(inputs, arguments))
            self._cache.programs[key] = program
            engine, self._last = self._cache.engine, program.plan
        if purpose.skips_first_step and (
            other := _with_first_token(arguments, program.plan.vocabulary)
        ):
            return self.search(other, models, device)
        return _run(engine, program, purpose, arguments, inputs)

    def _is_current(self, key: Hashable, models: list[CallerModel], device: torch.device) -> bool:
        """Returns whether neither the weights nor what the steps do has changed."""
        cache = self._cache
        if not cache or cache.device != device or len(cache.programs) > _MOST_GRAPHS:
            return False
        recordings = cache.programs[key].trace.recordings if key in cache.programs else []
        if any(
            each.first_difference(model.step)
            for each, model in zip(recordings, models, strict=False)
        ):
            return False
        return not cache.weights.have_changed()

    @real_float32()
    def _trace(self, cache: _Cache, models: list[CallerModel], purpose: Purpose) -> _Program:
        """Traces the steps for tensors of a new shape."""
        trace = Trace(models, purpose, cache.device, cache.weights, set())
        if trace.unchanged:
            trace = Trace(models, purpose, cache.device, cache.weights, trace.unchanged)
        check.check_is_stateless(trace, 1)
        form = hash((trace.op_names, purpose))
        facts = ModelFacts(cache.weights.parameters, trace.members)
        plan = Plan(facts, trace.graph, cache.engine.backend, cache.magnifications.get(form))
        cache.magnifications[form] = plan.error_magnification
        return _Program(trace, plan, form)

    def _check(
        self,
        cache: _Cache,
        program: _Program,
        arguments: SearchArguments,
        models: list[CallerModel],
        coverage: _Coverage,
    ) -> None:
        """Checks a trace, unless its ops have passed on a search that could show as much."""
        old = self._checked.get(program.form, _Coverage(frozenset(), 0))
        steps = old.steps
        if coverage.steps > steps:
            steps = max(coverage.steps, 2 * steps)  # so that growing limits seldom repeat this
            check.check_is_stateless(program.trace, steps)
        if not old.steps or coverage.long_axes - old.long_axes:
            with real_float32():
                check.check_rows_are_apart(program.trace)
                self._check_results(cache, program, arguments, models, _purpose_of(arguments))
        self._checked[program.form] = _Coverage(old.long_axes | coverage.long_axes, steps)

    def _check_results(
        self,
        cache: _Cache,
        program: _Program,
        arguments: SearchArguments,
        models: list[CallerModel],
        purpose: Purpose,
    ) -> None:
        """Raises unless float32 gives the steps' results. Turns int16 off if it does not."""

        def error_with(engine: Engine) -> float:
            def search(arguments: SearchArguments, models: list[CallerModel]) -> Any:
                return _run(engine, program, purpose, arguments, StepInputs(given_leaves(models)))

            lm_weight = arguments.options.lm_weight
            return check.largest_error(
                search, models, purpose, program.plan.vocabulary, cache.device, lm_weight
            )

        error = error_with(Engine([open_backend(str(cache.device), "float32", 1)]))
        if error > check.FLOAT32_TOLERANCE:
            raise refusal(
                f"its trace gives other results than it does itself, by {error:.2g}. It may "
                "depend on other rows, or on something outside its arguments"
            )
        if self._compute_type == "default" and error_with(cache.engine) > check.ROUNDED_TOLERANCE:
            self._compute_type = "float32"
            cache.engine = Engine([open_backend(str(cache.device), "float32", self._threads)])


def _uncompiled(step: StepFunction) -> StepFunction:
    return step._step if isinstance(step, CompiledStep) else step


def _purpose_of(arguments: SearchArguments) -> Purpose:
    needs = (arguments.normalize, arguments.uses_attention)
    return Purpose(arguments.bos or 0, *needs, skips_first_step=arguments.bos is None)


def _with_first_token(arguments: SearchArguments, vocabulary: int) -> SearchArguments | None:
    """Returns the search for prompts that begin with an id which the step cannot produce, or None.

    Such an id cannot go through the history, so it becomes the search's BOS.
    """
    firsts = {prompt[0] for prompt in arguments.prompts or ()}
    if max(firsts, default=0) < vocabulary:
        return None
    if len(firsts) > 1:
        raise refusal("a prompt= begins with an id that it cannot produce, and not all begin alike")
    assert arguments.prompts
    return dataclasses.replace(
        arguments, bos=min(firsts), prompts=[ids[1:] for ids in arguments.prompts]
    )


def _run(
    engine: Engine,
    program: _Program,
    purpose: Purpose,
    arguments: SearchArguments,
    inputs: StepInputs,
) -> list[list[Hypothesis]]:
    trace, plan, _ = program
    options = arguments.options
    setup = SearchSetup(arguments, plan.vocabulary, trace.source_length)
    mode = Mode(
        setup.search.rules,
        purpose.first_token,
        options.needs_attention,
        from_text=False,
        lm_weight=options.fusion_weight if len(trace.recordings) > 1 else 0.0,
        draws_from_many=options.draws_from_many,
        plan=plan,
    )
    request = Request(
        mode, setup.search, None, inputs.select(setup.origins) if options.samples > 1 else inputs
    )
    try:
        found = engine.submit(request, lambda results: list(map(build_hypotheses, results)), None)()
    except ModelError as error:
        if trace.guards:
            raise refusal(
                "it returned NaN, or a branch on its inputs went the other way: use torch.where",
                trace.guards[0],
            ) from error
        raise InputError(
            "the step function returned NaN or +inf, or used an index out of range"
        ) from error
    return setup.finish(found)
