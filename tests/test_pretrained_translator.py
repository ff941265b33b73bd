"""Everything that a Translator does works on pretrained Transformers."""

import asyncio
import functools
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
import torch

from pys2s import Translator
from pys2s.errors import InputError, ModelError, SentenceError
from pys2s.options import AS_WRITTEN
from tests.pretrained_models import LINES, best_ids, seeded_model

# Between them: no forced token, a forced BOS, a forced language, and a language as the start.
SOME_FAMILIES = ("marian-multi", "bart", "m2m100", "mbart", "flan")


@functools.cache
def open_family(family):
    return Translator(seeded_model(family).folder, compute_type="float32", threads=2)


@pytest.fixture(params=SOME_FAMILIES)
def model(request):
    return seeded_model(request.param)


@pytest.fixture
def translator(model):
    return open_family(model.family)


@pytest.fixture
def options(model):
    return {"max_decoding_length": 20, **model.languages}


def own_log_probs(model, line, hypothesis):
    """Returns our log-probabilities and transformers', less the last, which may be forced."""
    log_probs, _ = model.forward(model.source_ids(line), hypothesis.ids)
    return hypothesis.token_log_probs[:-1], pytest.approx(log_probs[:-1], abs=2e-5)


def test_sampling(model, translator, options):
    def draw(seed, **more):
        return translator.translate(LINES, seed=seed, **options | more)

    results = draw(1, sampling_temperature=1.0, num_hypotheses=6)
    assert results == draw(1, sampling_temperature=1.0, num_hypotheses=6)
    assert results != draw(2, sampling_temperature=1.0, num_hypotheses=6)
    assert len({tuple(each.ids) for each in results[0].hypotheses}) > 1
    for hypothesis in results[0].hypotheses:
        ours, theirs = own_log_probs(model, LINES[0], hypothesis)
        assert ours == theirs
    greedy = best_ids(translator.translate(LINES, **options))
    assert best_ids(draw(1, sampling_topk=1)) == best_ids(draw(1, sampling_topp=1e-6)) == greedy


def test_the_configs_beam_gives_way_to_what_the_options_need(tmp_path):
    model = seeded_model("t5")
    translator = Translator(model.copy_to(tmp_path, generation={"num_beams": 8, "max_length": 9}))
    sampling = {"sampling_topk": 9, "seed": 1}
    assert translator.translate(LINES, **sampling) == translator.translate(
        LINES, beam_size=1, **sampling
    )
    assert translator.translate(LINES, num_hypotheses=3) == translator.translate(
        LINES, num_hypotheses=3, beam_size=8
    )
    greedy = open_family("t5")
    assert len(greedy.translate("a", num_hypotheses=3, max_decoding_length=5).hypotheses) == 3


def test_a_target_prefix_comes_after_the_forced_token(model, translator, options):
    result = translator.translate(LINES[0], target_prefix="Das Haus", **options)
    assert result.text.startswith("Das Haus")
    ours, theirs = own_log_probs(model, LINES[0], result.hypotheses[0])
    assert ours == theirs
    free = best_ids(translator.translate(LINES[:2], **options))
    prefixed = best_ids(translator.translate(LINES[:2], target_prefix=[[9, 8], None], **options))
    assert (prefixed[0][:2], prefixed[1]) == ([9, 8], free[1])


def test_required_phrases_and_glossaries(model, translator, options):
    for result in translator.translate(LINES, required_phrases=["Haus", "le prix"], **options):
        assert "Haus" in result.text and "le prix" in result.text
    glossary = {"fox": "Garten"}
    results = translator.translate(LINES[:2], glossary=glossary, beam_size=3, **options)
    assert "Garten" in results[0].text
    assert results[1] == translator.translate(LINES[1], beam_size=3, **options)
    ids = translator.model.source_tokenizer.encode(LINES[:1])
    assert "Garten" in translator.translate_batch(ids, glossary=glossary, **options)[0].text


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_the_configs_limit_makes_room_for_what_is_required(family, tmp_path):
    translator = Translator(seeded_model(family).copy_to(tmp_path, generation={"max_length": 4}))
    assert "Das Haus ist" in translator.translate("a", required_phrases="Das Haus ist").text
    assert translator.translate("a", target_prefix="Das Haus ist").text.startswith("Das Haus ist")


