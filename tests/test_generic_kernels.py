"""The kernels of traced steps, against plain PyTorch, and the checksums of weights."""

import math
import random

import numpy as np
import pytest
import torch

from pys2s import _native
from pys2s.engine.checksums import checksum, device_checksum
from pys2s.graph import ops
from pys2s.graph.generic_ops import FUNCTIONS, Access, Expression
from tests.rig import Rig, batch_attention

ROWS = 3
REFERENCES = {
    "subtract": torch.sub,
    "less_equal": torch.le,
    "equal": torch.eq,
    "where": lambda a, b, c: torch.where(a != 0, b, c),
    "gelu": torch.nn.functional.gelu,
}
ARITY = dict.fromkeys(FUNCTIONS[1:9], 2) | {"where": 3} | dict.fromkeys(FUNCTIONS[10:], 1)


def evaluated(target, formula, tensors, reduction="none"):
    """Runs a formula on tensors whose first axis is the rows. Strides are kept."""
    rig, shape = Rig(target, "float32"), tuple(tensors[0].shape[1:])
    inputs = [ops.Input("", 1, ops.Rows.SENTENCE) for _ in tensors]
    op = Expression(inputs, [Access(0, x.stride()[1:]) for x in tensors], formula, shape, reduction)
    loops, count, out = op.loops(), rig.count(ROWS), rig.backend.zeros((ROWS, op.width))
    out_strides, *strides = zip(*(loop.strides for loop in loops), strict=True)
    whole = [
        rig.backend.constant(x.as_strided((ROWS, x.stride(0)), (x.stride(0), 1)).numpy())
        for x in tensors
    ]
    reduced = [i for i, loop in enumerate(loops) if loop.is_reduced]
    native = _native.expression(
        count.value,
        [loop.size for loop in loops],
        (out, 0, out_strides),
        [(x, 0, each) for x, each in zip(whole, strides, strict=True)],
        op.instructions(),
        reduction if reduced else "none",
        *reduced,
    )
    rig.run([rig.backend.kernel(count, native)], rows=ROWS)
    return rig.fetch(out)


@pytest.mark.parametrize("name", ARITY)
def test_each_function_on_usual_and_extreme_values(target, name):
    extremes = torch.tensor([0, 1, -1, 1e-30, 80, -80, 1e4, -1e4, math.nan])
    if name != "gelu":
        extremes = torch.cat([extremes, torch.tensor([math.inf, -math.inf])])
    values = [
        torch.cat([3 * torch.randn(ROWS, 30), extremes.roll(i).expand(ROWS, -1)], 1)
        for i in range(ARITY[name])
    ]
    found = evaluated(target, (name, *(("operand", i) for i in range(len(values)))), values)
    expected = (REFERENCES.get(name) or getattr(torch, name))(*values).float()
    torch.testing.assert_close(found, expected, rtol=2e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("seed", range(24))
def test_random_shapes_strides_and_reductions(target, seed):
    rng = random.Random(seed)
    shape = [rng.choice((1, 2, 3)), rng.choice((1, 5, 16)), rng.choice((1, 7, 32, 70))]
    if seed % 8 == 0:
        shape = [1, 2, 1100]
    rng.shuffle(shape)

    def operand():
        order = rng.sample(range(3), 3)
        sizes = [shape[axis] if rng.random() < 0.8 else 1 for axis in order]
        return (
            torch.randn(ROWS, *sizes)
            .permute(0, *(1 + order.index(axis) for axis in range(3)))
            .expand(ROWS, *shape)
        )

    x, y, z = tensors = [operand() for _ in range(3)]
    a, b, c = (("operand", i) for i in range(3))
    formula, expected = rng.choice(
        [
            (("multiply", ("tanh", ("add", a, b)), c), (x + y).tanh() * z),
            (("where", ("less", a, ("constant", 0.0)), b, c), torch.where(x < 0, y, z)),
            (("multiply", a, b), x * y),
        ]
    )
    reduction = ("none", "sum", "max")[seed % 3]
    expected = {"none": expected, "sum": expected.sum(-1), "max": expected.amax(-1)}[reduction]
    torch.testing.assert_close(
        evaluated(target, formula, tensors, reduction), expected.flatten(1), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("block", [1, 5, 130])
@pytest.mark.parametrize("kind", ["take", "put", "add"])
def test_indexing(target, kind, block):
    rig, groups, entries, picks = Rig(target, "float32"), 2, 7, 4
    table, updates = (
        torch.randn(ROWS, groups, entries, block),
        torch.randn(ROWS, groups, picks, block),
    )
    indices = torch.rand(ROWS, groups, entries).argsort()[..., :picks] // (
        2 if kind == "add" else 1
    )
    spread = indices[..., None].expand_as(updates)
    expected = {
        "take": table.gather(2, spread),
        "put": table.scatter(2, spread, updates),
        "add": table.scatter_add(2, spread, updates),
    }[kind].flatten(1)
    indices[0] -= entries
    indices[-1, 0, 0] = entries
    buffers = [
        rig.backend.constant(x.flatten(1).float().numpy()) for x in (table, indices, updates)
    ]
    count, out = rig.count(ROWS), rig.backend.zeros(tuple(expected.shape))
    rig.run(
        [
            rig.backend.kernel(
                count, _native.indexing(count.value, kind, groups, block, out, *buffers)
            )
        ],
        rows=ROWS,
    )
    torch.testing.assert_close(rig.fetch(out)[:-1], expected[:-1])
    assert rig.fetch(out)[-1, 0].isnan()


def test_an_operand_cannot_be_read_past_its_row():
    x, count = np.zeros((1, 6), np.float32), np.ones(1, np.int32)
    with pytest.raises(ValueError, match="past its row"):
        _native.expression(count, [1, 1, 1, 6], (x, 0, [0, 0, 0, 1]), [(x, 1, [0, 0, 0, 1])], [])


@pytest.mark.parametrize(
    "of", [lambda x: checksum(x.numpy()), lambda x: device_checksum([x[:5], x[5:]])]
)
def test_checksums_see_single_bits_signs_and_swaps(of):
    x = torch.randn(4099)
    changed = [x, -x, x.roll(1), x.roll(1024), torch.cat([-x[:2048], x[2048:]])]
    for place in (0, 1000, 4098):
        for bit in (0, 13, 30):
            changed.append(x.clone())
            changed[-1].view(torch.int32)[place] ^= 1 << bit
    assert len(set(map(of, changed))) == len(changed) and of(x.clone()) == of(x)


def test_keeping_attention(target):
    rig, lengths, beam = Rig(target, "float32"), [2, 40, 5], 3
    batch, rows = rig.batch_after_one_step(lengths, beam)
    count = len(rows["sentence"])
    (attention, given), kept = rig.random(count, 40), rig.poisoned(batch_attention(lengths, beam))
    keep = _native.keep_attention(batch, 1, attention, kept)
    rig.run([rig.backend.kernel(rig.count(count), keep)], count, len(lengths))

    by_sentence = rig.fetch(kept).split([batch_attention([n], beam) for n in lengths])
    for s, length in enumerate(lengths):
        second_step = by_sentence[s].view(3, beam, length)[1]
        assert torch.equal(second_step, given[rows["sentence"] == s, :length])
