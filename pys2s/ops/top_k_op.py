"""`beam_topk`: log-softmax, the beams' totals and top-k, in one pass over the logits."""

import torch
from torch import Tensor

from pys2s import _native
from pys2s.devices import tensor_runners
from pys2s.ops.library import define_composite, define_kernel, floats, require


def _check(logits: Tensor, totals: Tensor) -> None:
    require(
        logits.ndim == 3 and logits.shape[:2] == totals.shape,
        "logits must be [batch, beams, vocabulary], and totals [batch, beams]",
    )


def _shapes(logits: Tensor, totals: Tensor, k: int, normalize: bool) -> tuple[Tensor, ...]:
    _check(logits, totals)
    dtypes = (torch.float32, torch.int64, torch.int64)
    return tuple(logits.new_empty((logits.shape[0], k), dtype=dtype) for dtype in dtypes)


def _rank(logits: Tensor, totals: Tensor, k: int, normalize: bool) -> tuple[Tensor, ...]:
    """Returns the totals, parent beams and tokens of each sentence's k best extensions."""
    _check(logits, totals)
    batch, beams, vocabulary = logits.shape
    runner = tensor_runners.runner_for(logits.device)
    best = logits.new_empty((batch, k, _native.INT_LAYOUT["Extension"]), dtype=torch.int32)
    if batch:
        rows = floats(logits).flatten(0, 1)
        bias = tiles = None
        if runner.tiled:
            padded, bias, tiles = tensor_runners.TiledLogits.make(
                rows.new_zeros, batch * beams, vocabulary
            )
            padded[:, :vocabulary] = rows
            rows = padded
        op = _native.top_k(
            rows,
            bias,
            tiles,
            vocabulary,
            normalize,
            floats(totals).view(-1),
            batch,
            beams,
            k,
            best.view(-1),
        )
        runner.run_parallel([op], batch * beams, batch)
    tokens, parents, best_totals = (
        best[..., _native.INT_LAYOUT[f"Extension.{name}"]] for name in ("token", "beam", "total")
    )
    return (
        best_totals.clone(memory_format=torch.contiguous_format).view(torch.float32),
        parents.long(),
        tokens.long(),
    )


_RANK = define_kernel(
    "rank(Tensor logits, Tensor totals, int k, bool normalize) -> (Tensor, Tensor, Tensor)",
    _rank,
    _shapes,
)


def _beam_topk(
    logits: Tensor, totals: Tensor, k: int, normalize: bool = True
) -> tuple[Tensor, ...]:
    return _RANK(logits.detach(), totals.detach(), k, normalize)


define_composite(
    "beam_topk(Tensor logits, Tensor totals, int k, bool normalize=True) "
    "-> (Tensor, Tensor, Tensor)",
    _beam_topk,
)