@pytest.mark.parametrize("option", ["required_phrases", "target_prefix"])
def test_a_forced_eos_never_displaces_a_required_token(option):
    translator, phrase = open_family("bart"), [40, 41, 42]
    given = {option: [phrase] if option == "required_phrases" else phrase}
    assert best_ids(translator.translate(["a"], max_decoding_length=4, **given)) == [phrase]
    with pytest.raises(SentenceError, match="needs 4 tokens"):
        translator.translate("a", max_decoding_length=3, **given)


def test_suppression_and_the_repetition_penalty(translator, options):
    options |= {"min_decoding_length": 20}
    (free,) = best_ids(translator.translate(LINES[:1], **options))
    assert len(set(free)) < len(free)
    (ids,) = best_ids(translator.translate(LINES[:1], suppress_sequences=[free[:1]], **options))
    assert free[0] not in ids
    for more in ({"repetition_penalty": 100.0}, {"no_repeat_ngram_size": 1}):
        (ids,) = best_ids(translator.translate(LINES[:1], **options | more))
        assert len(set(ids)) == len(ids)


def test_the_coverage_penalty_follows_the_reported_attention():
    result = open_family("flan").translate(
        LINES[0], beam_size=3, coverage_penalty=0.5, return_attention=True, max_decoding_length=9
    )
    best = result.hypotheses[0]
    penalty = 0.5 * np.log(best.attention.sum(0).clip(max=1)).sum()
    assert best.score == pytest.approx((best.log_prob + penalty) / len(best.ids), abs=1e-4)


def test_alignments_name_only_words_of_the_line(model, translator, options):
    if model.family == "flan":
        options |= {"source_language": "fr", "target_language": "de"}
    line, target = "Les enfants jouaient dans le jardin", "Das Haus ist wunderbar"
    scored = translator.score(line, target, return_alignment=True, return_attention=True, **options)
    tokenizer = translator.model.source_tokenizer
    words = np.array(tokenizer.words_of(line))
    suffix = 2 if model.family == "mbart" else 1
    weights = scored.attention[:, -suffix - len(words) : -suffix]
    rows = np.array([*translator.model.target_tokenizer.words_of(target), -1])
    expected = [
        (np.argmax([weights[rows == t][:, words == s].sum() for s in range(6)]), t)
        for t in range(4)
    ]
    assert scored.alignment == expected


def always_unknown(family, folder):
    """Returns a translator whose best token is always the unknown one."""
    model = seeded_model(family)
    path = model.copy_to(folder) / "model.safetensors"
    tensors = safetensors.numpy.load_file(path)
    tensors["final_logits_bias"][0, model.tokenizer.unk_token_id] = 50
    safetensors.numpy.save_file(tensors, path)
    return Translator(folder, compute_type="float32", threads=1), model.tokenizer.unk_token_id


@pytest.mark.parametrize("family", ["marian", "bart"])
def test_unknown_tokens_can_be_replaced_or_disabled(family, tmp_path):
    translator, unknown = always_unknown(family, tmp_path)
    options = {"max_decoding_length": 5}
    assert translator.translate("é", **options).text == ""
    assert unknown not in best_ids(translator.translate(["é"], disable_unk=True, **options))[0]
    token = "Ã©" if family == "bart" else "é"
    (result,) = translator.translate_batch([[token]], replace_unknowns=True, **options)
    assert set(result.text) == {"é"}


def test_an_unknown_token_is_no_word_of_the_output(tmp_path):
    translator, _ = always_unknown("marian", tmp_path)
    target = ["▁", "<unk>", "▁the", "</s>"]
    (scored,) = translator.score([LINES[1]], [target], return_alignment=True)
    assert scored.text == "the"
    assert [word for _, word in scored.alignment] == [0]


