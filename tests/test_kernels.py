"""Each kernel alone, on every back end and storage type, against plain PyTorch."""

import numpy as np
import pytest
import torch

from pys2s import _native
from pys2s.devices.backend import Count, Head
from tests.rig import Rig

TOLERANCES = {"float32": 2e-5, "float16": 4e-3, "bfloat16": 3e-2}


@pytest.fixture(params=TOLERANCES)
def rig(request, target):
    return Rig(target, request.param)


def assert_close(rig, buffer, expected, scale=1):
    tolerance = TOLERANCES[rig.compute_type] * scale
    torch.testing.assert_close(rig.fetch(buffer), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize("size", [1, 33, 64, 1000])
def test_cell_with_gather_by_parent(rig, kind, size):
    rows, bound, units = 5, 7, size * (3 if kind == "gru" else 4)
    parent = [2, 2, 0, 5, 1, 0, 0]
    (x, xs), (product, products), (bias, biases) = (
        rig.random(*s) for s in [(bound, units), (6, units), (units,)]
    )
    old, olds = rig.random(6, size, float32=kind == "lstm")
    h, c = rig.poisoned(bound, size), rig.poisoned(bound, size, float32=True)
    count, index = rig.count(rows), rig.integers(parent)
    op = _native.cell(count.value, kind, h, c, [x], [(product, index), bias], (old, index))
    rig.run([rig.backend.kernel(count, op)], rows=bound)

    gates = (
        xs[:rows].chunk(units // size, 1),
        (products[parent[:rows]] + biases).chunk(units // size, 1),
    )
    old = olds[parent[:rows]]
    if kind == "gru":
        (xr, xz, xn), (hr, hz, hn) = gates
        expected = torch.lerp((xn + (xr + hr).sigmoid() * hn).tanh(), old, (xz + hz).sigmoid())
    else:
        i, f, g, o = (a + b for a, b in zip(*gates, strict=True))
        new_c = f.sigmoid() * old + i.sigmoid() * g.tanh()
        expected = o.sigmoid() * new_c.tanh()
        torch.testing.assert_close(rig.fetch(c)[:rows], new_c, atol=2e-5, rtol=2e-5)
    assert_close(rig, h[:rows], expected)
    assert rig.fetch(h)[rows:].isnan().all(), "rows past the count were written"


@pytest.mark.parametrize("activation", ["none", "tanh", "maxout"])
@pytest.mark.parametrize("size", [1, 24, 37])
def test_combine(rig, activation, size):
    width = size * (2 if activation == "maxout" else 1)
    (a, first), (b, second) = rig.random(3, width), rig.random(width)
    out, count = rig.poisoned(3, size), rig.count(3)
    rig.run([rig.backend.kernel(count, _native.add(count.value, out, [a, b], activation))], rows=3)
    total = first + second
    assert_close(
        rig, out, total.tanh() if activation == "tanh" else total.view(3, size, -1).amax(2)
    )


def test_tanh_saturates(rig):
    values = np.array([[-6e4, -200, -45, -1e-4, 0, 30, 90, 6e4]], np.float32)
    out, count = rig.poisoned(1, 8), rig.count(1)
    rig.run(
        [
            rig.backend.kernel(
                count, _native.add(count.value, out, [rig.backend.constant(values)], "tanh")
            )
        ],
        rows=1,
    )
    assert_close(rig, out, torch.tensor(values).tanh())


def test_more_rows_than_a_grid_dimension_holds(target):
    rig, rows = Rig(target, "float32"), 70_000
    (x, values), out, count = rig.random(rows, 4), rig.poisoned(rows, 4), rig.count(rows)
    rig.run([rig.backend.kernel(count, _native.add(count.value, out, [x], "tanh"))], rows=rows)
    assert_close(rig, out, values.tanh())


@pytest.mark.parametrize("score", ["uniform", "dot", "additive"])
@pytest.mark.parametrize(
    ("size", "lengths", "beam"),
    [(1, [1], 1), (33, [3, 1, 40], 5), (264, [9, 17], 3), (16, [2, 5] * 12, 11)],
)
def test_attention(rig, score, size, lengths, beam):
    batch, rows = rig.batch_after_one_step(lengths, beam)
    capacity = len(lengths) * beam
    (query, queries), (addend, addends) = rig.random(capacity, size), rig.random(capacity, size + 8)
    (keys, all_keys), (values, all_values) = (
        rig.random(sum(lengths), size),
        rig.random(sum(lengths), size + 8),
    )
    energy, energies = rig.random(size, float32=True)
    out = rig.poisoned(capacity, size + 8)
    op = _native.attend(batch, 1, score, out, values, [query], keys, energy, [addend], "tanh")
    rig.run([rig.backend.kernel(Count("rows", None), op)], rows=capacity, sentences=len(lengths))

    expected = []
    for row, sentence in enumerate(rows["sentence"]):
        key = all_keys.split(lengths)[sentence]
        scores = {
            "uniform": 0 * key[:, 0],
            "dot": key @ queries[row],
            "additive": (key + queries[row]).tanh() @ energies,
        }
        expected.append(
            (scores[score].softmax(0) @ all_values.split(lengths)[sentence] + addends[row]).tanh()
        )
    assert_close(rig, out, torch.stack(expected), scale=2)


@pytest.mark.parametrize("offset", [30, 500])
def test_additive_attention_when_large_queries_and_keys_cancel(target, offset):
    rig = Rig(target, "float32")
    batch, _ = rig.batch_after_one_step([4], 2)
    queries, keys = (
        torch.randn(2, 8) + offset,
        torch.randn(4, 8) - offset * torch.tensor([1.0] * 6 + [-1.0] * 2),
    )
    (values, all_values), (energy, energies), out = (
        rig.random(4, 8),
        rig.random(8),
        rig.poisoned(2, 8),
    )
    query, key = (rig.backend.constant(part.numpy()) for part in (queries, keys))
    op = _native.attend(batch, 1, "additive", out, values, [query], key, energy)
    rig.run([rig.backend.kernel(Count("rows", None), op)], rows=2)
    assert_close(rig, out, ((queries[:, None] + keys).tanh() @ energies).softmax(1) @ all_values)


@pytest.mark.parametrize("vocabulary", [7, 128, 1000, 50_257])
@pytest.mark.parametrize("beam", [1, 5, 128])
def test_top_k_of_the_first_step(rig, vocabulary, beam):
    sentences = 2
    batch = rig.batch([1] * sentences, beam, vocabulary)
    (features, rounded), (stored, weight), bias = (
        rig.random(sentences * beam, 16),
        rig.embedding(vocabulary, 16),
        torch.randn(vocabulary),
    )
    stage, _ = rig.backend.output(
        batch,
        [rig.count(sentences)] * 2,
        [Head([features] * 2, rig.backend.pack_output(stored, bias.numpy(), False))],
    )
    rig.run([rig.start(batch), *stage], rows=sentences, sentences=sentences)

    rows = rig.rows(1)
    log_probs = (rounded[:sentences] @ weight.T + bias).log_softmax(1)
    log_probs[:, 0] = -torch.inf
    for sentence, (totals, tokens) in enumerate(
        zip(*log_probs.topk(min(beam, vocabulary - 1)), strict=True)
    ):
        mine = rows["sentence"] == sentence
        assert rows["token"][mine].tolist() == tokens.tolist()
        assert rows["parent"][mine].tolist() == [sentence] * len(tokens)
        torch.testing.assert_close(
            rows["total"][mine].view(torch.float32), totals, atol=1e-4, rtol=0
        )


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 1, 1), (5, 256, 200), (8, 33, 65), (13, 1000, 7), (200, 24, 130)],
)
def test_linear(rig, rows, inputs, outputs):
    (x, values), (_, weight) = rig.random(rows, inputs), rig.random(outputs, inputs)
    out = rig.poisoned(rows, outputs)
    rig.run(
        [rig.backend.linear(rig.count(rows), out, x, rig.backend.pack(weight.numpy()))], rows=rows
    )
    assert_close(rig, out, (values.double() @ weight.double().T).float(), scale=inputs**0.5)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(("size", "lengths"), [(5, [3, 1]), (16, [2, 4, 1] * 4)])
