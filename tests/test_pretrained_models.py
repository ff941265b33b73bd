"""Pretrained Transformers give transformers' answers, however their folders were written."""

import copy
import dataclasses
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from pys2s import Translator
from pys2s.errors import InputError, ModelError, Pys2sError, SentenceError
from pys2s.graph import positions
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import AS_WRITTEN
from tests.conftest import INSTRUCTION_SETS
from tests.pretrained_models import (
    FAMILIES,
    LINES,
    MAX_POSITIONS,
    Seeded,
    best_ids,
    random_module,
    real_folder,
    seeded_model,
)

COMPUTE_TYPES = ("float32", "default", "int8")
# The errors allowed: the largest and the mean in log-probabilities, and the largest in attention.
TOLERANCES = {
    "float32": (2e-5, 3e-6, 1e-6),
    "default": (5e-3, 1e-3, 3e-4),
    "int8": (0.8, 0.15, 0.04),
    # In `default`, unlikely tokens enter the softmax's sum as int8 estimates. That shows where they
    # hold most of the probability, as in a large vocabulary with random weights.
    "screened": (1.5e-2, 4e-3, 3e-4),
}
TARGETS = [np.random.default_rng(n).integers(4, 100, n).tolist() for n in (1, 7, 40, 18, 33)]
LARGE_VOCABULARY = 17011  # From 16,384 on, the engine keeps only shortlists of the logits.


@pytest.fixture(params=INSTRUCTION_SETS)
def isa(request, monkeypatch):
    monkeypatch.setenv("PYS2S_ISA", request.param)


def exact(model):
    return Translator(model, compute_type="float32", threads=1)


def assert_scores_agree(translator, model, lines=LINES, targets=TARGETS, precision="float32"):
    """Compares forced log-probabilities and attention with transformers'."""
    scored = translator.score(lines, targets, return_attention=True, **model.languages)
    largest, mean, in_attention = TOLERANCES[precision]
    errors = []
    for line, target, hypothesis in zip(lines, targets, scored, strict=True):
        log_probs, attention = model.forward(model.source_ids(line), target)
        assert hypothesis.ids == target
        assert hypothesis.attention.shape == attention.shape
        assert abs(hypothesis.attention - attention).max() < in_attention
        errors.extend(abs(hypothesis.token_log_probs - log_probs))
    assert max(errors) < largest
    assert np.mean(errors) < mean


def assert_searches_agree(translations, expected, tolerance=2e-5):
    """Compares all hypotheses with what `Seeded.generate` returned."""
    ids, scores = expected
    hypotheses = [each for translation in translations for each in translation.hypotheses]
    assert [each.ids for each in hypotheses] == ids
    if scores:
        assert [each.score for each in hypotheses] == pytest.approx(scores, tolerance, tolerance)


@pytest.mark.parametrize("family", FAMILIES)
def test_forced_scores_and_attention(family, isa):
    model = seeded_model(family)
    for compute_type in COMPUTE_TYPES:
        translator = Translator(model.loaded, compute_type=compute_type, threads=1)
        assert_scores_agree(translator, model, precision=compute_type)


@pytest.mark.parametrize("family", FAMILIES)
def test_greedy_and_beam_search(family, monkeypatch):
    model = seeded_model(family)
    greedy = model.generate(LINES, max_new_tokens=16)
    beams = model.generate(LINES, max_new_tokens=16, num_beams=4, num_return_sequences=4)
    assert len(set(map(len, greedy[0] + beams[0]))) > 1  # Some searches end before others.
    options = {"max_decoding_length": 16, **AS_WRITTEN, **model.languages}
    for name in INSTRUCTION_SETS:
        monkeypatch.setenv("PYS2S_ISA", name)
        translator = exact(model.loaded)
        translations = translator.translate(LINES, **options)
        assert_searches_agree(translations, greedy)
        assert_searches_agree(
            translator.translate(LINES, beam_size=4, num_hypotheses=4, **options), beams
        )
    if family != "mt5":  # transformers does not decode the byte tokens of this one.
        texts = model.tokenizer.batch_decode(greedy[0], skip_special_tokens=True)
        assert ["".join(each.text.split()) for each in translations] == [
            "".join(text.split()) for text in texts
        ]


