"""Whole translations on every back end, against the PyTorch model and the reference search."""

import dataclasses

import numpy as np
import pytest
import torch

from pys2s.devices.cpu import CpuBackend
from pys2s.devices.cuda import CudaBackend
from pys2s.nn import DecoderConfig, ModelConfig, preset_config
from pys2s.nn.seq2seq import pad
from tests import models, reference


def check(translator, module, sources, beam_size=3, limit=8):
    attention = module.config.decoder.score != "none"
    results = translator.translate_batch(
        sources,
        beam_size=beam_size,
        num_hypotheses=beam_size,
        max_decoding_length=limit,
        return_attention=attention,
    )
    for source, result in zip(sources, results, strict=True):
        reference.assert_same(result, reference.translate(module, source, beam_size, limit))


@pytest.mark.parametrize("name", models.PRESETS)
@pytest.mark.parametrize("beam_size", [1, 5])
def test_presets(target, name, beam_size):
    module = models.preset(name)
    check(target.translator(module), module, models.sentences(4), beam_size, limit=None)


@pytest.mark.parametrize("seed", range(30))
def test_any_setting_of_the_switches(target, seed):
    module = models.lively(models.random_config(seed))
    check(target.translator(module), module, models.sentences(3, seed=seed))


@pytest.mark.parametrize(("vocab_size", "hidden_size"), [(7, 1), (7, 33), (50_257, 8), (40, 1000)])
def test_awkward_sizes(target, vocab_size, hidden_size):
    module = models.preset("bahdanau", vocab_size, 5, hidden_size)
    check(target.translator(module), module, [[5], [4, 6, 5]], beam_size=2, limit=3)


def test_every_state_of_a_deep_lstm_follows_its_parent(target):
    config = preset_config("luong", 30, 16, 16, "additive")
    module = models.lively(
        dataclasses.replace(
            config, decoder=dataclasses.replace(config.decoder, cell="lstm", layers=3)
        ),
        eos_bias=-2,
    )
    (result,) = target.translator(module).translate_batch(
        [[5, 6, 7]], beam_size=6, num_hypotheses=6
    )
    assert len({tuple(h.ids[:3]) for h in result.hypotheses}) < 6, "the beams never shared a parent"
    check(target.translator(module), module, [[5, 6, 7]], beam_size=6, limit=12)


def test_models_too_large_for_a_token_table(target, monkeypatch):
    for backend in (CpuBackend, CudaBackend):
        monkeypatch.setattr(backend, "largest_table", 0)
    module = models.preset("conditional")
    check(target.translator(module), module, models.sentences(3))


def test_a_workspace_grows_and_is_reused(target):
    module = models.preset("luong", score="additive")
    translator = target.translator(module)
    for count, longest in [(1, 3), (11, 9), (2, 200), (3, 4)]:
        check(translator, module, models.sentences(count, longest=longest, seed=count), limit=5)


def test_attention_over_a_reversed_source_is_in_reading_order(target):
    module = models.preset("luong")
    forward = target.translator(module).translate_batch([[9, 8, 7]], return_attention=True)[0]
    module.config = dataclasses.replace(
        module.config, encoder=dataclasses.replace(module.config.encoder, reverse=True)
    )
    backward = target.translator(module).translate_batch([[7, 8, 9]], return_attention=True)[0]
    np.testing.assert_allclose(
        backward.hypotheses[0].attention,
        forward.hypotheses[0].attention[:, [2, 1, 0, 3]],
        atol=1e-6,
    )


@pytest.mark.parametrize("name", [*models.PRESETS, "lm"])
@pytest.mark.parametrize("kind", range(3))
def test_forced_scores_in_every_compute_type(target, name, kind):
    compute_type, tolerance = {
        "cpu": [("float32", 1e-4), ("default", 3e-3), ("int8", 0.06)],
        "cuda": [("float32", 1e-4), ("float16", 0.01), ("bfloat16", 0.06)],
    }[target.device][kind]
    module = models.preset(name, vocab_size=600)
    sources, targets = models.sentences(5, 600), models.sentences(5, 600, seed=1)
    targets[0] = [3, 1, 2, 3]  # special tokens are scored like any other
    ids, _ = pad(targets)
    expected = (
        module(module.encode(sources), ids).log_softmax(2).gather(2, ids[:, :, None])[:, :, 0]
    )
    translator = target.translator(module, compute_type)
    scored = translator.score(None if name == "lm" else sources, targets)
    for hypothesis, wanted, row in zip(scored, targets, expected.tolist(), strict=True):
        assert hypothesis.ids == wanted
        assert hypothesis.token_log_probs == pytest.approx(row[: len(wanted)], abs=tolerance)


@pytest.mark.parametrize("score", ["none", "dot", "additive"])
@pytest.mark.parametrize("given_state", [False, True])
@pytest.mark.parametrize("as_array", [np.asarray, torch.as_tensor])
def test_decoding_from_another_encoder(target, score, given_state, as_array):
    decoder = DecoderConfig(
        20, 8, 16, "lstm", 2, memory_size=12, score=score, attention_size=8, attend="before"
    )
    module = models.lively(ModelConfig(decoder, start="mean", bridge="tanh"))
    memory, h, c = torch.randn(3, 5, 12), torch.randn(2, 3, 16), torch.randn(2, 3, 16)
    mask = torch.tensor([[1, 1, 1, 1, 1], [0, 1, 0, 1, 0], [1, 0, 0, 0, 0]], dtype=torch.bool)
    results = target.translator(module).decode(
        as_array(memory.mT.contiguous().mT.double()),
        (as_array(h), as_array(c)) if given_state else None,
        as_array(mask),
        beam_size=3,
        num_hypotheses=3,
        max_decoding_length=6,
        return_attention=score != "none",
    )
    for i, result in enumerate(results):
        state = torch.cat([h[0, i], c[0, i], h[1, i], c[1, i]])[None] if given_state else None
        with torch.no_grad():
            encoded = module.attach(memory[i : i + 1], mask[i : i + 1], state)
        reference.assert_same(result, reference.search(module, encoded, 3, 6))


@pytest.mark.parametrize("start", ["last", "mean"])
def test_decoding_from_a_state_alone(target, start):
    module = models.lively(dataclasses.replace(preset_config("sutskever", 30, 8, 8), start=start))
    h, c = torch.randn(2, 2, 1, 8).numpy()
    (result,) = target.translator(module).decode(
        None, (h, c), max_decoding_length=5, num_hypotheses=5
    )
    state = [torch.tensor(part[layer]) for layer in range(2) for part in (h, c)]
    reference.assert_same(result, reference.search(module, (None, state), 5, 5))


def test_a_language_model_decodes_without_a_memory(target):
    module = models.preset("lm")
    (result,) = target.translator(module).decode(None, max_decoding_length=7, num_hypotheses=5)
    reference.assert_same(result, reference.translate(module, [], 5, 7))
