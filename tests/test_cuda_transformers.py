"""Pretrained Transformers give transformers' answers on CUDA."""

import numpy as np
import pytest
import torch

from pys2s import Translator
from pys2s.errors import DeviceError
from tests.pretrained_models import FAMILIES, LINES, best_ids, random_module, seeded_model
from tests.test_pretrained_models import TARGETS, assert_scores_agree, assert_searches_agree, exact

# The largest and the mean error allowed in log-probabilities. bfloat16 has 3 bits fewer.
HALF_TOLERANCES = {"float16": (0.04, 0.008), "bfloat16": (0.32, 0.064)}
# Between them, these have every kind of norm, position and activation.
KINDS = ("marian", "bart", "mbart", "m2m100", "t5", "flan")


@pytest.mark.parametrize("family", FAMILIES)
def test_forced_scores_and_attention(cuda, family):
    model = seeded_model(family)
    assert_scores_agree(
        cuda.translator(model.loaded), model, LINES[:3], [TARGETS[i] for i in (0, 1, 3)]
    )


@pytest.mark.parametrize("family", KINDS)
def test_beam_search(cuda, family):
    model = seeded_model(family)
    expected = model.generate(LINES[:3], max_new_tokens=12, num_beams=4, num_return_sequences=4)
    translations = cuda.translator(model.loaded).translate(
        LINES[:3], beam_size=4, num_hypotheses=4, max_decoding_length=12, **model.languages
    )
    assert_searches_agree(translations, expected)


@pytest.mark.parametrize("compute_type", HALF_TOLERANCES)
@pytest.mark.parametrize("family", KINDS)
def test_half_precision_stays_close(cuda, family, compute_type):
    model = seeded_model(family)
    translator = cuda.translator(model.loaded, compute_type)
    (scored,) = translator.score(LINES[:1], [TARGETS[3]], **model.languages)
    errors = abs(scored.token_log_probs - model.forward(model.source_ids(LINES[0]), TARGETS[3])[0])
    largest, mean = HALF_TOLERANCES[compute_type]
    assert errors.max() < largest and errors.mean() < mean


@torch.no_grad()
def test_t5s_residual_stream_may_pass_float16s_range(cuda):
    module = random_module(seeded_model("t5").module.config)
    for stack in (module.encoder, module.decoder):
        feed_forward = stack.block[0].layer[-1].DenseReluDense
        feed_forward.wi.weight *= 100
        feed_forward.wo.weight *= 10_000
    source, target = torch.tensor([[5, 9, 7, 1]]), torch.tensor([TARGETS[1]])
    result = module(source, labels=target, output_hidden_states=True)
    assert result.decoder_hidden_states[1].abs().max() > torch.finfo(torch.float16).max
    (scored,) = cuda.translator(module, "float16").score(source.tolist(), target.tolist())
    expected = result.logits[0].log_softmax(1)[range(target.size(1)), target[0]]
    assert np.abs(scored.token_log_probs - expected.numpy()).max() < HALF_TOLERANCES["float16"][0]


@pytest.mark.parametrize(
    "options",
    [
        {"no_repeat_ngram_size": 2, "repetition_penalty": 1.3, "min_decoding_length": 6},
        {"required_phrases": [[20, 21]], "target_prefix": [9]},
        {"coverage_penalty": 0.3},
        {"beam_size": 1, "sampling_topk": 5, "seed": 3},
    ],
    ids=lambda options: list(options)[-1],
)
def test_options_give_the_cpus_results(cuda, options):
    model = seeded_model("marian").loaded
    options = {"beam_size": 3, "max_decoding_length": 8} | options
    found = cuda.translator(model).translate(LINES[:2], **options)
    assert best_ids(found) == best_ids(exact(model).translate(LINES[:2], **options))


def test_a_workspace_serves_batches_of_other_sizes_in_turn(cuda):
    model, options = seeded_model("mt5").loaded, {"beam_size": 2, "max_decoding_length": 6}
    translator, expected = (
        cuda.translator(model),
        best_ids(exact(model).translate(LINES, **options)),
    )
    for part in (slice(0, 5), slice(2, 3), slice(3, 5)):
        assert best_ids(translator.translate(LINES[part], **options)) == expected[part]


def test_a_head_that_is_too_wide_is_refused(cuda):
    model = seeded_model("t5", d_kv=264, num_heads=1, num_layers=1, num_decoder_layers=1)
    with pytest.raises(DeviceError, match="at most 256 wide, not 264"):
        Translator(model.loaded, cuda.device).translate(LINES[0])