@pytest.mark.parametrize("family", ["marian", "bart", "m2m100", "flan"])
def test_a_search_reports_the_scores_and_attention_of_its_own_path(family, isa):
    model = seeded_model(family)
    options = {"beam_size": 3, "num_hypotheses": 3, "min_decoding_length": 20, **model.languages}
    for compute_type in COMPUTE_TYPES:
        translator = Translator(model.folder, compute_type=compute_type, threads=1)
        results = translator.translate(
            LINES[:2], max_decoding_length=24, return_attention=True, **options
        )
        for line, result in zip(LINES, results, strict=False):
            for hypothesis in result.hypotheses:
                log_probs, attention = model.forward(model.source_ids(line), hypothesis.ids)
                errors = abs(hypothesis.token_log_probs - log_probs)[:-1]  # EOS may be forced.
                assert errors.max() < TOLERANCES[compute_type][0]
                assert abs(hypothesis.attention - attention).max() < TOLERANCES[compute_type][2]


GENERATION_CONFIGS = [
    {"early_stopping": True, "length_penalty": 2.0},
    {"early_stopping": False, "length_penalty": 2.0},
    {"early_stopping": "never", "length_penalty": 1.5},
    {"early_stopping": "never", "length_penalty": -0.5},
    {"length_penalty": 0.0, "min_length": 6},
    {"length_penalty": 0.0, "min_new_tokens": 6, "max_new_tokens": 9},
    {"min_length": 30},
    {"no_repeat_ngram_size": 2, "min_length": 12},
    {"num_beams": 1, "no_repeat_ngram_size": 3, "min_length": 8},
]


@pytest.mark.parametrize("family", ["bart", "t5"])
@pytest.mark.parametrize("settings", GENERATION_CONFIGS, ids=str)
@pytest.mark.filterwarnings("ignore:Unfeasible length")
def test_the_generation_config_gives_the_defaults(family, settings, tmp_path):
    model = seeded_model(family)
    settings = {"num_beams": 3, "max_length": 18} | settings
    translator = exact(model.copy_to(tmp_path, generation=settings))
    assert_searches_agree(translator.translate(LINES), model.generate(LINES, **settings))


