"""`generate` returns what `model.generate` returns, on tiny random models.

Here the models run in transformers. test_native_generate.py is about the native engine.
"""

import copy

import pytest
import torch

from pys2s import InputError
from tests.conftest import ON_GPU

transformers = pytest.importorskip("transformers")
from pys2s.integrations.transformers import generate  # noqa: E402

SPECIALS = {"vocab_size": 20, "pad_token_id": 0, "eos_token_id": 1}
SETTINGS = [
    {},
    {"num_beams": 5},
    {"num_beams": 4, "num_return_sequences": 3, "length_penalty": 2.0, "early_stopping": True},
    {"num_beams": 3, "early_stopping": "never", "pad_token_id": 5},
    {"num_beams": 3, "length_penalty": -0.5, "eos_token_id": [1, 4, 7], "min_new_tokens": 2},
    {
        "num_beams": 3,
        "no_repeat_ngram_size": 2,
        "repetition_penalty": 1.3,
        "bad_words_ids": [[3], [8, 9]],
    },
    {"repetition_penalty": 1.5, "suppress_tokens": [6], "use_cache": False},
    {"num_beams": 2, "forced_eos_token_id": 1, "use_cache": False},
    {
        "num_beams": 3,
        "prefix_allowed_tokens_fn": lambda sentence, ids: [1, 3 + sentence, 12, 13, 14],
    },
    {"num_beams": 3, "eos_token_id": list(range(8, 18)), "min_new_tokens": 2},
    {"do_sample": True, "top_k": 1, "num_return_sequences": 2},
]


@pytest.fixture(scope="module", params=["t5", "bart", "gpt2"])
def case(request):
    torch.manual_seed(1)
    if request.param == "t5":
        config = transformers.T5Config(
            d_model=16,
            d_kv=4,
            d_ff=16,
            num_layers=2,
            num_heads=2,
            decoder_start_token_id=0,
            **SPECIALS,
        )
    elif request.param == "bart":
        sizes = {
            f"{side}_{name}": size
            for side in ("encoder", "decoder")
            for name, size in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 16))
        }
        config = transformers.BartConfig(
            d_model=16, decoder_start_token_id=1, forced_eos_token_id=None, **sizes, **SPECIALS
        )
    else:
        config = transformers.GPT2Config(n_embd=16, n_layer=2, n_head=2, bos_token_id=2, **SPECIALS)
    kind = "Seq2SeqLM" if config.is_encoder_decoder else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{kind}").from_config(config).eval()
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data.normal_(std=0.4)
    model.register_forward_pre_hook(lambda *_: None)  # keeps it off the native engine
    mask = torch.arange(7) < torch.tensor([7, 2, 5, 1, 6, 3])[:, None]
    mask = (mask if config.is_encoder_decoder else mask.flip(1)).long()
    return model, {
        "input_ids": torch.randint(3, 20, (6, 7)) * mask,
        "attention_mask": mask,
        "max_new_tokens": 12,
    }


@pytest.mark.parametrize("settings", SETTINGS)
def test_the_same_tokens_and_padding(case, settings):
    model, inputs = case
    assert torch.equal(generate(model, **inputs, **settings), model.generate(**inputs, **settings))


def test_the_models_own_config_is_followed(case, monkeypatch):
    model, inputs = case
    for name, value in {
        "num_beams": 3,
        "num_return_sequences": 2,
        "return_dict_in_generate": True,
    }.items():
        monkeypatch.setattr(model.generation_config, name, value)
    ours, theirs = generate(model, **inputs), model.generate(**inputs, output_scores=True)
    assert type(ours) is type(theirs) and torch.equal(ours.sequences, theirs.sequences)
    torch.testing.assert_close(ours.sequences_scores, theirs.sequences_scores)


@pytest.mark.parametrize(
    "settings",
    [
        {"output_scores": True},
        {"max_time": 1.0},
        {"max_time": 0},
        {"token_healing": True},
        {"eos_token_id": list(range(40))},
        {"do_sample": True, "num_beams": 2},
        {"streamer": print},
        {"num_beam_groups": 2},
    ],
)
def test_what_cannot_be_honoured_is_named(case, settings):
    model, inputs = case
    with pytest.raises(InputError, match=next(iter(settings))):
        generate(model, **inputs, **settings)


def test_settings_are_judged_on_the_final_config(case, monkeypatch):
    model, inputs = case
    ids, others = inputs["input_ids"], {"attention_mask": inputs["attention_mask"]}
    config = transformers.GenerationConfig(max_new_tokens=5, max_time=9.0)
    with pytest.raises(InputError, match="max_time"):
        generate(model, ids, config, **others)
    with pytest.raises(InputError, match="stopping_criteria"):
        generate(model, ids, None, None, [transformers.MaxTimeCriteria(9)], **others)
    monkeypatch.setattr(model.generation_config, "output_scores", True)
    config = transformers.GenerationConfig(max_new_tokens=5, output_scores=False)
    assert generate(model, ids, config, **others).equal(model.generate(ids, config, **others))


def test_whisper_runs_but_for_its_fallbacks():
    sizes = {"d_model": 16, "num_mel_bins": 4, "max_source_positions": 8}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
    config = transformers.WhisperConfig(
        decoder_start_token_id=2, bos_token_id=2, begin_suppress_tokens=None, **sizes, **SPECIALS
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    clips, settings = torch.randn(3, 4, 16), {"max_new_tokens": 6, "num_beams": 2}
    assert generate(model, clips, **settings).equal(model.generate(clips, **settings))
    with pytest.raises(InputError, match="logprob_threshold is not supported"):
        generate(model, clips, logprob_threshold=-1.0, temperature=(0.0, 0.5), **settings)


@pytest.mark.parametrize("device", [ON_GPU])
@pytest.mark.parametrize("inputs_on", ["cpu", "cuda"])
@pytest.mark.parametrize("settings", [SETTINGS[0], SETTINGS[1], SETTINGS[5]])
def test_a_model_on_a_gpu(case, device, inputs_on, settings):
    model = copy.deepcopy(case[0]).to(device)
    inputs = case[1] | {
        name: case[1][name].to(inputs_on) for name in ("input_ids", "attention_mask")
    }
    try:
        expected = model.generate(**inputs, **settings)
    except RuntimeError:
        pytest.skip("this transformers needs the inputs where the model is")
    assert generate(model, **inputs, **settings).equal(expected)
