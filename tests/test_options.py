"""The decoding options, on both engines and in `beam_search`, against the slow twin."""

import collections
import dataclasses
import math
import random

import pytest
import torch

from pys2s import DecodingOptions, InputError, ModelError, Tokenizer, Translator
from tests import models, reference

OPTIONS = {
    "patience": {"patience": 2.0},
    "impatience": {"patience": 0.4},
    "long": {"min_decoding_length": 6},
    "empty": {"min_decoding_length": 0},
    "coverage": {"coverage_penalty": 0.7},
    "repetition": {"repetition_penalty": 1.8},
    "encouraged": {"repetition_penalty": 0.7},
    "unigrams": {"no_repeat_ngram_size": 1},
    "bigrams": {"no_repeat_ngram_size": 2},
    "prefix": {"target_prefix": [7, 7, 9]},
    "all": {
        "patience": 1.5,
        "min_decoding_length": 4,
        "coverage_penalty": 0.2,
        "repetition_penalty": 1.2,
        "no_repeat_ngram_size": 3,
        "target_prefix": [8],
        "suppress_sequences": [[4], [5, 6]],
    },
}


@pytest.fixture(params=["engine", "beam_search"])
def decode(request, target):
    """Gives each source's hypotheses."""

    def run(modules, sources, lm=None, **options):
        modules = modules if isinstance(modules, list) else [modules]
        if request.param == "beam_search":
            return models.stepped(modules, sources, target.tensors, lm, **options)
        results = target.translator(modules, lm=lm).translate_batch(sources, **options)
        return [result.hypotheses for result in results]

    return run


def with_bos(logits, first):
    """A bigram model that `beam_search` can start: the last token is BOS."""
    rows = [[*row, models.IMPOSSIBLE] for row in [*logits, first]]
    return models.bigram(rows, rows[-1], bos_id=len(first))


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_follows_its_definition(decode, name):
    module, sources, options = models.preset("luong"), models.sentences(3), OPTIONS[name]
    found = decode(module, sources, beam_size=3, num_hypotheses=3, max_decoding_length=9, **options)
    for hypotheses, source in zip(found, sources, strict=True):
        reference.assert_same(hypotheses, reference.translate(module, source, 3, 9, **options))


@pytest.mark.parametrize("name", ["repetition", "bigrams", "all"])
def test_edits_survive_screening(cpu, name):
    module, sources = models.preset("luong", vocab_size=900), models.sentences(4, 900)
    exact, screened = (
        cpu.translator(module, kind).translate_batch(
            sources, max_decoding_length=8, **OPTIONS[name]
        )
        for kind in ("float32", "default")
    )
    assert [t.hypotheses[0].ids for t in screened] == [t.hypotheses[0].ids for t in exact]


def test_suppressed_sequences_never_appear(decode):
    module = models.preset("bahdanau")
    ((best, *_),) = decode(module, [[5, 6]], min_decoding_length=5)
    options = {"suppress_sequences": [best.ids[:2], best.ids[3:4]], "min_decoding_length": 5}
    (found,) = decode(module, [[5, 6]], num_hypotheses=5, max_decoding_length=12, **options)
    assert found[0].ids != best.ids
    reference.assert_same(found, reference.translate(module, [5, 6], 5, 12, **options))


def test_each_sentence_has_its_own_prefix(decode):
    module, sources, prefixes = models.preset("cho"), models.sentences(3), [[9, 8], None, [4]]
    found = decode(module, sources, target_prefix=prefixes, max_decoding_length=7)
    for hypotheses, source, prefix in zip(found, sources, prefixes, strict=True):
        expected = reference.translate(module, source, 5, 7, target_prefix=prefix or ())
        reference.assert_same(hypotheses, expected[:1])


@pytest.mark.parametrize(("members", "lm_weight"), [(2, 0), (1, 0.8), (3, 0.3)])
def test_ensembles_and_fusion(decode, members, lm_weight):
    modules = [models.preset(name, 37) for name in ("luong", "conditional", "cho")[:members]]
    lm, sources = models.preset("lm", 37) if lm_weight else None, models.sentences(2)
    options = {"repetition_penalty": 1.3} | ({"lm_weight": lm_weight} if lm else {})
    found = decode(
        modules, sources, lm, beam_size=4, num_hypotheses=4, max_decoding_length=6, **options
    )
    for hypotheses, source in zip(found, sources, strict=True):
        expected = reference.translate(modules[0], source, 4, 6, 1, modules[1:], lm, **options)
        reference.assert_same(hypotheses, expected)