@pytest.mark.parametrize("family", ["marian-multi", "mbart", "m2m100"])
def test_translations_follow_the_config_but_for_its_length_limit(family, tmp_path):
    model = seeded_model(family)
    settings = {"num_beams": 3, "early_stopping": True, "min_length": 7}
    translator = exact(model.copy_to(tmp_path, generation=settings | {"max_length": 4}))
    assert min(map(len, best_ids(translator.translate(LINES, **model.languages)))) > 4
    assert_searches_agree(
        translator.translate(LINES, max_decoding_length=15, protect=False, **model.languages),
        model.generate(LINES, max_new_tokens=15, **settings),
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_bad_words_and_suppressed_tokens(beams, tmp_path):
    model = seeded_model("flan")
    settings = {"num_beams": beams, "max_length": 12, "min_length": 5}
    free = model.generate(LINES, **settings)
    first, second, third = free[0][:3]
    settings["bad_words_ids"] = [first[1:3], second[:1], [model.eos_id]]
    settings["suppress_tokens"] = [third[2]]
    expected = model.generate(LINES, **settings)
    assert expected[0] != free[0]
    translator = exact(model.copy_to(tmp_path, generation=settings))
    assert_searches_agree(translator.translate(LINES), expected)


def test_options_override_the_config_even_with_our_usual_values(tmp_path):
    model = seeded_model("bart")
    settings = {"num_beams": 2, "length_penalty": 3.0, "no_repeat_ngram_size": 2}
    settings |= {"repetition_penalty": 2.0, "min_length": 12, "max_length": 30}
    translations = exact(model.copy_to(tmp_path, generation=settings)).translate(
        LINES,
        beam_size=5,
        length_penalty=1.0,
        no_repeat_ngram_size=0,
        repetition_penalty=1.0,
        min_decoding_length=4,
        max_decoding_length=14,
    )
    expected = model.generate(LINES, num_beams=5, min_new_tokens=4, max_new_tokens=14)
    assert_searches_agree(translations, expected)


def test_a_task_gives_its_prefix_and_its_defaults(tmp_path):
    model = seeded_model("t5")
    summary = {"num_beams": 3, "length_penalty": 2.0, "min_length": 5, "max_length": 9}
    tasks = {
        "summarization": summary | {"prefix": "summarize: "},
        "translation_en_to_de": {"prefix": "translate English to German: ", "num_beams": 2},
    }
    translator = exact(model.copy_to(tmp_path, config={"task_specific_params": tasks}))
    assert_searches_agree(
        translator.translate(LINES, source_prefix="summarize: "),
        model.generate(["summarize: " + line for line in LINES], **summary),
    )
    prompted = ["translate English to German: " + line for line in LINES]
    assert_searches_agree(
        translator.translate(LINES, target_language="de", max_decoding_length=9),
        model.generate(prompted, num_beams=2, max_new_tokens=9),
    )


def test_an_old_folder_has_its_generation_settings_in_the_models_config(tmp_path):
    model = seeded_model("bart")
    settings = {"num_beams": 3, "max_length": 9, "length_penalty": 0.5}
    ids = {"forced_bos_token_id": 0, "forced_eos_token_id": model.eos_id}
    model.copy_to(tmp_path, config=settings | ids).joinpath("generation_config.json").unlink()
    assert_searches_agree(exact(tmp_path).translate(LINES), model.generate(LINES, **settings))


def test_forced_first_and_last_tokens():
    model = seeded_model("bart")
    result = exact(model.folder).translate(LINES[0], min_decoding_length=6, max_decoding_length=6)
    (best,) = result.hypotheses
    assert len(best.ids) == 5
    assert (best.ids[-1], best.token_log_probs[-1], best.truncated) == (model.eos_id, 0, True)
    assert best.score == pytest.approx(best.log_prob / 6)


@pytest.mark.parametrize("compute_type", COMPUTE_TYPES)
@pytest.mark.parametrize("family", ["flan", "large"])
def test_results_do_not_depend_on_batch_order_or_threads(family, compute_type, isa):
    model = large_model() if family == "large" else seeded_model(family)
    lines = [*LINES, *(f"{one} {other}" for one in LINES[:2] for other in LINES[2:])]
    options = {"beam_size": 3, "num_hypotheses": 3, "max_decoding_length": 10}
    one, three = (Translator(model.loaded, compute_type=compute_type, threads=n) for n in (1, 3))
    expected = one.translate(lines, **options)
    assert [one.translate(line, **options) for line in lines] == expected
    assert one.translate(lines[::-1], max_batch_size=4, **options) == expected[::-1]
    assert three.translate(lines, **options) == expected
    assert three.translate(lines[-1], **options) == expected[-1]


def large_model():
    return seeded_model("bart", vocab_size=LARGE_VOCABULARY)


def test_a_large_vocabulary_agrees_with_transformers(isa):
    model = large_model()
    targets = [[token * 170 for token in target] for target in TARGETS]
    targets[0] = [LARGE_VOCABULARY - 1]
    for compute_type in COMPUTE_TYPES:
        translator = Translator(model.folder, compute_type=compute_type, threads=1)
        precision = "screened" if compute_type == "default" else compute_type
        assert_scores_agree(translator, model, LINES, targets, precision)
    assert_searches_agree(
        exact(model.folder).translate(LINES, beam_size=4, max_decoding_length=8),
        model.generate(LINES, num_beams=4, max_new_tokens=8),
    )


def test_shortlists_find_what_exact_logits_do(isa):
    model = large_model().loaded
    # Real tokens differ widely in frequency. With a flat distribution, near-ties would abound.
    bias = np.random.default_rng(0).normal(0, 2, LARGE_VOCABULARY).astype(np.float32)
    bias = bias.reshape(model.weights["output.bias"].shape)
    model = dataclasses.replace(model, weights=model.weights | {"output.bias": bias})
    reference, screened = exact(model), Translator(model, threads=1)
    common = {"beam_size": 3, "min_decoding_length": 5, "max_decoding_length": 9}
    wide = reference.translate(LINES, beam_size=60, num_hypotheses=60, max_decoding_length=3)
    likeliest = sorted({(each.ids[0],) for result in wide for each in result.hypotheses})
    differing = 0
    for options in (
        {},
        {"beam_size": 1},
        {"beam_size": 70, "max_decoding_length": 5},
        {"repetition_penalty": 3.0},
        {"repetition_penalty": 0.2},
        {"no_repeat_ngram_size": 1},
        {"suppress_sequences": likeliest},
        {"required_phrases": [[LARGE_VOCABULARY - 1, 77], [9000]]},
        {"target_prefix": [16999, 5]},
        {"coverage_penalty": 0.3},
        {"min_decoding_length": 0, "disable_unk": True},
        {"beam_size": 1, "sampling_topk": 5, "seed": 1},
    ):
        expected = reference.translate(LINES, **common | options)
        results = screened.translate(LINES, **common | options)
        errors = [
            abs(result.score - wanted.score)
            for result, wanted in zip(results, expected, strict=True)
            if result.hypotheses[0].ids == wanted.hypotheses[0].ids
        ]
        # Two hypotheses that are closer than the error of the softmax's sum may change places.
        assert len(errors) >= len(LINES) - 1, options
        assert max(errors) < 0.03, options
        differing += len(LINES) - len(errors)
    assert differing <= 2


@pytest.mark.parametrize("family", ["t5", "flan", "m2m100"])
def test_models_without_a_limit_take_long_sources_and_targets(family, isa):
    model = seeded_model(family)
    lines = [LINES[0], " ".join(LINES * 5)]
    assert len(model.source_ids(lines[1])) > 260
    targets = [TARGETS[2] * 4, TARGETS[1]]
    for compute_type in ("float32", "default"):
        translator = Translator(model.folder, compute_type=compute_type, threads=1)
        translator.score(LINES, TARGETS, **model.languages)  # The tables must then grow.
        assert_scores_agree(translator, model, lines, targets, compute_type)


@pytest.mark.parametrize("both_ways", [False, True])
@pytest.mark.parametrize(("buckets", "distance"), [(32, 128), (10, 20), (64, 256), (33, 1000)])
def test_relative_positions_fall_in_transformers_buckets(buckets, distance, both_ways):
    bucket_of = transformers.models.t5.modeling_t5.T5Attention._relative_position_bucket
    expected = bucket_of(torch.arange(-1200, 1201), both_ways, buckets, distance).numpy()
    (found,) = positions.relative_bias(np.arange(buckets)[:, None], 1200, distance, both_ways)
    seen = slice(None) if both_ways else slice(1201)  # A decoder sees no later keys.
    assert (found[seen] == expected[seen]).all()


@pytest.mark.parametrize("family", ["marian", "bart", "mbart"])
def test_positions_limit_sources_and_outputs(family):
    model = seeded_model(family)
    translator, options = exact(model.folder), model.languages
    room = MAX_POSITIONS - len(model.source_ids(""))
    for more in ({}, {"max_decoding_length": 500}):
        (ids,) = best_ids(
            translator.translate_batch([[5] * room], min_decoding_length=400, **options | more)
        )
        assert len(model.forced + ids) == MAX_POSITIONS
    (scored,) = translator.score([LINES[0]], [ids], **options)
    log_probs, _ = model.forward(model.source_ids(LINES[0]), ids)
    assert scored.token_log_probs == pytest.approx(log_probs, abs=2e-5)
    with pytest.raises(SentenceError, match=f"has {room + 1} tokens; the limit is {room}"):
        translator.translate_batch([[5] * (room + 1)], **options)
    with pytest.raises(SentenceError, match=f"the limit is {len(ids)}"):
        translator.score([LINES[0]], [[*ids, 5]], **options)
    results = translator.translate_iterable(["a " * 200, "a"], on_error="skip", **options)
    assert [bool(result.error) for result in results] == [True, False]


def test_m2m100_gives_its_padding_no_position():
    model = seeded_model("m2m100")
    target = [5, model.module.config.pad_token_id, 7]
    assert_scores_agree(exact(model.folder), model, LINES[:1], [target])


def change_tensors(folder, change):
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    change(tensors)
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    return folder


def with_copied_module(model):
    return dataclasses.replace(model, module=copy.deepcopy(model.module))


def test_marians_padding_takes_no_probability(tmp_path):
    model = seeded_model("marian")
    pad = model.module.config.pad_token_id
    change_tensors(model.copy_to(tmp_path), lambda all: all["final_logits_bias"][0, pad].fill_(20))
    assert_scores_agree(exact(tmp_path), model)


def test_a_marian_that_pads_with_eos_can_end(tmp_path):
    model = seeded_model("marian")
    translator = exact(model.copy_to(tmp_path, config={"pad_token_id": model.eos_id}))
    assert translator.score("a", "a").token_log_probs[-1] > -30


def test_marians_stored_sinusoids_are_used(tmp_path):
    model = with_copied_module(seeded_model("marian"))
    tables = {
        name: tensor.normal_()
        for name, tensor in model.module.state_dict().items()
        if "embed_positions" in name
    }
    change_tensors(model.copy_to(tmp_path), lambda tensors: tensors.update(tables))
    assert_scores_agree(exact(tmp_path), model)


def test_bos_is_not_banned(tmp_path):
    folder = seeded_model("bart").copy_to(tmp_path)
    change_tensors(folder, lambda tensors: tensors["final_logits_bias"][0, 0].fill_(50))
    assert best_ids(exact(folder).translate(["a"], max_decoding_length=4)) == [[0, 0, 2]]


def test_bart_may_store_its_embedding_as_the_decoders_and_lack_a_bias(tmp_path):
    model = with_copied_module(seeded_model("bart"))
    model.module.final_logits_bias.zero_()

    def change(tensors):
        tensors["model.decoder.embed_tokens.weight"] = tensors.pop("model.shared.weight")
        del tensors["final_logits_bias"]

    change_tensors(model.copy_to(tmp_path), change).joinpath("tokenizer_config.json").unlink()
    assert_scores_agree(exact(tmp_path), model)


@pytest.mark.parametrize(
    ("family", "entries"),
    [
        ("flan", {"tie_word_embeddings": False}),
        ("flan", {"tie_word_embeddings": True, "scale_decoder_outputs": False}),
        ("flan-tied", {}),
        ("mt5", {"tie_word_embeddings": False}),
        ("mt5", {"tie_word_embeddings": True}),
    ],
    ids=str,
)
def test_t5s_output_layer_and_its_scale(family, entries, tmp_path):
    model = seeded_model(family)
    without_entries(model.copy_to(tmp_path), "tie_word_embeddings", "scale_decoder_outputs")
    path = tmp_path / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))
    assert_scores_agree(exact(tmp_path), model)


