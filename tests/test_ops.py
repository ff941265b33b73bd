"""`torch.ops.pys2s.*` and the drop-in cells, against plain PyTorch and autograd."""

import math
import mmap
import subprocess
import sys

import pytest
import torch

from pys2s import _native, ops


def random(target, *shape):
    return torch.randn(shape).to(target.tensors).requires_grad_()


def assert_same_with_gradients(ours, theirs, inputs, their_inputs=None):
    ours, theirs = (each if isinstance(each, tuple) else (each,) for each in (ours, theirs))
    torch.testing.assert_close(ours, theirs, atol=2e-5, rtol=1e-4)
    upstream = [torch.randn_like(each) for each in theirs]
    torch.testing.assert_close(
        torch.autograd.grad(ours, inputs, upstream),
        torch.autograd.grad(theirs, their_inputs or inputs, upstream),
        atol=2e-4,
        rtol=1e-4,
    )


def plain_attention(query, keys, values, mask, energy):
    scores = (
        query @ keys.mT if energy is None else (query[:, :, None] + keys[:, None]).tanh() @ energy
    )
    weights = scores.masked_fill(~mask[:, None], -math.inf).softmax(2)
    return weights @ values, weights


@pytest.mark.parametrize("name", ["GRUCell", "LSTMCell"])
@pytest.mark.parametrize(
    ("rows", "width", "size", "bias"),
    [(1, 1, 1, True), (13, 20, 33, False), (6, 64, 48, True), (50, 9, 40, True)],
)
def test_a_cell_loads_pytorchs_weights_and_matches_it(target, name, rows, width, size, bias):
    theirs, ours = (
        getattr(each, name)(width, size, bias).to(target.tensors) for each in (torch.nn, ops)
    )
    ours.load_state_dict(theirs.state_dict())
    x, h, c = random(target, width, rows), random(target, rows, size), random(target, rows, size)
    state, inputs = ((h, c), [x, h, c]) if name == "LSTMCell" else (h, [x, h])
    outputs = [cell(x.T, cell(x.T, state)) for cell in (ours, theirs)]
    assert_same_with_gradients(
        *outputs, [*inputs, *ours.parameters()], [*inputs, *theirs.parameters()]
    )
    torch.testing.assert_close(ours(x.T), theirs(x.T))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
@pytest.mark.parametrize("shape", [(5,), (3, 5), (0, 5)])
def test_a_cell_takes_whatever_pytorchs_takes(dtype, shape):
    theirs, ours = torch.nn.GRUCell(5, 7, dtype=dtype), ops.GRUCell(5, 7, dtype=dtype)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(shape, dtype=dtype)
    torch.testing.assert_close(ours(x), theirs(x), atol=0.02, rtol=0)
    ours(x).sum().backward()
    assert ours.weight_hh.grad.dtype == dtype


