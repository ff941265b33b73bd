"""Decides which buffer holds each value of a graph. Values that are never alive together share."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from pys2s.graph import ops
from pys2s.graph.graph import Schedule
from pys2s.graph.ops import Rows, Value


@dataclass(eq=False)
class Slot:
    """Room for one value at a time. Its number of rows is known only when a batch is."""

    rows: Rows
    width: int
    float32: bool


class BufferLayout:
    """`slots_of` has the slot of each value that a kernel writes, at the even and the odd steps.

    The two differ only for a state that is still being read when its next value is written. A step
    then writes one and gathers from the other by parent, so reordering the beam copies nothing.
    """

    def __init__(self, schedule: Schedule) -> None:
        self.slots: list[Slot] = []
        self.slots_of: dict[Value, tuple[Slot, Slot]] = {}
        lifetimes = _Lifetimes(schedule)
        free_from: dict[Slot, float] = {}
        for value, written in lifetimes.written.items():
            if value in lifetimes.read_by_next_step:
                even = odd = self._new_slot(value)
                if lifetimes.read_by_next_step[value] >= written:
                    odd = self._new_slot(value)
            else:
                free = [slot for slot, time in free_from.items() if time <= written]
                # An element-wise kernel may write over an input that nothing reads after it.
                for x in _overwritable_inputs(value):
                    if free_from.get(slot := self.slots_of[x][0]) == written + 1:
                        free = [slot]
                even = odd = _best_fit(value, free) or self._new_slot(value)
                even.width = max(even.width, value.width)
                free_from[even] = lifetimes.last_read.get(value, written) + 1
            self.slots_of[value] = (even, odd)

    def bytes_per_row(self, rows: Rows, item_size: int) -> int:
        """Returns what one more sentence, source position or hypothesis adds to the buffers."""
        slots = [slot for slot in self.slots if slot.rows == rows]
        return sum(slot.width * (4 if slot.float32 else item_size) for slot in slots)

    def _new_slot(self, value: Value) -> Slot:
        self.slots.append(Slot(_rows_of_buffer(value), value.width, value.float32))
        return self.slots[-1]


class _Lifetimes:
    """When each buffered value is written and read, counted in ops from the start of the batch."""

    def __init__(self, schedule: Schedule) -> None:
        self.last_read: dict[Value, float] = {}
        # For the values that states are read from: when the next step last does that.
        self.read_by_next_step: dict[Value, int] = {}
        first_of_step = len(schedule.once_a_batch)
        times = list(enumerate(schedule.once_a_batch + schedule.every_step))
        reads = [
            (time, *read)
            for time, op in times
            for x in ([op.start] if isinstance(op, ops.State) else op.inputs)
            for read in _buffers_read(x)
        ]
        # The caller's inputs are there before the first op.
        self.written: dict[Value, int] = {
            value: -1 for _, value, _ in reads if isinstance(value, ops.Input)
        }
        for time, op in times:
            if not isinstance(op, ops.State | ops.Norm | ops.KeyValues | ops.Output):
                self.written.update(dict.fromkeys([op, *op.side_outputs], time))
        for time, value, is_from_step_before in reads:
            if is_from_step_before:
                self.read_by_next_step[value] = time
            elif self.written[value] < first_of_step <= time:
                self.last_read[value] = math.inf  # every step reads it again
            else:
                self.last_read[value] = time


def _buffers_read(value: Value, step_before: bool = False) -> Iterator[tuple[Value, bool]]:
    """Yields the buffered values that reading this one reads, and whether they are a step old."""
    if value.rows <= Rows.TOKEN or isinstance(value, ops.Lookup | ops.KeyValues):
        return
    if isinstance(value, ops.State):
        yield from _buffers_read(value.following, step_before=True)
    elif isinstance(value, ops.Slice | ops.Norm) or (isinstance(value, ops.Add) and value.fused):
        for x in value.inputs:
            yield from _buffers_read(x, step_before)
    else:
        yield value, step_before


def _overwritable_inputs(op: Value) -> list[Value]:
    """Returns the buffered inputs of which the op reads each element before it writes its own."""
    if not isinstance(op, ops.Add | ops.Activation | ops.LayerNorm):
        return []
    terms = [
        term
        for x in op.inputs
        for term in (x.inputs if isinstance(x, ops.Add) and x.fused else [x])
    ]
    if any(isinstance(term, ops.Slice) for term in terms):
        return []
    return [
        term
        for term in terms
        if isinstance(term, ops.Linear)
        and (term.rows, term.width, term.float32) == (op.rows, op.width, op.float32)
    ]


def _best_fit(value: Value, free: list[Slot]) -> Slot | None:
    """Returns the narrowest free slot that is wide enough, or else the widest."""
    kind = (_rows_of_buffer(value), value.float32)
    slots = [slot for slot in free if (slot.rows, slot.float32) == kind]
    if wide_enough := [slot for slot in slots if slot.width >= value.width]:
        return min(wide_enough, key=lambda slot: slot.width)
    return max(slots, key=lambda slot: slot.width, default=None)


def _rows_of_buffer(value: Value) -> Rows:
    # A mean is computed by the attention kernel, which asks for room for every hypothesis.
    return Rows.HYPOTHESIS if isinstance(value, ops.Mean) else value.rows