def without_entries(folder, *names):
    config = json.loads((folder / "config.json").read_text())
    kept = {name: value for name, value in config.items() if name not in names}
    (folder / "config.json").write_text(json.dumps(kept))


def test_an_old_t5_lacks_some_settings_and_has_an_unused_tensor(tmp_path):
    model = seeded_model("t5", num_layers=3)
    lacking = ("num_decoder_layers", "feed_forward_proj", "relative_attention_max_distance")
    without_entries(model.copy_to(tmp_path), *lacking, "dense_act_fn", "is_gated_act")
    unused = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"
    change_tensors(tmp_path, lambda tensors: tensors.update({unused: torch.randn(32, 3)}))
    assert_scores_agree(exact(tmp_path), model)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("family", "layout"), [("t5", "shards"), ("bart", "zip"), ("bart", "legacy"), ("t5", "legacy")]
)
def test_every_format_of_weights(family, layout, dtype, tmp_path):
    model = with_copied_module(seeded_model(family))
    (model.copy_to(tmp_path) / "model.safetensors").unlink()
    model.module.to(dtype)
    if layout == "shards":
        model.module.save_pretrained(tmp_path, max_shard_size="50KB")
        assert len(list(tmp_path.glob("*.safetensors"))) > 1
    else:
        # This tensor's odd number of bytes leaves others unaligned in the older format.
        tensors = {"odd": torch.ones(3, dtype=torch.uint8), **model.module.state_dict()}
        path = tmp_path / "pytorch_model.bin"
        torch.save(tensors, path, _use_new_zipfile_serialization=layout == "zip")
    model.module.float()
    for compute_type in COMPUTE_TYPES:
        translator = Translator(tmp_path, compute_type=compute_type, threads=1)
        assert_scores_agree(translator, model, LINES[1:3], TARGETS[1:3], compute_type)


