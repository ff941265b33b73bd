"""The CUDA kernels that only Transformers use, against plain PyTorch."""

import pytest
import torch
from torch.nn import functional

from pys2s import _native
from pys2s.devices.backend import Count
from tests.rig import Rig, batch_attention
from tests.test_kernels import TOLERANCES, assert_close

ACTIVATIONS = {
    "gelu": functional.gelu,
    "gelu_tanh": lambda x: functional.gelu(x, approximate="tanh"),
    "silu": functional.silu,
}


@pytest.fixture(params=TOLERANCES)
def rig(request, cuda):
    return Rig(cuda, request.param)


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("width", [29, 64])
def test_gated_activations(rig, name, width):
    values = torch.cat([torch.linspace(-9, 9, width - 4), torch.tensor([-9e3, -90, 90, 9e3])])
    x, count = rig.backend.constant(values[None].numpy()), rig.count(1)
    (gate, gates), out = rig.random(1, width), rig.poisoned(1, width)
    rig.run([rig.backend.kernel(count, _native.add(count.value, out, [x], name, gate))], rows=1)
    assert_close(rig, out, ACTIVATIONS[name](rig.fetch(x)) * gates)


@pytest.mark.parametrize("centres", [True, False])
@pytest.mark.parametrize("width", [37, 512, 301, 2056])
def test_norm_of_a_float32_sum(rig, centres, width):
    (x, xs), (y, ys) = (rig.random(4, width, float32=True) for _ in range(2))
    (gain, gains), (bias, biases) = (rig.random(width, float32=True) for _ in range(2))
    x *= 1e6  # past float16's range
    out, count = rig.poisoned(4, width), rig.count(3)
    total, unrounded = (rig.poisoned(4, width, float32=True) for _ in range(2))
    norm = _native.normalize(
        count.value, out, gain, 1, [x, y], bias, 1e11, centres, total, unrounded
    )
    rig.run([rig.backend.kernel(count, norm)], rows=4)

    sums = (xs * 1e6 + ys)[:3]
    function = functional.layer_norm if centres else functional.rms_norm
    expected = function(sums, (width,), gains, eps=1e11) + biases
    assert_close(rig, out[:3], expected)
    torch.testing.assert_close(rig.fetch(unrounded[:3]), expected)
    assert rig.fetch(total[:3]).equal(sums)
    assert all(rig.fetch(buffer[3]).isnan().all() for buffer in (out, total, unrounded))


@pytest.mark.parametrize("width", [13, 32])
def test_source_embeddings(rig, width):
    lengths, ids = [2, 5, 1], [3, 0, 1, 4, 4, 2, 0, 1]
    batch, out = rig.batch(lengths, 1, 9), rig.poisoned(len(ids), width)
    (table, rows), (positions, places) = rig.random(5, width), rig.random(5, width)
    embed = _native.embed(batch, 0, True, out, (table, rig.integers(ids)), positions, 1.5, 4)
    steps = [rig.start(batch), rig.backend.kernel(Count("rows", None), embed)]
    rig.run(steps, rows=len(ids), sentences=3, length=6)
    placed = places[torch.cat([torch.arange(n) for n in lengths])]
    assert_close(rig, out, 1.5 * rows[ids] + placed * (torch.tensor(ids) != 4)[:, None])


def plain_attention(heads, query, keys, values, bias=0):
    """Returns the result for [rows, width] inputs, and the mean of the heads' weights."""
    query, keys, values = (
        x.unflatten(1, (heads, -1)).transpose(0, 1) for x in (query, keys, values)
    )
    weights = (query @ keys.mT * query.size(2) ** -0.5 + bias).softmax(2)
    return (weights @ values).transpose(0, 1).flatten(1), weights.mean(0)


SHAPES = [(1, 5), (3, 24), (2, 64), (2, 130), (1, 256)]


