"""`pys2s.ops` beside plain PyTorch. A run is 20 calls, 256 wide."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from benchmarks.survey.inputs import Inputs
from benchmarks.survey.race import Race
from pys2s import ops

SIZE, TIME, CALLS = 256, 30, 20


def plain_attention(
    query: Tensor, keys: Tensor, values: Tensor, mask: Tensor, energy: Tensor | None
) -> tuple[Tensor, Tensor]:
    scores = (
        query @ keys.mT if energy is None else (query[:, :, None] + keys[:, None]).tanh() @ energy
    )
    weights = scores.masked_fill(~mask[:, None], -torch.inf).softmax(2)
    return weights @ values, weights


def plain_topk(logits: Tensor, totals: Tensor, k: int) -> tuple[Tensor, ...]:
    best, places = logits.log_softmax(2).add_(totals[:, :, None]).flatten(1).topk(k)
    return best, places // logits.size(2), places % logits.size(2)


def cases() -> Iterator[tuple[str, Any, Any, list[Any]]]:
    """Yields each case's name, PyTorch's function, ours, and their arguments."""

    def random(*shape: int) -> Tensor:
        return torch.randn(shape, requires_grad=True)

    for rows in (5, 160):
        x, h = random(rows, SIZE), random(rows, SIZE)
        yield (
            f"`GRUCell`, {rows} rows",
            torch.nn.GRUCell(SIZE, SIZE),
            ops.GRUCell(SIZE, SIZE),
            [x, h],
        )
        yield (
            f"`LSTMCell`, {rows} rows",
            torch.nn.LSTMCell(SIZE, SIZE),
            ops.LSTMCell(SIZE, SIZE),
            [x, (h, h)],
        )
    memory = [
        random(32, 5, SIZE),
        random(32, TIME, SIZE),
        random(32, TIME, SIZE),
        torch.ones(32, TIME, dtype=torch.bool),
    ]
    for name, energy in (("dot", None), ("additive", random(SIZE))):
        yield (
            f"{name} `attention`, 32 × 5 × {TIME}",
            plain_attention,
            ops.attention,
            [*memory, energy],
        )
    yield (
        "`beam_topk`, 32 × 5 × 8,000",
        plain_topk,
        ops.beam_topk,
        [torch.randn(32, 5, 8000), torch.randn(32, 5), 10],
    )


def repeat(function: Callable[..., Any], arguments: list[Any], backward: bool) -> None:
    with torch.set_grad_enabled(backward):
        for _ in range(CALLS):
            result = function(*arguments)
            if backward:
                (result[0] if isinstance(result, tuple) else result).sum().backward()


def races(inputs: Inputs) -> Iterator[Race]:
    for case, theirs, ours, arguments in cases():
        for backward in (False, True) if arguments[0].requires_grad else (False,):
            name = f"{case}, with backward" if backward else case
            calls = functools.partial(repeat, arguments=arguments, backward=backward)
            yield Race(
                "`ops`",
                {"PyTorch": functools.partial(calls, theirs)},
                {name: functools.partial(calls, ours)},
                rounds=4,
            )
