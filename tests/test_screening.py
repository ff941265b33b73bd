"""The CPU's `default` screens in int8 and multiplies in int16, and must keep float32's answers."""

import dataclasses

import pytest
import torch

from tests import models

VOCABULARY = 2000


def peaked_model():
    module = models.preset("luong", VOCABULARY, 64, 64, "additive")
    module.decoder.output.weight = torch.nn.Parameter(torch.randn(VOCABULARY, 64) * 0.5)
    module.config = dataclasses.replace(module.config, tied="none")
    return module


def assert_keeps_float32s_answers(cpu, module, tolerance):
    sources = models.sentences(12, VOCABULARY)
    options = {"num_hypotheses": 3, "max_decoding_length": 6}
    exact, screened = (
        cpu.translator(module, kind).translate_batch(sources, **options)
        for kind in ("float32", "default")
    )
    for wanted, got in zip(exact, screened, strict=True):
        assert got.hypotheses[0].ids == wanted.hypotheses[0].ids
        assert [h.score for h in got.hypotheses] == pytest.approx(
            [h.score for h in wanted.hypotheses], abs=tolerance
        )


def test_an_ordinary_model(cpu):
    assert_keeps_float32s_answers(cpu, peaked_model(), 2e-3)


def test_near_ties_far_below_the_rounding_error(cpu):
    module = peaked_model()
    weight = module.decoder.output.weight.data
    weight[100:140] = weight[100] + 2e-3 * torch.randn(40, 64)
    module.decoder.output.bias.data[100:140] = 12
    assert_keeps_float32s_answers(cpu, module, 2e-3)


def test_weights_with_an_outlier(cpu):
    module = peaked_model()
    module.decoder.output.weight.data[:, 0] *= 300
    module.decoder.readout.weight.data[0] = module.decoder.readout.bias.data[0] = 0
    assert_keeps_float32s_answers(cpu, module, 3e-4)


def test_features_with_an_outlier(cpu):
    module = peaked_model()
    decoder = dataclasses.replace(module.config.decoder, readout="linear", feed="readout")
    module.config = dataclasses.replace(module.config, decoder=decoder)
    module.decoder.readout.bias.data[0] = 500
    module.decoder.output.weight.data[:, 0] = module.decoder.cells[0].weight_ih.data[:, 64] = 0
    assert_keeps_float32s_answers(cpu, module, 3e-4)


def test_rounding_errors_that_add_up_instead_of_cancelling(cpu):
    # Every feature but one rounds to zero, and the likely tokens weigh them all the same way.
    module = peaked_model()
    readout, output = module.decoder.readout, module.decoder.output
    readout.weight.data.zero_()
    readout.bias.data[:], readout.bias.data[0] = 0.0039, 10
    output.weight.data[:, 0] = 0
    output.weight.data[50, 1:], output.weight.data[60, 1:] = 1, -1
    output.bias.data[50], output.bias.data[60] = 9.7, 10
    assert_keeps_float32s_answers(cpu, module, 1e-4)
