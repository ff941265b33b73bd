"""Runs every compiled form of every CUDA kernel, on small inputs, for compute-sanitizer.

Nothing here captures a graph or calls cuBLAS in half precision, which the sanitizer cannot follow.
Under the emulator, the test also proves that no form is left out.
"""

import ctypes
import itertools
import re
import subprocess

import torch
from torch.nn import functional

import native_build
import pys2s
from pys2s import _native
from tests import emulator, models, test_fused, test_generic_kernels, test_kernels
from tests import test_cuda_transformer_kernels as transformer_kernels
from tests.rig import Rig

TYPES = ["float32", "float16", "bfloat16"]
# Kernels have one form for widths that fill whole vectors, and one for the others.
WIDTHS = [16, 13]


def layers(rig, width):
    for kind in ("gru", "lstm"):
        test_kernels.test_cell_with_gather_by_parent(rig, kind, width)
        test_kernels.test_encoder_layer(rig, kind, width, [3, 1])
    for rows in (1, 5, 8):
        test_kernels.test_linear(rig, rows, width, 9)
    for score, (lengths, beam) in itertools.product(
        ("uniform", "dot", "additive"), [([3, 9], 2), ([2, 5] * 4, 19)]
    ):
        test_kernels.test_attention(rig, score, width, lengths, beam)


def transformer_layers(rig, width):
    transformer_kernels.test_gated_activations(rig, "gelu", width)
    transformer_kernels.test_norm_of_a_float32_sum(rig, True, width)
    transformer_kernels.test_source_embeddings(rig, width)
    for launched_length in (21, 1024):
        transformer_kernels.test_encoder_attention(rig, 1, width, launched_length)
    transformer_kernels.test_cross_attention_and_its_mean_weights(rig, 2, width)
    transformer_kernels.test_decoder_attention_reads_each_rows_ancestors(rig, 2, width)


def rows_of_numbers(rig, width):
    count = rig.count(3)
    for reads_float32, writes_float32 in ((False, False), (False, True), (True, False)):
        x, values = rig.random(3, width, float32=reads_float32)
        out = rig.poisoned(3, width, float32=writes_float32)
        rig.run([rig.backend.kernel(count, _native.add(count.value, out, [x]))], rows=3)
        test_kernels.assert_close(rig, out, values)
    (x, values), (gain, gains) = rig.random(3, width), rig.random(width, float32=True)
    rig.run([rig.backend.kernel(count, _native.normalize(count.value, x, gain))], rows=3)
    test_kernels.assert_close(rig, x, functional.layer_norm(values, [width], gains, eps=1e-9))


def split_into_bfloat16(cuda, width):
    rig = Rig(cuda, "bfloat16")
    (x, values), out, count = (
        rig.random(3, width, float32=True),
        rig.poisoned(3, 3 * width),
        rig.count(3),
    )
    rig.run([rig.backend.kernel(count, _native.split(count.value, out, x))], rows=3)
    high, low, _ = rig.fetch(out).chunk(3, 1)
    torch.testing.assert_close(high + low, values, atol=0, rtol=2**-15)


def searches(cuda):
    members, sources = [models.preset("luong"), models.preset("bahdanau")], models.sentences(2)
    for options in (
        {},
        {"required_phrases": [[7, 8]], "coverage_penalty": 0.2, "no_repeat_ngram_size": 2},
        {"sampling_topk": 5, "sampling_topp": 0.9, "seed": 1},
    ):
        options |= {"max_decoding_length": 4}
        found = models.stepped(members, sources, cuda.tensors, **options)
        expected = pys2s.Translator(members, compute_type="float32").translate_batch(
            sources, **options
        )
        assert [best[0].ids for best in found] == [each.hypotheses[0].ids for each in expected]
    logits, totals = torch.randn(2, 3, 200), torch.randn(2, 3)
    best = pys2s.ops.beam_topk(logits.to(cuda.tensors), totals.to(cuda.tensors), 4)[0]
    scores = (logits.log_softmax(2) + totals[:, :, None]).flatten(1)
    torch.testing.assert_close(best.cpu(), scores.topk(4).values)


def test_every_kernel(cuda):
    if cuda.name == "emulator":
        emulator.records().forget_launches()
    for compute_type, width in itertools.product(TYPES, WIDTHS):
        layers(Rig(cuda, compute_type), width)
        transformer_layers(Rig(cuda, compute_type), width)
        rows_of_numbers(Rig(cuda, compute_type), width)
    for width in WIDTHS:
        split_into_bfloat16(cuda, width)
    searches(cuda)
    for seed in (1, 2, 3, 8, 16):
        test_generic_kernels.test_random_shapes_strides_and_reductions(cuda, seed)
    for kind in ("take", "add"):
        test_generic_kernels.test_indexing(cuda, kind, 5)
    test_generic_kernels.test_keeping_attention(cuda)
    for preset in ("luong", "bahdanau", "sutskever"):
        test_fused.test_fused_and_plain_training_give_the_same_gradients(cuda, preset)
    if cuda.name == "emulator":
        assert not_launched() == []


def not_launched():
    command = ["nm", "--demangle", emulator.emulated_kernels().__file__]
    symbols = subprocess.check_output(command, text=True)
    kernels = re.findall(
        r"^(\w+) t (?:void )?pys2s::cuda::\(anonymous namespace\)::(\w+_kernel\b.*)", symbols, re.M
    )
    sources = "".join(path.read_text() for path in native_build.SOURCES.glob("cuda/*"))
    names = {re.match(r"\w+", name)[0] for _, name in kernels}
    assert len(names) == sources.count("__global__")
    was_launched = emulator.records().was_launched
    return [name for offset, name in kernels if not was_launched(ctypes.c_size_t(int(offset, 16)))]