@pytest.mark.parametrize("name", ["bundled", "google-t5/t5-small"])
def test_a_folder_wins_over_a_name(name, tmp_path, monkeypatch):
    model = seeded_model("bart")
    model.copy_to(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert_scores_agree(exact(name), model)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"model_type": "pegasus"}, "'pegasus' is not one of .*transformers.generate"),
        ({"auto_map": {"AutoModelForSeq2SeqLM": "own.Model"}}, "needs its own code"),
        ({"architectures": ["BartForSequenceClassification"]}, "BartForSequenceClassification"),
        ({"quantization_config": {"load_in_8bit": True}}, "quantized"),
        ({"activation_function": "mish"}, "'mish' is not supported"),
        ({"encoder_layers": 3}, r"encoder\.layers\.2\..* is missing"),
        ({"decoder_ffn_dim": 30}, r"fc1\.weight has shape \(29, 42\)"),
        ({"decoder_attention_heads": 5}, "shape|heads"),
    ],
    ids=str,
)
def test_other_models_are_refused(entries, message, tmp_path):
    with pytest.raises(ModelError, match=message):
        Translator(seeded_model("bart").copy_to(tmp_path, config=entries))


DAMAGED_VALUES = (None, -1, 0, 10**12, "x", [1], {"a": {"prefix": 1}})
GENERATION_ENTRIES = [
    "num_beams",
    "length_penalty",
    "min_length",
    "max_length",
    "no_repeat_ngram_size",
    "repetition_penalty",
    "early_stopping",
    "bad_words_ids",
    "suppress_tokens",
    "eos_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "forced_eos_token_id",
]


