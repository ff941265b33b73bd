"""The rules of docs/definitions.md, on every back end."""

import itertools
import math

import pytest
import torch

from pys2s import ModelError
from tests import models, reference

NO = models.IMPOSSIBLE


def search(target, module, **options):
    options.setdefault("num_hypotheses", options.get("beam_size", 5))
    return target.translator(module).translate_batch([[1]], **options)[0]


def ids_of(translation):
    return [hypothesis.ids for hypothesis in translation.hypotheses]


@pytest.mark.parametrize("length_penalty", [0, 0.6, 1, 2])
def test_a_wide_beam_lists_every_output_in_order(target, length_penalty):
    # A second-order term keeps outputs with the same bigrams from tying.
    module = models.bigram(torch.randn(4, 4), [0.3, -0.2, 0.5, 0.1])
    module.decoder.cells[0].weight_hh.data[8:].normal_()
    outputs = [[*words, 0] for n in (1, 2, 3) for words in itertools.product((1, 2, 3), repeat=n)]
    outputs += [list(words) for words in itertools.product((1, 2, 3), repeat=4)]

    def score(ids):
        log_probs = module(module.encode([[1]]), torch.tensor([ids]))[0].log_softmax(1)
        return log_probs[range(len(ids)), ids].sum().item() / len(ids) ** length_penalty

    result = search(
        target, module, beam_size=128, max_decoding_length=4, length_penalty=length_penalty
    )
    assert ids_of(result) == sorted(outputs, key=score, reverse=True)
    assert sum(hypothesis.truncated for hypothesis in result.hypotheses) == 81


def test_a_beam_wider_than_the_vocabulary_gives_no_filler(target):
    result = search(
        target, models.bigram([[0, 0], [0, 1]], [0, 0]), beam_size=20, max_decoding_length=3
    )
    assert sorted(ids_of(result)) == [[1, 0], [1, 1, 0], [1, 1, 1]]
    assert all(math.isfinite(hypothesis.score) for hypothesis in result.hypotheses)


@pytest.mark.parametrize("beam_size", [12, 100, 256])
def test_wide_beams_over_many_tiles(target, beam_size):
    module = models.preset("luong", vocab_size=700)
    result = search(target, module, beam_size=beam_size, max_decoding_length=3)
    expected = reference.translate(module, [1], beam_size, 3)
    assert [h.score for h in result.hypotheses] == pytest.approx(
        [f.score for f in expected], abs=1e-5
    )
    assert sorted(ids_of(result)) == sorted(found.ids for found in expected)


def test_num_hypotheses_only_cuts_the_list(target):
    translator, sources = target.translator(models.preset("bahdanau")), models.sentences(4)
    one, five = (translator.translate_batch(sources, num_hypotheses=n) for n in (1, 5))
    assert [t.hypotheses for t in one] == [t.hypotheses[:1] for t in five]


def test_the_search_goes_on_while_a_live_hypothesis_leads(target):
    # [1, EOS] and [1, 5, EOS] end while the likelier chain 2, 3, 4, 6 is under way.
    logits = torch.full((7, 7), -30.0)
    for previous, following in [(1, 0), (1, 5), (5, 0), (2, 3), (3, 4), (4, 6), (6, 0)]:
        logits[previous, following] = 0
    logits[1, 5] = -1
    logits[3, 0] = -2
    module = models.bigram(logits, [-30, 0, 0.5, -30, -30, -30, -30])
    result = search(target, module, beam_size=2)
    assert ids_of(result)[0] == [2, 3, 4, 6, 0]
    reference.assert_same(result, reference.translate(module, [1], 2))


@pytest.mark.parametrize("ids", [{"bos_id": 0}, {"pad_id": 0}, {}])
def test_sentences_end_when_special_tokens_are_shared_or_absent(target, ids):
    module = models.bigram([[0, 5, 0], [5, 0, 0], [5, 0, 0]], [0, 5, 0], **ids)
    assert ids_of(search(target, module, beam_size=2))[0] == [1, 0]


