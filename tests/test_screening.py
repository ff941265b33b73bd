"""The CPU's `default` screens in int8 and multiplies in int16, and must keep float32's answers."""

import dataclasses

import numpy as np
import pytest
import torch

from pys2s import Translator
from pys2s.devices.profile import Profile
from pys2s.nn import preset_config
from tests import models

VOCABULARY = 2000


def peaked_model():
    module = models.preset("luong", VOCABULARY, 64, 64, "additive")
    module.decoder.output.weight = torch.nn.Parameter(torch.randn(VOCABULARY, 64) * 0.5)
    module.config = dataclasses.replace(module.config, tied="none")
    return module


def assert_keeps_float32s_answers(cpu, module, tolerances, lm=None, ties=0, **options):
    """The `tolerances` are for a hypothesis's score, and for one token's log-probability.

    In up to `ties` sentences, rounding may tip a near-tie and so change the search.
    """
    sources = models.sentences(12, VOCABULARY)
    options = {"num_hypotheses": 3, "max_decoding_length": 6} | options
    exact, screened = (
        cpu.translator(module, kind, lm=lm).translate_batch(sources, **options)
        for kind in ("float32", "default")
    )
    for wanted, got in zip(exact, screened, strict=True):
        if ties and [h.ids for h in got.hypotheses] != [h.ids for h in wanted.hypotheses]:
            ties -= 1
            continue
        assert got.hypotheses[0].ids == wanted.hypotheses[0].ids
        assert [h.score for h in got.hypotheses] == pytest.approx(
            [h.score for h in wanted.hypotheses], abs=tolerances[0]
        )
        assert got.hypotheses[0].token_log_probs == pytest.approx(
            wanted.hypotheses[0].token_log_probs, abs=tolerances[1]
        )


def test_an_ordinary_model(cpu):
    assert_keeps_float32s_answers(cpu, peaked_model(), (1.5e-3, 4e-3))


def test_near_ties_far_below_the_rounding_error(cpu):
    module = peaked_model()
    weight = module.decoder.output.weight.data
    weight[100:140] = weight[100] + 2e-3 * torch.randn(40, 64)
    module.decoder.output.bias.data[100:140] = 12
    assert_keeps_float32s_answers(cpu, module, (2e-4, 2e-4))


def test_weights_with_an_outlier(cpu):
    module = peaked_model()
    module.decoder.output.weight.data[:, 0] *= 300
    module.decoder.readout.weight.data[0] = module.decoder.readout.bias.data[0] = 0
    assert_keeps_float32s_answers(cpu, module, (5e-5, 5e-5))


def model_with_an_outlying_feature():
    module = peaked_model()
    decoder = dataclasses.replace(module.config.decoder, readout="linear", feed="readout")
    module.config = dataclasses.replace(module.config, decoder=decoder)
    module.decoder.readout.bias.data[0] = 500
    module.decoder.output.weight.data[:, 0] = module.decoder.cells[0].weight_ih.data[:, 64] = 0
    return module


def test_features_with_an_outlier(cpu):
    assert_keeps_float32s_answers(cpu, model_with_an_outlying_feature(), (3e-4, 1e-3))


def test_rounding_errors_that_add_up_instead_of_cancelling(cpu):
    # Every feature but one rounds to zero, and the likely tokens weigh them all the same way.
    module = peaked_model()
    readout, output = module.decoder.readout, module.decoder.output
    readout.weight.data.zero_()
    readout.bias.data[:], readout.bias.data[0] = 0.0039, 10
    output.weight.data[:, 0] = 0
    output.weight.data[50, 1:], output.weight.data[60, 1:] = 1, -1
    output.bias.data[50], output.bias.data[60] = 9.7, 10
    assert_keeps_float32s_answers(cpu, module, (5e-5, 5e-5))


def for_a_blend(target, *tolerances):
    """AVX2 rounds features to 7 bits, not 8, so each member's normaliser is twice as far off."""
    return [each * (2 if target.name == "avx2" else 1) for each in tolerances]