@pytest.mark.parametrize("family", ["marian", "t5"])
def test_a_damaged_config_value_is_harmless_or_blames_the_model(family, tmp_path):
    model = seeded_model(family)
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        shutil.copy(model.folder / name, tmp_path)
    intact = PretrainedModel.load(tmp_path)
    faults = []
    for path in (tmp_path / "config.json", tmp_path / "generation_config.json"):
        whole = json.loads(path.read_text())
        names = [*whole, "task_specific_params", "auto_map"]
        for name in GENERATION_ENTRIES if "generation" in path.name else names:
            for value in DAMAGED_VALUES:
                path.write_text(json.dumps(whole | {name: value}))
                try:
                    loaded = PretrainedModel.load(tmp_path)
                    if (loaded.config, loaded.generation) != (intact.config, intact.generation):
                        exact(loaded).translate_batch([[5, 6]], max_decoding_length=3)
                except ModelError as error:
                    assert "\n" not in str(error)
                except Exception as error:
                    faults.append((name, value, repr(error)))
        path.write_text(json.dumps(whole))
    assert not faults, "\n".join(map(str, faults))


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
@pytest.mark.parametrize("text", ["", "{", "3", '["model_type"]', "[" * 5000], ids=lambda t: t[:15])
def test_a_config_that_is_no_json_object_is_named(name, text, tmp_path):
    (seeded_model("t5").copy_to(tmp_path) / name).write_text(text)
    with pytest.raises(ModelError, match=name):
        Translator(tmp_path)


@pytest.mark.parametrize("compute_type", COMPUTE_TYPES)
@pytest.mark.parametrize("name", ["encoder.layers.0.fc1.weight", "decoder.layers.1.fc2.bias"])
def test_weights_with_nan_are_an_error(name, compute_type, tmp_path):
    folder = seeded_model("bart").copy_to(tmp_path)
    change_tensors(folder, lambda tensors: tensors[f"model.{name}"].view(-1)[3].fill_(torch.nan))
    with pytest.raises(Pys2sError, match="NaN"):
        Translator(folder, compute_type=compute_type, threads=1).translate("a")


def assert_works_on_ids_only(translator, model):
    sources = list(map(model.source_ids, LINES))
    assert_searches_agree(
        translator.translate_batch(sources, beam_size=2, max_decoding_length=8),
        model.generate(LINES, num_beams=2, max_new_tokens=8),
    )
    with pytest.raises(ModelError, match="no tokenizer"):
        translator.translate("a")
    with pytest.raises(InputError, match="source_prefix needs a tokenizer"):
        translator.translate_batch(sources, source_prefix="a")


