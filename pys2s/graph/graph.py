"""A graph: how to walk it, how to change it, and in which order its ops run."""

import collections
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from pys2s.graph.ops import (
    Add,
    Input,
    Lookup,
    Output,
    Rows,
    SideOutput,
    Slice,
    State,
    Value,
)


class Schedule(NamedTuple):
    """The ops that run a kernel, in order. The last three lists make up one decoder step."""

    once_a_batch: list[Value]  # it ends with the states, which are set to their start values
    before_output: list[Value]
    outputs: list[Output]
    after_pruning: list[Value]

    @property
    def every_step(self) -> list[Value]:
        return [*self.before_output, *self.outputs, *self.after_pruning]


class Graph:
    """All that the outputs depend on. There is one output for each model in the search."""

    def __init__(self, outputs: Sequence[Output]) -> None:
        self.outputs = list(outputs)

    def values(self) -> list[Value]:
        """Lists each value after its inputs.

        The inputs of a state are the exception, since they belong to the step before.
        """
        ordered: list[Value] = []
        seen: set[Value] = set()
        roots: collections.deque[Value] = collections.deque(self.outputs)
        while roots:
            # Recursion would overflow Python's stack on a model with hundreds of layers.
            stack = [(roots.popleft(), False)]
            while stack:
                value, inputs_are_listed = stack.pop()
                if inputs_are_listed:
                    ordered.append(value)
                elif value not in seen:
                    seen.add(value)
                    stack.append((value, True))
                    if isinstance(value, State):
                        roots.extend(value.inputs)
                    else:
                        stack.extend((x, False) for x in reversed(value.inputs))
        return ordered

    def consumers(self) -> dict[Value, list[Value]]:
        """Lists the ops that read each value."""
        values = self.values()
        consumers: dict[Value, list[Value]] = {value: [] for value in values}
        for value in values:
            for x in value.inputs:
                consumers[x].append(value)
        return consumers

    def rewrite(self, rule: Callable[[Value], Value | None]) -> None:
        """Replaces each value for which the rule returns another.

        The rule sees a value after its inputs have been replaced.
        """
        replacements: dict[Value, Value] = {}
        for value in self.values():
            value.inputs = [replacements.get(x, x) for x in value.inputs]
            if replacement := rule(value):
                replacements[value] = replacement
        self.replace(replacements)

    def replace(self, replacements: Mapping[Value, Value]) -> None:
        """Makes every op read the new values in place of the old. They inherit the names."""
        for old, new in replacements.items():
            new.name = new.name or old.name
        pending: list[Value] = list(self.outputs)
        seen = set(pending)
        while pending:
            value = pending.pop()
            value.inputs = [replacements.get(x, x) for x in value.inputs]
            pending += set(value.inputs) - seen
            seen.update(value.inputs)

    def schedule(self) -> Schedule:
        """Sorts the ops by when they run, which follows from their rows."""
        schedule = Schedule([], [], self.outputs, [])
        states = []
        for op in filter(_runs_a_kernel, self.values()):
            if isinstance(op, State):
                states.append(op)
            elif op.rows < Rows.HYPOTHESIS:
                schedule.once_a_batch.append(op)
            elif op.after_pruning:
                schedule.after_pruning.append(op)
            elif not isinstance(op, Output):
                schedule.before_output.append(op)
        schedule.once_a_batch.extend(states)
        return schedule


def _runs_a_kernel(value: Value) -> bool:
    """The others are known at load, or are only a way of reading another value."""
    if isinstance(value, Add) and value.fused:
        return False
    return value.rows > Rows.TOKEN and not isinstance(value, Input | Lookup | Slice | SideOutput)
