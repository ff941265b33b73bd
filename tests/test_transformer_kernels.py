"""The CPU kernels that only Transformers use, against plain PyTorch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from pys2s import _native
from pys2s.decoding.search_input import BatchShape, Rules, make_batch
from tests.conftest import INSTRUCTION_SETS

pytestmark = pytest.mark.parametrize("isa", INSTRUCTION_SETS)


def count(rows):
    return np.array([rows], np.int32)


def multiply(isa, x, weight, format):
    # The column after the outputs shows a write past their end.
    out = torch.full((len(x), len(weight) + 1), 7.0)
    packed = _native.PackedWeights(isa, weight, format, of_transformer=True)
    _native.Runner(isa).run([_native.packed_matmul(count(len(x)), out[:, :-1], x, packed)])
    assert (out[:, -1] == 7).all()
    return out[:, :-1]


def relative_error(found, expected):
    return float((found - expected).norm() / expected.norm())


@pytest.mark.parametrize(("format", "limit"), [("float32", 1e-6), ("int16", 2e-4), ("int8", 0.025)])
@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"),
    [(1, 7, 50), (4, 64, 33), (17, 130, 95), (33, 200, 16), (201, 77, 129)],
)
def test_matmul_at_odd_sizes_gives_a_row_the_same_result_in_any_batch(
    isa, format, limit, rows, inputs, outputs
):
    x, weight = torch.randn(rows, inputs), torch.randn(outputs, inputs)
    found = multiply(isa, x, weight, format)
    assert relative_error(found, x.double() @ weight.double().T) < limit
    assert torch.equal(multiply(isa, x[-1:], weight, format), found[-1:])


def test_int8_loses_little_to_a_large_input_with_small_weights(isa):
    x, weight = torch.randn(20, 256), torch.randn(96, 256)
    usual = relative_error(multiply(isa, x, weight, "int8"), x @ weight.T)
    x[:, 5] *= 300
    weight[:, 5] /= 300
    assert relative_error(multiply(isa, x, weight, "int8"), x @ weight.T) < 1.2 * usual


def test_int8_loses_little_to_an_outlier_that_the_weights_do_not_show(isa):
    x, weight = torch.randn(20, 256), torch.randn(96, 256)
    x[:, 5] = 60
    plain = torch.zeros(20, 96)
    packed = _native.PackedWeights(isa, weight, "int8")
    _native.Runner(isa).run([_native.packed_matmul(count(20), plain, x, packed)])
    exact = x @ weight.T
    assert relative_error(multiply(isa, x, weight, "int8"), exact) < 0.5 * relative_error(
        plain, exact
    )


@pytest.mark.parametrize("format", ["int16", "int8"])
def test_nan_is_not_lost_in_rounding(isa, format):
    x = torch.randn(2, 70)
    x[1, 66] = torch.nan
    found = multiply(isa, x, torch.randn(9, 70), format)
    assert found[0].isfinite().all() and found[1].isnan().all()


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("gelu", functional.gelu),
        ("gelu_tanh", lambda x: functional.gelu(x, approximate="tanh")),
        ("silu", functional.silu),
    ],
)
def test_gated_activations(isa, name, function):
    x = torch.cat([torch.linspace(-12, 12, 997), torch.tensor([-1e6, -90, 0, 90, 1e6])])[None]
    gate, out = torch.rand_like(x) + 0.5, torch.zeros_like(x)
    _native.Runner(isa).run([_native.add(count(1), out, [x], name, gate)])
    torch.testing.assert_close(out.double(), function(x.double()) * gate, atol=5e-7, rtol=1e-6)


@pytest.mark.parametrize("centres", [True, False])
def test_norm_of_a_sum(isa, centres):
    x, y, gain, bias = torch.randn(3, 37) + 2, torch.randn(3, 37), torch.randn(37), torch.randn(37)
    out = torch.zeros(3, 37)
    norm = _native.normalize(
        count(3), out, gain, input=[x, y], bias=bias, epsilon=0.1, centres=centres
    )
    _native.Runner(isa).run([norm])
    function = functional.layer_norm if centres else functional.rms_norm
    torch.testing.assert_close(out, function(x + y, (37,), gain, eps=0.1) + bias)


@pytest.mark.parametrize(("int16", "limit"), [(False, 1e-6), (True, 2e-4)])
@pytest.mark.parametrize(("heads", "size"), [(1, 5), (3, 24), (17, 16), (2, 64), (2, 130)])
def test_encoder_attention(isa, int16, limit, heads, size):
    lengths = [1, 2, 3, 16, 39]
    tokens, width, reach = sum(lengths), heads * size, max(lengths) + _native.BIAS_PADDING
    batch, _ = make_batch(
        Rules((1,)),
        BatchShape(len(lengths), tokens, max(lengths), len(lengths), 0, 1),
        lambda ints, shared: torch.zeros(ints, dtype=torch.int32),
        first_token=0,
        source_vocabulary=0,
        target_vocabulary=2,
        distinct_parents=False,
    )
    batch.load(lengths, [1] * len(lengths))
    query, keys, values, out = torch.randn(4, tokens, width)
    bias = torch.randn(heads, 2 * reach + 1)
    stored = _native.KeyValues(heads, size, int16)
    attention = _native.multi_head(
        batch, 0, "encoder", stored, out, [query], [keys], [values], size**-0.5, bias
    )
    _native.Runner(isa).run([_native.start(batch), attention])

    for found, *parts in zip(
        *(each.split(lengths) for each in (out, query, keys, values)), strict=True
    ):
        places = torch.arange(len(found))
        by_head = [part.double().view(-1, heads, size).transpose(0, 1) for part in parts]
        mask = bias[:, reach + places - places[:, None]].double()
        expected = functional.scaled_dot_product_attention(*by_head, mask)
        assert relative_error(found, expected.transpose(0, 1).flatten(1)) < limit