@pytest.mark.parametrize("family", ["marian", "bart", "t5"])
def test_a_folder_without_a_tokenizer_works_on_ids(family, tmp_path):
    model = seeded_model(family)
    for name in ("config.json", "generation_config.json", "model.safetensors"):
        shutil.copy(model.folder / name, tmp_path)
    assert_works_on_ids_only(exact(tmp_path), model)


def test_a_loaded_model_with_an_unsupported_tokenizer_works_on_ids(tmp_path):
    model = seeded_model("bart")
    model.copy_to(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    assert_works_on_ids_only(exact(type(model.module).from_pretrained(tmp_path)), model)
    with pytest.raises(ModelError, match="BertTokenizer"):
        Translator(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_loaded_model_is_the_same_as_its_folder(family):
    model = seeded_model(family)
    assert_scores_agree(exact(type(model.module).from_pretrained(model.folder)), model)


@pytest.mark.parametrize("compute_type", COMPUTE_TYPES)
def test_a_loaded_model_keeps_the_weights_that_it_was_given(compute_type):
    model = seeded_model("bart")
    module = type(model.module).from_pretrained(model.folder)
    translator = Translator(module, compute_type=compute_type, threads=1)
    for tensor in module.state_dict().values():
        tensor.mul_(1.5)
    assert_scores_agree(translator, model, precision=compute_type)


def test_a_loaded_model_with_a_hook_or_another_head_is_refused():
    model = with_copied_module(seeded_model("bart"))
    module = model.module
    model.forward([5], [5])  # This leaves transformers' own hooks, which change nothing.
    assert Translator(module).model.config.family == "bart"
    module.lm_head.register_forward_hook(lambda *_: None)
    with pytest.raises(ModelError, match="a hook on lm_head"):
        Translator(module)
    with pytest.raises(ModelError, match="BartForQuestionAnswering"):
        Translator(transformers.BartForQuestionAnswering(module.config))


def test_neither_torch_nor_transformers_is_imported():
    script = (
        "import sys, pys2s\n"
        "for folder in sys.argv[1:]:\n"
        "    pys2s.Translator(folder).translate('One. Two.', max_decoding_length=4)\n"
        "print({'torch', 'transformers'} & set(sys.modules))"
    )
    folders = [seeded_model(family).folder for family in ("marian", "bart", "t5")]
    printed = subprocess.check_output([sys.executable, "-c", script, *folders], text=True)
    assert printed == "set()\n"


def test_a_real_opus_mt_folder_with_seeded_weights(shared, tmp_path):
    fixture = shared / "fixtures" / "opus-mt-fr-en"
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2}
    sizes |= {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "dtype": "float32"}
    module = random_module(transformers.MarianConfig.from_pretrained(fixture, **sizes))
    module.generation_config = transformers.GenerationConfig.from_pretrained(fixture)
    shutil.copytree(fixture, tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    module.save_pretrained(tmp_path)
    pad = module.config.pad_token_id
    module.final_logits_bias[0, pad] = -1e9
    tokenizer = transformers.MarianTokenizer.from_pretrained(fixture)
    model = Seeded("marian", tmp_path, module, tokenizer, {}, pad, [])
    assert_searches_agree(
        exact(tmp_path).translate(LINES, max_decoding_length=8),
        model.generate(LINES, max_new_tokens=8),
    )


@pytest.mark.parametrize("model_id", ["google-t5/t5-small", "google/flan-t5-small"])
def test_real_weights(model_id):
    folder = real_folder(model_id)
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = Seeded("t5", folder, module, tokenizer, {}, 0, [])
    lines = ["The house is wonderful.", "Where is the station?"]
    prompted = ["translate English to German: " + line for line in lines]
    expected = model.generate(prompted, num_beams=4, early_stopping=True, max_new_tokens=40)
    for compute_type, tolerance in (("float32", 2e-5), ("default", 2e-3)):
        translator = Translator(model_id, compute_type=compute_type, threads=1)
        results = translator.translate(lines, source_language="en", target_language="de")
        assert_searches_agree(results, expected, tolerance)
    texts = tokenizer.batch_decode(expected[0], skip_special_tokens=True)
    assert [result.text for result in results] == texts
    scored = Translator(translator.model, "cpu", "int8", 1).score(prompted, expected[0])
    assert [each.score for each in scored] == pytest.approx(expected[1], abs=0.05)