@pytest.mark.parametrize("additive", [False, True])
@pytest.mark.parametrize(("queries", "time", "width"), [(1, 1, 1), (7, 19, 33), (2, 40, 32)])
def test_attention(target, additive, queries, time, width):
    inputs = [
        random(target, 3, queries, width),
        random(target, 3, time, width),
        random(target, 3, time, 24),
    ]
    mask = (
        (torch.rand(3, time) < 0.6).index_fill(1, torch.tensor(time // 2), True).to(target.tensors)
    )
    energy = random(target, width) if additive else None
    results = [function(*inputs, mask, energy) for function in (ops.attention, plain_attention)]
    assert_same_with_gradients(*results, inputs + [energy] * additive)


def test_attention_with_nothing_to_attend_to_gives_zeros(target):
    query, keys = random(target, 2, 4), random(target, 2, 3, 4)
    mask = torch.tensor([[False] * 3, [True] * 3], device=target.tensors)
    context, weights = ops.attention(query, keys, keys, mask)
    context.sum().backward()
    assert not context[0].any() and not weights[0].any() and not keys.grad[0].any()
    torch.testing.assert_close(context[1:], ops.attention(query[1:], keys[1:], keys[1:])[0])


@pytest.mark.parametrize(
    ("beams", "vocabulary", "k"), [(1, 1, 1), (5, 7, 10), (3, 50_257, 6), (20, 300, 100)]
)
def test_beam_topk(target, beams, vocabulary, k):
    logits, totals = random(target, 2, beams, vocabulary), random(target, 2, beams)
    found, parents, tokens = ops.beam_topk(logits, totals, k)
    expected, places = (logits.log_softmax(2) + totals[:, :, None]).flatten(1).topk(k)
    torch.testing.assert_close(found, expected)
    assert torch.equal(parents * vocabulary + tokens, places)


def test_beam_topk_with_too_few_candidates_or_nan(target):
    logits = torch.tensor(
        [[[1.0, -math.inf], [3, 4]], [[0, math.nan], [0, 0]]], device=target.tensors
    )
    totals = torch.tensor([[0.5, -math.inf], [0, 0]], device=target.tensors)
    found, _, _ = ops.beam_topk(logits, totals, 2, normalize=False)
    assert found[0].tolist() == [1.5, -math.inf] and found[1].isnan().all()


def examples(target):
    def make(*shapes):
        return [random(target, *shape) for shape in shapes]

    mask = torch.tensor([[True, True, False]] * 2, device=target.tensors)
    return {
        "gru_step": make((2, 3), (2, 4), (12, 3), (12, 4), (12,), (12,)),
        "lstm_step": make((2, 3), (2, 4), (2, 4), (16, 3), (16, 4)),
        "attention": [*make((2, 5, 4), (2, 3, 4), (2, 3, 6)), mask, *make((4,))],
        "beam_topk": [*make((2, 3, 9), (2, 3)), 4],
    }


@pytest.mark.parametrize("name", ["gru_step", "lstm_step", "attention", "beam_topk"])
def test_opcheck(native, name):
    results = torch.library.opcheck(getattr(torch.ops.pys2s, name).default, examples(native)[name])
    assert set(results.values()) == {"SUCCESS"}


def test_one_graph_compiles_with_them_all(native):
    arguments, cell = examples(native), ops.GRUCell(3, 4).to(native.tensors)

    def everything():
        results = [getattr(torch.ops.pys2s, name)(*each) for name, each in arguments.items()]
        return (
            cell(arguments["gru_step"][0]),
            results[0],
            *results[1],
            *results[2],
            results[3][0] + results[0].sum(),
        )

    inputs = [
        *cell.parameters(),
        *arguments["gru_step"],
        *arguments["lstm_step"],
        *arguments["attention"][:3],
    ]
    assert_same_with_gradients(torch.compile(everything, fullgraph=True)(), everything(), inputs)


@pytest.mark.parametrize(
    ("name", "place", "change"),
    [
        ("gru_step", 1, lambda h: h[:1]),
        ("gru_step", 2, lambda w: w[:, :2]),
        ("gru_step", 4, lambda b: b[:5]),
        ("gru_step", 0, torch.Tensor.double),
        ("lstm_step", 2, lambda c: c[:1]),
        ("attention", 2, lambda values: values[:, :2]),
        ("attention", 3, torch.Tensor.float),
        ("beam_topk", 1, lambda totals: totals[:1]),
        ("beam_topk", 2, lambda k: 513),
    ],
)
def test_a_wrong_argument_raises(native, name, place, change):
    arguments = examples(native)[name]
    arguments[place] = change(arguments[place])
    with pytest.raises(ValueError):
        getattr(ops, name)(*arguments)


def test_more_logits_than_32_bits_can_index(cpu, tmp_path):
    """In a sparse file, only the pages that are touched take room."""
    span = 1 << 30
    with (tmp_path / "sparse").open("w+b") as file:
        file.truncate(4 * (3 * span + 9))
        memory = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
    logits, best = memory.as_strided((4, 9), (span, 1)), torch.zeros(16, dtype=torch.int32)
    logits.copy_(torch.eye(9)[[1, 8, 3, 5]])
    op = _native.top_k(logits, None, None, 9, True, torch.zeros(4), 4, 1, 1, best)
    _native.Runner(cpu.name).run([op])
    assert best[::4].tolist() == [1, 8, 3, 5]


def test_torchs_threads_are_shared_but_not_after_a_fork():
    script = """if True:
        import os, signal, torch

        def rank(threads):
            from pys2s import ops

            torch.set_num_threads(threads)
            return [each.tolist() for each in ops.beam_topk(logits, logits[:, :, 0], 3)]

        torch.set_num_threads(2)
        logits = torch.randn(4, 4, 50_000).tanh()
        if not os.fork():
            signal.alarm(60)
            os._exit(rank(2) != rank(1))
        assert os.wait()[1] == 0 and rank(2) == rank(1)
    """
    subprocess.run([sys.executable, "-c", script], check=True)