# A launch for longer sources has enough warps for the kernel whose warps take several rows.
@pytest.mark.parametrize("launched_length", [21, 1024])
@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_encoder_attention(rig, heads, size, launched_length):
    lengths = [1, 2, 7, 21]
    tokens, width, reach = sum(lengths), heads * size, max(lengths) + _native.BIAS_PADDING
    batch, out = rig.batch(lengths, 1, 9), rig.poisoned(tokens, width)
    (merged, parts), (shift, shifts) = rig.random(tokens, 3 * width), rig.random(width)
    bias, biases = rig.random(heads, 2 * reach + 1)
    query, keys, values = merged.chunk(3, 1)
    attention = _native.buffered_multi_head(
        batch, 0, "encoder", heads, size, out, [query, shift], [keys], [values], size**-0.5, bias
    )
    steps = [rig.start(batch), rig.backend.kernel(Count("rows", None), attention)]
    rig.run(steps, rows=tokens, sentences=len(lengths), length=launched_length)

    for found, rows in zip(out.split(lengths), parts.split(lengths), strict=True):
        places, (query, keys, values) = torch.arange(len(rows)), rows.chunk(3, 1)
        by_distance = biases[:, reach + places - places[:, None]]
        assert_close(
            rig, found, plain_attention(heads, query + shifts, keys, values, by_distance)[0]
        )


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_cross_attention_and_its_mean_weights(rig, heads, size):
    lengths, beam, width = [1, 19, 6], 3, heads * size
    batch, rows = rig.batch_after_one_step(lengths, beam)
    count, room = len(rows["sentence"]), batch_attention(lengths, beam)
    out, weights = rig.poisoned(count, width), rig.poisoned(room, float32=True)
    query, queries = rig.random(count, width)
    (keys, all_keys), (values, all_values) = (rig.random(sum(lengths), width) for _ in range(2))
    attention = _native.buffered_multi_head(
        batch, 1, "cross", heads, size, out, [query], [keys], [values], size**-0.5, None, weights
    )
    rig.run([rig.backend.kernel(Count("rows", None), attention)], count, len(lengths))

    by_sentence = rig.fetch(weights).split([batch_attention([n], beam) for n in lengths])
    for s, source in enumerate(
        zip(all_keys.split(lengths), all_values.split(lengths), strict=True)
    ):
        own = rows["sentence"] == s
        expected, mean_weights = plain_attention(heads, queries[own], *source)
        assert_close(rig, rig.fetch(out)[own], expected)
        torch.testing.assert_close(by_sentence[s].view(3, beam, -1)[1], mean_weights)


@pytest.mark.parametrize(("heads", "size"), SHAPES)
def test_decoder_attention_reads_each_rows_ancestors(rig, heads, size):
    lengths, beam, width = [2, 1], 3, heads * size
    rows, reach = beam * len(lengths), 3 + _native.BIAS_PADDING
    batch, (bias, biases) = rig.batch(lengths, beam, 20), rig.random(heads, 2 * reach + 1)
    cache, out = rig.backend.cache(heads, size, 3 * rows, 3 * rows), rig.poisoned(rows, width)
    rig.run([rig.start(batch)], len(lengths), len(lengths))
    past = torch.zeros(len(lengths), 0, 3 * width)
    for step in range(3):
        parity = step % 2
        (merged, parts), parents = rig.random(rows, 3 * width), rig.rows(parity)["parent"]
        query, keys, values = ([part] for part in merged.chunk(3, 1))
        arguments = {"out": out, "query": query, "keys": keys, "values": values, "bias": bias}
        attention = rig.backend.multi_head(
            rig.count(rows), batch, parity, cache, kind="decoder", scale=size**-0.5, **arguments
        )
        rig.run([attention, *rig.random_output(batch, rows)[parity]], rows, len(lengths))

        past = torch.cat([past[parents], parts[: len(parents), None]], 1)
        for found, tokens in zip(out, past, strict=False):
            query, keys, values = tokens.chunk(3, 1)
            by_distance = biases[:, None, reach - step : reach + 1]
            assert_close(
                rig, found, plain_attention(heads, query[-1:], keys, values, by_distance)[0][0]
            )