@pytest.mark.parametrize("family", ["marian", "bart", "nllb", "t5", "mt5"])
def test_unknown_text_is_carried(family):
    translator = open_family(family)
    options = {"max_decoding_length": 8, "carry_unknown_text": True}
    options |= seeded_model(family).languages
    plain = translator.translate("la gare", **options).text
    assert translator.translate("🙂 la gare 🎉", **options).text.split() == [
        "🙂",
        *plain.split(),
        "🎉",
    ]
    assert "東京" in translator.translate("la 東京 gare", **options).text
    # The model can read all of this, so nothing is taken out.
    line = "Où est le marché, Zwölf" if family != "marian" else "Où est le marché"
    assert translator.translate(line, **options) == translator.translate(
        line, **options | {"carry_unknown_text": False}
    )


@pytest.mark.parametrize(("family", "letter"), [("bart", "Ġ"), ("mbart", "X")])
def test_the_alphabet_is_that_of_text_and_not_of_token_names(family, letter):
    model = open_family(family).model
    assert letter in "".join(model.source_tokenizer.tokens)
    assert not model.source_tokenizer.alphabet.spells(letter)


@pytest.mark.parametrize("family", ["bart", "t5", "marian"])
@pytest.mark.parametrize("prefix", ["summarize: ", "summarize:", "Q:\n", " a  b  ", " ", "a\n\n"])
def test_a_source_prefix_is_read_as_if_it_began_the_line(family, prefix):
    model, translator = seeded_model(family), open_family(family)
    targets = [[5, 6, 7]] * len(LINES)
    scored = translator.score(LINES, targets, source_prefix=prefix)
    for line, hypothesis in zip(LINES, scored, strict=True):
        log_probs, _ = model.forward(model.source_ids(prefix + line), [5, 6, 7])
        assert hypothesis.token_log_probs == pytest.approx(log_probs, abs=2e-5)
    options = {"max_decoding_length": 6, "return_alignment": True, **AS_WRITTEN}
    results = translator.translate([*LINES, " "], source_prefix=prefix, **options)
    whole = translator.translate([prefix + line for line in LINES], **options)
    assert [each.score for each in results] == [*(each.score for each in whole), 0]
    for line, result in zip(LINES, results, strict=False):
        assert all(word < len(line.split()) for word, _ in result.hypotheses[0].alignment)


def test_a_source_prefix_counts_towards_the_limit():
    with pytest.raises(InputError, match="leaves no room"):
        open_family("bart").translate("a", source_prefix="a " * 100)


def test_special_tokens_in_a_line_are_text():
    translator = open_family("nllb")
    line, options = "a </s> <pad> deu_Latn", seeded_model("nllb").languages
    scored = translator.score(line, line, return_attention=True, **options)
    assert translator.model.target_tokenizer.special_ids.isdisjoint(scored.ids[:-1])
    assert scored.attention.shape == (len(scored.ids), len(scored.ids) + 1)


def test_languages_are_checked():
    translator = open_family("nllb")
    with pytest.raises(InputError, match="needs target_language: choose from .*deu_Latn"):
        translator.translate("a", source_language="fr")
    with pytest.raises(InputError, match="has no target_language 'xx'"):
        translator.translate("a", source_language="fr", target_language="xx")
    short, long, other = (
        translator.translate("a", source_language="fr", target_language=code)
        for code in ("de", "deu_Latn", "it")
    )
    assert short == long != other
    with pytest.raises(InputError, match="target_language is for pretrained"):
        Translator().translate("a", target_language="de")


def test_only_translations_are_split_into_sentences():
    translator, sentences = open_family("flan"), ["The dog is lazy.", "The fox jumps."]
    options = {"max_decoding_length": 6, "min_decoding_length": 6}
    assert len(best_ids(translator.translate([" ".join(sentences)], **options))[0]) == 6
    options |= {"source_language": "en", "target_language": "de"}
    first, second = best_ids(translator.translate(sentences, **options))
    assert best_ids(translator.translate([" ".join(sentences)], **options)) == [first + second]