def test_encoder_layer(rig, kind, size, lengths):
    rnn = (torch.nn.GRU if kind == "gru" else torch.nn.LSTM)(
        4, size, bidirectional=True
    ).requires_grad_(False)
    x, count = torch.randn(sum(lengths), 4), len(lengths)

    def both(name):
        return [getattr(rnn, f"{name}_l0{end}").numpy() for end in ("", "_reverse")]

    gates = rig.backend.constant(x.numpy() @ np.concatenate(both("weight_ih")).T)
    input_bias, hidden_bias = (
        rig.backend.constant(np.concatenate(both(name))) for name in ("bias_ih", "bias_hh")
    )
    outputs, hidden = rig.poisoned(len(x), 2 * size), rig.poisoned(count, gates.shape[1])
    h, c = rig.poisoned(count, 2 * size), rig.poisoned(count, 2 * size, float32=True)
    batch = rig.batch(lengths, 1, 10)
    op = _native.recurrence(batch, kind, 2, outputs, h, c, gates, input_bias, hidden, hidden_bias)
    layer = rig.backend.encoder_layer(
        rig.count(count), op, h, hidden, rig.backend.pack_recurrent(both("weight_hh"))
    )
    rig.run([rig.start(batch), layer], rows=count, sentences=count, length=max(lengths))
    assert_close(rig, outputs, torch.cat([rnn(sentence)[0] for sentence in x.split(lengths)]))