@pytest.mark.parametrize("options", [{}, {"repetition_penalty": 0.5}, {"target_prefix": [9, 8]}])
@pytest.mark.parametrize(("members", "fused"), [(2, False), (1, True), (2, True)])
def test_blended_models(native, members, fused, options):
    lm = models.preset("lm", VOCABULARY, 64, 64) if fused else None
    if lm:
        lm.decoder.output.weight.data.normal_(std=0.5)
        options = options | {"lm_weight": 0.7}
    ensemble = [peaked_model() for _ in range(members)]
    tolerances = for_a_blend(native, 1.5e-3, 4e-3)
    assert_keeps_float32s_answers(native, ensemble, tolerances, lm, ties=2, **options)


def test_an_ensemble_with_a_member_too_rough_to_screen(native):
    assert_keeps_float32s_answers(
        native, [peaked_model(), model_with_an_outlying_feature()], for_a_blend(native, 1e-3, 2e-3)
    )


@pytest.mark.parametrize("top_k", [1, 10, 64, 65])
def test_draws_from_near_ties(cpu, top_k):
    module = peaked_model()
    weight = module.decoder.output.weight.data
    weight[100:300] = weight[100] + 0.02 * torch.randn(200, 64)
    module.decoder.output.bias.data[100:300] = 12
    options = {"sampling_topk": top_k, "seed": 1, "num_hypotheses": 1, "max_decoding_length": 2}
    # These rows share one rounding error, which stays in the softmax's sum.
    assert_keeps_float32s_answers(cpu, module, (1e-2, 1.5e-2), **options)


@pytest.mark.parametrize("bias", [-1e12, 300, 1e12])
def test_logits_of_any_size(cpu, bias):
    module = peaked_model()
    module.decoder.output.bias.data[7] = bias
    assert_keeps_float32s_answers(cpu, module, (1.5e-3, 4e-3), num_hypotheses=1)


def test_a_beam_wider_than_a_rows_groups(cpu):
    assert_keeps_float32s_answers(cpu, peaked_model(), (1.5e-3, 4e-3), ties=2, beam_size=40)


def largest_error(cpu, module, seed=0):
    """Of the log-probability of a token, on the outputs that float32 finds."""
    sources = models.sentences(6, longest=12, seed=seed)
    exact, default = (cpu.translator(module, kind) for kind in ("float32", "default"))
    results = exact.translate_batch(sources, min_decoding_length=8, max_decoding_length=12)
    wanted = [result.hypotheses[0] for result in results]
    found = default.score(sources, [each.ids for each in wanted])
    return max(
        np.abs(np.subtract(ours.token_log_probs, theirs.token_log_probs)).max()
        for ours, theirs in zip(found, wanted, strict=True)
    )


# Without the guard for large weights, the later seeds are off by 0.07 to 36.
@pytest.mark.parametrize("seed", [*range(24), 28, 70, 130, 190, 220, 322, 392, 490, 2872])
def test_any_architecture_with_outliers(cpu, seed):
    assert largest_error(cpu, models.with_outliers(seed), seed) < 3e-3


def fallback_shares(module):
    translator = Translator(module)
    profile = translator.engine.backend.profile = Profile()
    translator.translate_batch(models.sentences(6), max_decoding_length=6)
    rows = profile.rows
    if not rows["int16"]:
        pytest.skip("this CPU multiplies in float32")
    return rows["int16_fallbacks"] / rows["int16"], rows["screening_fallbacks"] / rows["screened"]


def test_fallbacks_are_counted():
    assert fallback_shares(None) == (0, 0)
    int16, screening = fallback_shares(model_with_an_outlying_feature())
    assert 0 < int16 < 1 and screening == 1


@pytest.mark.parametrize("scale", [1e-3, 1e3])
def test_the_size_of_normalised_products_does_not_matter(cpu, scale):
    config = preset_config("conditional", 700, 64, 64)
    module = models.lively(
        dataclasses.replace(
            config,
            encoder=dataclasses.replace(config.encoder, layer_norm=True),
            decoder=dataclasses.replace(config.decoder, layer_norm=True),
        )
    )
    for name, weight in module.named_parameters():
        if "weight_hh" in name or "query.weight" in name:
            weight.data *= scale
    assert largest_error(cpu, module) < 3e-3
    assert fallback_shares(module) == (0, 0)