def test_a_penalty_or_fusion_changes_the_winner_but_not_its_log_probability(target):
    module = with_bos([[0, 0, 0], [0, 2, 1], [0, 1, 0]], [0, 2, 0])
    lm = with_bos([[0, 0, 0], [0, -5, 3], [3, -5, 0]], [0, -5, 3])
    lm.config = dataclasses.replace(lm.config, encoder=None)
    translator, wide = target.translator(module, lm=lm), {"beam_size": 40, "max_decoding_length": 4}
    plain, penalised, fused = (
        translator.translate_batch([[1]], **wide | options)[0].hypotheses[0]
        for options in (
            {"lm_weight": 0},
            {"lm_weight": 0, "repetition_penalty": 20},
            {"lm_weight": 2},
        )
    )
    assert plain.ids == [1] * 4 and plain.ids not in (penalised.ids, fused.ids)
    for best in (penalised, fused):
        (forced,) = target.translator(module).score([[1]], [best.ids])
        assert best.log_prob == pytest.approx(forced.log_prob, abs=1e-5)


def test_models_that_do_not_fit_together_are_refused():
    luong = models.preset("luong")
    for model, lm, message in [
        ([luong, models.preset("sutskever")], None, "same source ids"),
        (luong, models.preset("lm", 31), "same target vocabulary"),
        (luong, luong, "language model"),
        ([], None, "at least one"),
    ]:
        with pytest.raises(ModelError, match=message):
            Translator(model, lm=lm)