def integer_product(cpu, x, weight, compute_type="int8"):
    rig = Rig(cpu, compute_type)
    out = rig.poisoned(len(x), len(weight))
    rig.run(
        [rig.backend.linear(rig.count(len(x)), out, x.numpy(), rig.backend.pack(weight.numpy()))],
        rows=len(x),
    )
    return rig.fetch(out)


@pytest.mark.parametrize("inputs", [1, 33, 1000])
def test_int8_does_not_saturate_at_the_extremes(cpu, inputs):
    x, weight = (127 * torch.randn(rows, inputs).sign() for rows in (7, 70))
    x[0], x[1], weight[0], weight[1] = 127, -127, 127, -127
    torch.testing.assert_close(integer_product(cpu, x, weight), x @ weight.T, atol=0, rtol=1e-6)


def test_int8_scales_are_per_row(cpu):
    x, weight = torch.randn(4, 100), torch.randn(50, 100)
    ordinary = integer_product(cpu, x, weight)
    torch.testing.assert_close(ordinary, x @ weight.T, atol=0.5, rtol=0)
    x[2] *= 1e12
    assert torch.equal(integer_product(cpu, x, weight)[[0, 1, 3]], ordinary[[0, 1, 3]])


def test_int8_does_not_overflow_where_signs_agree(cpu):
    weight = torch.rand(200, 48) ** torch.linspace(0.05, 8, 200)[:, None]
    weight[::2] *= -1
    x = torch.tensor([[1.0], [-1.0]]).expand(2, 48).contiguous()
    torch.testing.assert_close(integer_product(cpu, x, weight), x @ weight.T, atol=0.3, rtol=0)


@pytest.mark.parametrize("inputs", [1, 33, 64, 200, 1000])
@pytest.mark.parametrize("rows", [1, 2, 7, 100])
def test_default_products_keep_twelve_bits(cpu, rows, inputs):
    x, weight = torch.randn(rows, inputs), torch.randn(70, inputs) / inputs**0.5
    # Parallel factors give the largest sums, and a lone value is the largest factor.
    weight[0], weight[1], weight[2, 1:] = x[0] / inputs, -x[0] / inputs, 0
    error = integer_product(cpu, x, weight, "default") - x @ weight.T
    assert error.abs().max() < 1e-3 and error.square().mean().sqrt() < 2**-12


def test_default_takes_float32_for_a_row_with_an_outlier(cpu):
    x, weight = torch.randn(5, 100), torch.randn(50, 100) / 10
    weight[:, 0] = 0
    ordinary = integer_product(cpu, x, weight, "default")
    x[2, 0] = 1e5
    mixed = integer_product(cpu, x, weight, "default")
    torch.testing.assert_close(mixed[2], weight @ x[2], atol=1e-5, rtol=0)
    assert torch.equal(mixed[[0, 1, 3, 4]], ordinary[[0, 1, 3, 4]])