def test_scoring_text_adds_eos(model, translator):
    scored = translator.score(LINES[0], "Das Haus", **model.languages)
    assert (scored.text, scored.ids[-1]) == ("Das Haus", model.eos_id)
    log_probs, _ = model.forward(model.source_ids(LINES[0]), scored.ids)
    assert scored.log_prob == pytest.approx(log_probs.sum(), abs=1e-4)
    assert scored.score == pytest.approx(scored.log_prob / len(model.forced + scored.ids))
    assert not scored.truncated


def test_tokens_ids_and_padded_tensors(model, translator, options):
    tokenizer = translator.model.source_tokenizer
    expected = translator.translate(LINES, protect=False, **options)
    ids = tokenizer.encode(LINES)
    padded = torch.nn.utils.rnn.pad_sequence(
        list(map(torch.tensor, ids)), True, model.module.config.pad_token_id
    )
    assert translator.translate_batch(ids, **options) == expected
    assert translator.translate_batch(padded, **options) == expected
    assert translator.translate_batch(tokenizer.split(LINES), **options) == expected
    with pytest.raises(InputError, match="runs its own encoder"):
        translator.decode(np.zeros((1, 2, 42), np.float32), **options)


def test_generate_tokens(translator, options):
    for line in LINES:
        best = translator.translate(line, **options).hypotheses[0]
        steps = list(translator.generate_tokens(line, **options))
        assert [step.id for step in steps] == best.ids
        assert [step.log_prob for step in steps] == best.token_log_probs
        assert "".join(step.text for step in steps) == best.text
        assert [step.is_last for step in steps] == [False] * (len(steps) - 1) + [True]


def test_generate_tokens_is_greedy_whatever_the_config_says(tmp_path):
    folder = seeded_model("t5").copy_to(tmp_path, generation={"num_beams": 4, "max_length": 9})
    translator = Translator(folder)
    (ids,) = best_ids(translator.translate(LINES[:1], beam_size=1))
    for options in ({}, {"beam_size": None}):
        assert [step.id for step in translator.generate_tokens(LINES[0], **options)] == ids


def test_streams_threads_and_tasks(translator, options):
    lines = [*LINES, "", *LINES]
    expected = translator.translate(lines, **options)
    assert expected[len(LINES)].text == ""
    assert list(translator.translate_iterable(iter(lines), **options)) == expected
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda line: translator.translate(line, **options), lines)) == expected

    async def translate_all():
        return await asyncio.gather(*(translator.translate_async(x, **options) for x in lines))

    assert asyncio.run(translate_all()) == expected


def test_tasks_that_leave_the_beam_to_the_model_do_not_share_a_batch_with_others():
    translator = open_family("flan")
    calls = [{"beam_size": size, "max_decoding_length": 12} for size in (None, 5)] * 20
    expected = [translator.translate([LINES[0]], **options)[0] for options in calls]
    assert expected[0] != expected[1]

    async def translate_all():
        return await asyncio.gather(*(translator.translate_async(LINES[0], **x) for x in calls))

    assert asyncio.run(translate_all()) == expected


def test_pickling(translator, options):
    copied = pickle.loads(pickle.dumps(translator))
    assert copied.translate(LINES, **options) == translator.translate(LINES, **options)
    assert copied.models.digest() == translator.models.digest()


def test_an_ensemble_averages_probabilities(model, options):
    other = seeded_model(model.family, seed=1, d_model=30)
    ensemble = Translator([model.folder, other.folder], compute_type="float32", threads=1)
    options |= {"beam_size": 3, "min_decoding_length": 5, "return_attention": True}
    best = ensemble.translate(LINES[0], **options).hypotheses[0]
    (one, attention), (two, _) = (
        each.forward(model.source_ids(LINES[0]), best.ids) for each in (model, other)
    )
    expected = np.logaddexp(one, two) - np.log(2)
    assert best.token_log_probs[:-1] == pytest.approx(expected[:-1], abs=2e-5)
    assert abs(best.attention - attention).max() < 3e-6


def test_models_that_read_other_ids_make_no_ensemble():
    for other in (seeded_model("bart").folder, None):
        with pytest.raises(ModelError, match="same source ids"):
            Translator([seeded_model("t5").folder, other])