def test_a_wide_beam_finds_every_output_with_the_required_phrases(decode):
    module, phrases = models.preset("luong", 7), [[4, 5], [0]]
    (found,) = decode(
        module,
        [[5]],
        beam_size=256,
        num_hypotheses=256,
        max_decoding_length=4,
        required_phrases=phrases,
        phrase_length_penalty=1,
    )
    outputs = [
        ids
        for ids in reference.every_output((0, 4, 5, 6), 3, 4)
        if all(reference.holds(ids, p) for p in phrases)
    ]
    scores = [h.score for h in Translator(module).score([[5]] * len(outputs), outputs)]
    assert [h.ids for h in found] == [
        ids for _, ids in sorted(zip(scores, outputs, strict=True), reverse=True)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_required_phrases_are_always_there(decode, seed):
    rng, module = random.Random(seed), models.preset("luong", 200)
    phrases = [
        [[rng.choice((4, 5, 150)) for _ in range(rng.randint(1, 3))] for _ in range(count)]
        for count in (3, 0, 1)
    ]
    found = decode(
        module,
        models.sentences(3),
        beam_size=2 + seed,
        num_hypotheses=2,
        max_decoding_length=9 + seed,
        required_phrases=phrases,
        repetition_penalty=1 + seed / 4,
    )
    for hypotheses, wanted in zip(found, phrases, strict=True):
        assert hypotheses and all(reference.holds(h.ids, p) for h in hypotheses for p in wanted)


@pytest.mark.parametrize(
    "options",
    [
        {"sampling_topk": 0},
        {"sampling_temperature": 0.5},
        {"sampling_topk": 3},
        {"sampling_topp": 0.6},
        {"sampling_topk": 4, "sampling_topp": 0.8, "sampling_temperature": 2.0},
        {"sampling_topk": 2, "suppress_sequences": [[130]]},
    ],
)
def test_samples_follow_the_distribution(decode, target, options):
    draws, logits = 400 if target.name == "emulator" else 4000, torch.full((140,), -40.0)
    logits[[1, 2, 7, 129, 130, 131]] = torch.tensor([0.0, 1.1, 0.4, -0.5, 1.5, 0.8])
    module = with_bos([logits.tolist()] * 140, logits.tolist())
    (found,) = decode(module, [[1]], max_decoding_length=1, num_hypotheses=draws, seed=1, **options)
    logits[sum(options.get("suppress_sequences", []), [])] = -math.inf
    shares, tokens = (
        (logits / options.get("sampling_temperature", 1)).softmax(0).sort(descending=True)
    )
    shares = shares[: options.get("sampling_topk") or 6]
    shares = shares[(shares.cumsum(0) - shares) / shares.sum() < options.get("sampling_topp", 1)]
    expected = dict(zip(tokens.tolist(), (shares / shares.sum()).tolist(), strict=False))
    counts = collections.Counter(h.ids[0] for h in found)
    assert counts.keys() == expected.keys()
    for token, share in expected.items():
        assert abs(counts[token] / draws - share) < 4 * math.sqrt(share * (1 - share) / draws)


def test_draws_depend_on_seed_line_and_sample_alone(target):
    module, sources = models.preset("luong", 300), [[5, 6]] * 3 + models.sentences(3)
    options = {
        "sampling_topp": 0.9,
        "num_hypotheses": 2,
        "max_decoding_length": 6,
        "repetition_penalty": 1.2,
    }

    def draw(translator=None, **more):
        results = (translator or target.translator(module)).translate_batch(
            sources, **options | more
        )
        return [[h.ids for h in result.hypotheses] for result in results]

    drawn = draw(seed=3)
    assert drawn == draw(seed=3, max_batch_size=1) == draw(Translator(module, threads=2), seed=3)
    stepped = models.stepped([module], sources, target.tensors, seed=3, **options)
    assert drawn == [[h.ids for h in hypotheses] for hypotheses in stepped]
    assert len({tuple(ids) for samples in drawn[:3] for ids in samples}) == 6
    assert draw(seed=4) != drawn and draw() != draw()


def test_a_sample_has_the_models_own_log_probability_and_top_1_is_greedy(target):
    translator, sources = (
        target.translator(models.preset("conditional", 600), "default"),
        [[5], [6, 7]],
    )
    drawn = [
        t.hypotheses[0]
        for t in translator.translate_batch(sources, sampling_temperature=3.0, seed=0)
    ]
    for sample, forced in zip(
        drawn, translator.score(sources, [h.ids for h in drawn]), strict=True
    ):
        assert sample.log_prob == pytest.approx(forced.log_prob, abs=5e-3)
    greedy, top = (
        translator.translate_batch(sources, **o) for o in ({"beam_size": 1}, {"sampling_topk": 1})
    )
    assert [t.hypotheses[0].ids for t in greedy] == [t.hypotheses[0].ids for t in top]


def test_unknown_tokens_are_banned_or_replaced(target):
    module = models.preset("luong")
    module.source_tokenizer = module.target_tokenizer = Tokenizer(
        "whitespace", ["<unk>", "<pad>", "<s>", "</s>", *"abcdefghijklmnopqrstuvwxyz"]
    )
    module.decoder.output.bias.data[0] = 9
    translator, words = target.translator(module), ["a", "Zürich", "Köln", "b"]
    line, options = " ".join(words), {"max_decoding_length": 4}
    plain = translator.translate(line, return_attention=True, **options).hypotheses[0]
    assert plain.text == "<unk> <unk> <unk> <unk>"
    assert "<unk>" not in translator.translate(line, disable_unk=True, **options).text
    expected = " ".join(words[i] for i in plain.attention[:, :4].argmax(1))
    assert translator.translate(line, replace_unknowns=True, **options).text == expected
    assert translator.translate_batch([words], replace_unknowns=True, **options)[0].text == expected


def test_options_in_text():
    translator, line = Translator(), "Le chat dort dans la voiture."

    def text(**options):
        return translator.translate(line, **options).text

    assert "cat" in text() and "cat" not in text(suppress_sequences=["cat"]).split()
    assert text(target_prefix="In the car,").startswith("In the car,")
    assert "my truck" in text(required_phrases=["my truck"])
    glossary = {"Voiture": "vehicle", "la voiture rouge": "never", "at": "never"}
    assert "vehicle" in text(glossary=glossary) and "never" not in text(glossary=glossary)
    results = translator.translate([line, line], required_phrases=[["dog"], []])
    assert ["dog" in result.text for result in results] == [True, False]
    best = translator.translate(line, return_alignment=True).hypotheses[0]
    pairs = {(line.split()[s], best.text.split()[t]) for s, t in best.alignment}
    assert {("chat", "cat"), ("voiture.", "car.")} <= pairs and best.attention is None


def test_a_term_takes_the_place_of_the_usual_word_and_stays_whole(target):
    glossary = {"voiture": "van", "livre": "novel", "東京": "Tokyo", "Tom": "Thomas"}
    lines = ["J'ai perdu ma voiture.", "Il lit un livre.", "J'aime 東京."]
    texts = [r.text for r in target.translator(None).translate(lines, glossary=glossary)]
    assert [text.split()[-1] for text in texts] == ["van.", "novel.", "Tokyo."]
    assert not {"car", "book"} & set(" ".join(texts).replace(".", " ").split())


def test_steering_one_line_leaves_the_others_and_carried_text_alone():
    translator, line = Translator(), "Il pleut. Je dors. Où est la gare ?"
    lines, prefixes = [line, "J'aime 東京 beaucoup."], [None, "I like 東京"]
    split, steered = translator.translate(lines, target_prefix=prefixes)
    assert split == translator.translate(line) and steered.text.count("東京") == 1
    assert "Tom" in translator.translate(lines[1], required_phrases=["Tom"]).text
    results = translator.translate_iterable(["Ma voiture.", line], "skip", glossary={"voiture": ""})
    assert [bool(result.error) for result in results] == [True, False]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"required_phrases": ["my dog"], "suppress_sequences": ["dog"]}, "is suppressed"),
        ({"target_prefix": ["a", "b"]}, "2 entries, but there are 1"),
        ({"target_prefix": "a b c d", "max_decoding_length": 2}, "more than its length limit"),
        ({"target_prefix": [3]}, "cannot stand there"),
        ({"required_phrases": ["a"], "beam_size": 1}, "beam search of 2"),
        ({"required_phrases": [""]}, "empty phrase"),
        ({"suppress_sequences": [[10**6]]}, "ids below"),
        ({"suppress_sequences": [["no such token"]]}, "not all tokens"),
        ({"suppress_sequences": 5}, "text or a list"),
        ({"glossary": ["a"]}, "must map"),
        ({"lm_weight": 0.5}, "needs a language model"),
        ({"sampling_temperature": 0.0}, "must be from"),
        ({"min_decoding_length": 9, "max_decoding_length": 3}, "must be from"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Translator().translate("Oui.", **options)


ONES = {"sampling_topk": 1, "sampling_topp": 1, "sampling_temperature": 1}


@pytest.mark.parametrize(
    ("options", "beam", "samples"),
    [
        ({"beam_size": 4} | ONES, 4, False),
        ({"beam_size": 4, "sampling_topk": 1}, 4, False),
        (ONES, 5, False),
        (ONES | {"num_hypotheses": 9}, 1, True),
        ({"sampling_temperature": 1}, 1, True),
        ({"sampling_topk": 10, "beam_size": 1}, 1, True),
    ],
)
def test_a_beam_is_never_silently_dropped(options, beam, samples):
    parsed = DecodingOptions(**options)
    for each in (parsed, DecodingOptions(**parsed.changed()), dataclasses.replace(parsed)):
        assert (each.beam_size, each.sampling) == (beam, samples)
    translator, line = Translator(), "Je ne sais pas du tout ce que tu veux dire."
    if not samples:
        expected = translator.translate(line, beam_size=beam, num_hypotheses=3)
        assert translator.translate(line, **options, num_hypotheses=3) == expected


@pytest.mark.parametrize("sampling", [{"sampling_temperature": 1}, ONES | {"sampling_topp": 0.9}])
@pytest.mark.parametrize("beam", [2, 5])
def test_sampling_with_a_chosen_beam_is_an_error(sampling, beam):
    with pytest.raises(InputError, match=f"cannot be used with a beam_size of {beam}"):
        Translator().translate("Oui.", beam_size=beam, **sampling)


@pytest.mark.parametrize(
    "options",
    [
        {"required_phrases": [[5, 5]], "no_repeat_ngram_size": 1},
        {"required_phrases": [[5, 6, 7, 5, 6]], "no_repeat_ngram_size": 2},
        {"required_phrases": [[5, 6], [5, 7]], "no_repeat_ngram_size": 1},
        {"required_phrases": [[5, 6]], "target_prefix": [5, 7], "no_repeat_ngram_size": 1},
        {"required_phrases": [[5]], "suppress_sequences": [[t, 5] for t in range(30)]}
        | {"target_prefix": [7]},
    ],
)
def test_a_phrase_that_other_options_forbid_is_an_error(options):
    module, sources = models.preset("luong"), models.sentences(2)
    for search in (
        Translator(module).translate_batch,
        lambda s, **o: models.stepped([module], s, **o),
    ):
        with pytest.raises(InputError, match="sentence 1 requires.*no_repeat_ngram_size"):
            search(sources, **options)


def test_a_mistake_in_one_lines_own_options_fails_only_that_line():
    lines, phrases = ["Il pleut 😀", "Il pleut."], [["very big", "very small"], ["raining"]]
    for options in ({"required_phrases": phrases}, {"target_prefix": [[99999], None]}):
        bad, good = Translator().translate_iterable(
            lines, "skip", no_repeat_ngram_size=1, **options
        )
        assert bad.error and good.text == "It's raining."


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("terms", 'voiture\tvan, red\n5 " disque\t"floppy" disk\n'),
        ("terms", '"voiture"\t"van, red"\r\n"5 "" disque"\t"""floppy"" disk"\r\n\t\r\n'),
        ("terms", 'Source\tTarget\nvoiture\tvan, red\t"a\nnote"\n5 " disque\t"""floppy"" disk"\t'),
        ("terms.csv", '\ufeffvoiture,"van, red",1\n"5 "" disque","""floppy"" disk",2\n,,\n'),
        ("terms.CSV", 'voiture;van, red\n"5 "" disque";"""floppy"" disk"\n'),
    ],
)
def test_a_glossary_is_read_as_a_spreadsheet_saved_it(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    glossary = DecodingOptions(glossary=tmp_path / name).glossary
    assert glossary == {"voiture": "van, red", '5 " disque': '"floppy" disk'}
