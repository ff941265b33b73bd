"""Times a user's own decode function beside ours, and compares what they give."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Unpack

from pys2s.arguments import plain
from pys2s.errors import InputError
from pys2s.options import DecodingKeywords
from pys2s.results import Hypothesis, Translation
from pys2s.translator import Translator

_ROUNDS = 2


class Difference(NamedTuple):
    """Where a user's output and ours first differ."""

    sentence: int
    position: int  # of the first word, token or id that differs
    source: object
    theirs: object
    ours: object


@dataclass(frozen=True)
class Comparison:
    """The result of `compare`: both times, and how many outputs are identical."""

    count: int
    their_seconds: float
    our_seconds: float
    identical: float  # the share of outputs
    first_difference: Difference | None

    @property
    def speed_up(self) -> float:
        return self.their_seconds / self.our_seconds

    def __str__(self) -> str:
        lines = [
            f"yours:     {self.count / self.their_seconds:,.1f} a second",
            f"pys2s:     {self.count / self.our_seconds:,.1f} a second, {self.speed_up:.1f}× yours",
            f"identical: {self.identical:.2%} of {self.count:,}",
        ]
        if first := self.first_difference:
            lines += [
                f"the first difference is at sources[{first.sentence}], position {first.position}:",
                f"  source: {first.source!r}",
                f"  yours:  {first.theirs!r}",
                f"  pys2s:  {first.ours!r}",
            ]
        return "\n".join(lines)


def compare(
    decode: Callable[..., object],
    ours: Translator | Callable[..., object],
    sources: Sequence[object],
    batched: bool = False,
    eos_id: int | None = None,
    **options: Unpack[DecodingKeywords],
) -> Comparison:
    """Times a user's `decode` function and ours on the sources, and compares their outputs.

    `decode` takes one source, or all if `batched`, and gives text, tokens or ids.

    `ours` is a `Translator`, which gets `options`, or a function of all the sources. A last EOS is
    ignored on both sides.
    """
    if not len(sources):
        raise InputError("there are no sources to compare on")
    run_ours: Any
    if isinstance(ours, Translator):
        eos_id = ours.model.eos_id if eos_id is None else eos_id
        run_ours = ours.translate if isinstance(sources[0], str) else ours.translate_batch
    else:
        run_ours = ours
    runs: tuple[Callable[[], Any], ...] = (
        lambda: decode(sources) if batched else [decode(source) for source in sources],
        lambda: run_ours(sources, **options),
    )
    seconds = [float("inf")] * 2
    outputs: list[list[Any]] = [[], []]
    for _ in range(_ROUNDS):
        for side, run in enumerate(runs):
            began = time.perf_counter()
            outputs[side] = [plain(output) for output in run()]
            seconds[side] = min(seconds[side], time.perf_counter() - began)
    if not len(outputs[0]) == len(outputs[1]) == len(sources):
        raise InputError(
            f"{len(sources)} sources gave {len(outputs[0])} and {len(outputs[1])} outputs"
        )
    pairs = [_comparable(theirs, mine, eos_id) for theirs, mine in zip(*outputs, strict=True)]
    differing = [i for i, (theirs, mine) in enumerate(pairs) if theirs != mine]
    first = None
    if differing:
        index = differing[0]
        first = Difference(index, _first_position(*pairs[index]), sources[index], *pairs[index])
    return Comparison(len(pairs), seconds[0], seconds[1], 1 - len(differing) / len(pairs), first)


def _comparable(theirs: Any, ours: Any, eos_id: int | None) -> tuple[Any, Any]:
    """Returns both outputs in the form that theirs has: text, tokens or ids, without EOS."""
    if isinstance(theirs, str):
        return theirs, getattr(ours, "text", ours)
    theirs = [plain(item) for item in theirs]
    ours = ours.hypotheses if isinstance(ours, Translation) else ours
    eos: Any = eos_id
    if ours and isinstance(best := ours[0], Hypothesis):
        ours = best.tokens if theirs and isinstance(theirs[0], str) else best.ids
        if ours and not best.truncated:
            eos = ours[-1]
    return tuple(list(side[:-1] if side and side[-1] == eos else side) for side in (theirs, ours))  # type: ignore[return-value]


def _first_position(theirs: Any, ours: Any) -> int:
    """Returns the index of the first word, token or id that differs."""
    left, right = (side.split(" ") if isinstance(side, str) else side for side in (theirs, ours))
    pairs = enumerate(zip(left, right, strict=False))
    return next((i for i, (a, b) in pairs if a != b), min(len(left), len(right)))