def test_padding_and_bos_are_never_produced_but_keep_their_probability(target):
    module = models.bigram([[1, 9, 9, 0]] * 4, [1, 9, 9, 0], pad_id=1, bos_id=2)
    (best,) = search(target, module, beam_size=1).hypotheses
    assert best.ids == [3, 0]
    assert best.token_log_probs[0] == pytest.approx(-math.log(math.e + 2 * math.e**9 + 1), abs=1e-4)


def test_at_least_one_token_comes_before_eos(target):
    assert ids_of(search(target, models.bigram([[9, 0, 1]] * 3, [9, 0, 1]), beam_size=1)) == [
        [2, 0]
    ]


def test_a_vocabulary_of_only_eos_gives_no_hypothesis(target):
    result = search(target, models.bigram([[0]], [0]))
    assert (result.hypotheses, result.text, result.score) == ([], "", -math.inf)


def test_a_sentence_does_not_depend_on_its_batch_or_the_threads(cpu):
    module = models.preset(
        "luong", vocab_size=1500, embedding_size=96, hidden_size=96, score="additive"
    )
    sources = [*models.sentences(40, 1500), list(range(200))]
    for compute_type in ("float32", "default", "int8"):
        one, two = (cpu.translator(module, compute_type, threads) for threads in (1, 2))
        options = {"num_hypotheses": 5, "max_decoding_length": 9}
        together = one.translate_batch(sources, **options)
        assert two.translate_batch(sources[::-1], **options, max_batch_size=7)[::-1] == together
        for translator in (one, two):
            assert [translator.translate_batch([s], **options)[0] for s in sources[:8]] == together[
                :8
            ]


@pytest.mark.parametrize("vocab_size", [5, 300])
def test_ties_go_to_the_better_parent_then_the_lower_token(target, vocab_size):
    module = models.bigram(torch.zeros(vocab_size, vocab_size), [0] * vocab_size)
    result = search(target, module, beam_size=3, length_penalty=0, max_decoding_length=4)
    assert ids_of(result) == [[1, 0], [1, 1, 0], [1, 1, 1, 0]]


def test_ties_among_more_candidates_than_fit_in_shared_memory(target):
    module = models.preset("luong", vocab_size=5000)
    module.decoder.output.weight.data.zero_()
    module.decoder.output.bias.data.zero_()
    result = search(target, module, beam_size=20, max_decoding_length=1)
    assert ids_of(result) == [[0], *([token] for token in range(4, 23))]


@pytest.mark.parametrize("compute_type", ["float32", "default"])
def test_a_hypothesis_scores_to_its_own_log_probability(target, compute_type):
    translator = target.translator(models.preset("conditional", vocab_size=600), compute_type)
    found = translator.translate_batch([[5, 6, 7]], num_hypotheses=5)[0].hypotheses
    for hypothesis, forced in zip(
        found, translator.score([[5, 6, 7]] * 5, [h.ids for h in found]), strict=True
    ):
        assert forced.token_log_probs == pytest.approx(hypothesis.token_log_probs, abs=1e-5)
        assert (forced.log_prob, forced.score) == pytest.approx(
            (hypothesis.log_prob, hypothesis.score), abs=1e-4
        )
        assert forced.truncated == hypothesis.truncated


def test_each_sentence_stops_at_its_own_limit(target):
    translator = target.translator(models.bigram([[NO, 0, 1]] * 3, [NO, 0, 1]))
    short, long = translator.translate_batch([[1], [1, 2, 3]], beam_size=2)
    assert (ids_of(short), ids_of(long)) == ([[2] * 13], [[2] * 19])
    assert short.hypotheses[0].truncated


def test_scores_that_overflow_raise(target):
    module = models.bigram([[0, 0, 0]] * 3, [0, 1, 0])
    module.decoder.output.weight.data[:] = 3e38
    module.decoder.output.bias.data[:] = 3e38
    module.decoder.output.bias.data[0] = 0
    translator = target.translator(module)
    with pytest.raises(ModelError, match="NaN"):
        translator.translate_batch([[1]])
