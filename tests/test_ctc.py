"""CTC's prefix search against enumeration and a plain search; and the n-gram model."""

import collections
import gzip
import itertools
import math
import os
import random
import re
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from pys2s import InputError, ModelError, NgramModel, ctc_beam_search
from pys2s.tasks.statistical.kneser_ney import estimate_arpa

LABELS = ["_", "a", "b", "|"]
TEXT = [line.split() for line in ("a b", "ab a", "ab ab b", "ba", "a ab", "a b a", "")]
ARPA = """made by a test
\\data\\
ngram 1=4
ngram 2=1
ngram 3=2

\\1-grams:
-99\t<s>\t-0.5
-1\t</s>
-0.5\ta\t-0.25
-2e-1\tb -0.125

\\2-grams:
-0.3\t<s> a\t-0.1

\\3-grams:
-0.7\t<s> a b
-0.9\ta b a

\\end\\
"""


def emissions(seed, frames, size=4, spread=1.5):
    generator = torch.Generator().manual_seed(seed)
    return (spread * torch.randn(frames, size, generator=generator)).log_softmax(1).numpy()


def enumerated(log_probs, blank=0):
    masses = collections.defaultdict(float)
    for path in itertools.product(range(log_probs.shape[1]), repeat=len(log_probs)):
        ids = tuple(label for label, _ in itertools.groupby(path) if label != blank)
        masses[ids] += math.exp(sum(map(float, log_probs[range(len(path)), path])))
    return {ids: math.log(mass) for ids, mass in masses.items()}


def enumerated_texts(log_probs, labels):
    masses = collections.defaultdict(float)
    for ids, log_prob in enumerated(log_probs).items():
        text = re.sub("[|▁]", " ", "".join(labels[i] for i in ids)).replace("<s>", "")
        masses[" ".join(text.split())] += math.exp(log_prob)
    return {text: math.log(mass) for text, mass in masses.items()}


def spoken(script, labels, sure=0.98):
    """A frame and then a blank for each item, which is a label or some labels' probabilities."""
    rows = []
    for item in itertools.chain.from_iterable((item, "_") for item in script):
        likely = item if isinstance(item, dict) else {item: sure}
        rest = (1 - sum(likely.values())) / (len(labels) - len(likely))
        rows.append([likely.get(label, rest) for label in labels])
    return np.log([rows])


def word_model(words, unknown=-5):
    grams = ["-99 <s>", "-1 </s>", *(f"-1 {word}" for word in words.split())]
    grams += [] if unknown is None else [f"{unknown} <unk>"]
    return NgramModel(["\\data\\", f"ngram 1={len(grams)}", "\\1-grams:", *grams, "\\end\\"])


def best_text(log_probs, labels, **options):
    return ctc_beam_search(log_probs, labels=labels, **options)[0][0].text


def plain_search(log_probs, beam_size):
    beam = {(): (1.0, 0.0)}
    for row in np.exp(log_probs.astype(float)):
        grown = collections.defaultdict(lambda: [0.0, 0.0])
        for ids, (blank, last) in beam.items():
            grown[ids][0] += (blank + last) * row[0]
            for label in range(1, len(row)):
                repeats = ids[-1:] == (label,)
                grown[ids][1] += last * row[label] * repeats
                grown[(*ids, label)][1] += (blank + last * (not repeats)) * row[label]
        beam = dict(sorted(grown.items(), key=lambda item: -sum(item[1]))[:beam_size])
    return {ids: math.log(sum(masses)) for ids, masses in beam.items()}


def test_paths_add_up_and_a_repeat_needs_a_blank():
    two, three = (ctc_beam_search(np.log([[[0.6, 0.4]] * n]), num_hypotheses=9)[0] for n in (2, 3))
    assert [(h.ids, round(math.exp(h.score), 6)) for h in two] == [([1], 0.64), ([], 0.36)]
    assert (three[-1].ids, math.exp(three[-1].score)) == ([1, 1], pytest.approx(0.4 * 0.6 * 0.4))


@pytest.mark.parametrize(("seed", "blank"), [(0, 0), (1, 3), (2, 1)])
def test_a_wide_beam_equals_enumeration(seed, blank):
    log_probs = emissions(seed, 6)
    (found,) = ctc_beam_search([log_probs], None, blank, 2000, 2000)
    assert {tuple(h.ids): h.log_prob for h in found} == pytest.approx(enumerated(log_probs, blank))
    assert [h.score for h in found] == sorted((h.log_prob for h in found), reverse=True)


@pytest.mark.parametrize("seed", range(4))
def test_a_wide_beam_with_a_language_model_and_hot_words_equals_enumeration(seed):
    # With <unk> this likely in every context, it is never raised to its floor.
    arpa = estimate_arpa([*TEXT, ["<unk>"] * 3, ["a", "<unk>", "b", "<unk>", "ab", "<unk>"]], 3)
    log_probs, lm = emissions(seed, 6), NgramModel(arpa)
    expected, known = {}, {"a", "b", "ab", "ba", "bab"}
    by_text = enumerated_texts(log_probs, LABELS)
    for text, log_prob in by_text.items():
        words = text.split()
        spelling = sum(1.5 * (len(w) + min(len(w), 3)) for w in words if w not in known)
        fluency = lm.score(words) - spelling
        expected[text] = log_prob + 0.7 * fluency + 1.5 * len(words) + 3 * words.count("bab")
    options = {"labels": LABELS, "lm": lm, "lm_weight": 0.7, "word_bonus": 1.5}
    options |= {"hot_words": ["bab"], "hot_word_weight": 3, "min_probability": 0}
    (found,) = ctc_beam_search([log_probs], None, 0, 2000, 2000, **options)
    assert {h.text: h.score for h in found} == pytest.approx(expected, abs=1e-4)
    assert found[0].log_prob == pytest.approx(by_text[found[0].text], abs=1e-4)
    assert ctc_beam_search([log_probs], beam_size=40, **options)[0][0].ids == found[0].ids


@pytest.mark.parametrize("labels", [LABELS, ["_", "▁a", "a", "▁", "aa"], ["_", "a", "<s>", " "]])
@pytest.mark.parametrize("seed", range(3))
def test_each_text_comes_once_with_the_sum_of_its_spellings(labels, seed):
    log_probs = emissions(seed, 5, len(labels))
    (found,) = ctc_beam_search([log_probs], None, 0, 4000, 4000, labels=labels)
    expected = enumerated_texts(log_probs, labels)
    assert len(found) == len(expected)
    assert {h.text: h.log_prob for h in found} == pytest.approx(expected)
    assert [h.score for h in found] == sorted((h.log_prob for h in found), reverse=True)


@pytest.mark.parametrize("unknown", [None, -0.5, -5, -99])
@pytest.mark.parametrize("sure", [0.98, 0.9999])
def test_clearly_spoken_words_that_the_model_lacks_are_kept(unknown, sure):
    labels, lm = ["_", "|", *string.ascii_lowercase], word_model("we saw in the park", unknown)
    for said in (
        "we saw kiro zumba flint in the park",
        "the bark",
        "x y z parks",
        "o" * 40 + " we",
    ):
        assert best_text(spoken(said.replace(" ", "|"), labels, sure), labels, lm=lm) == said


def test_unknown_words_are_not_run_together_where_the_space_is_merely_likely():
    labels, said = ["_", "|", *string.ascii_lowercase], "we saw kiro zumba flint"
    clip = spoken(said.replace(" ", "|"), labels, 0.85)
    assert best_text(clip, labels, lm=word_model("we saw", -99)) == said


@pytest.mark.parametrize(
    "pieces",
    [
        ["▁we", "▁are", "▁l", "até", "âte"],
        ["we", "are", "l", "##até", "##âte"],
        ["we▁", "are▁", "l", "até▁", "âte▁"],
        ["we</w>", "are</w>", "l", "até</w>", "âte</w>"],
        ["we", "are", "l@@", "até", "âte"],
        ["Ġwe", "Ġare", "Ġl", "atÃ©", "Ã¢te"],
        ["▁we▁a", "re▁", "l", "até", "âte"],
    ],
)
def test_every_style_of_label_gives_words_for_the_model_and_for_hot_words(pieces):
    labels = ["_", *pieces]
    clip = spoken([*pieces[:3], {pieces[3]: 0.5, pieces[4]: 0.45}], labels)
    assert best_text(clip, labels) == "we are laté"
    assert best_text(clip, labels, lm=word_model("we are lâte")) == "we are lâte"
    assert best_text(clip, labels, hot_words=["lâte"]) == "we are lâte"


def test_labels_for_single_bytes_make_up_letters():
    labels = ["_", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    clip = spoken(["▁a", "<0xC3>", {"<0xA9>": 0.5, "<0xA8>": 0.45}], labels)
    assert best_text(clip, labels) == "aé"
    assert best_text(clip, labels, hot_words=["aè"]) == "aè"


@pytest.mark.parametrize("others", [[], ["|"]])
@pytest.mark.parametrize(
    "options",
    [
        {"lm": "今 天 气 很 好"},
        {"lm": "今 天气 天气很冷 很 好"},
        {"hot_words": ["天气"]},
        {"hot_words": ["今天下", "天气"]},
        {"lm": "今 天 汽 很 好", "hot_words": ["气很"]},
    ],
)
def test_a_script_without_spaces_is_steered_too(others, options):
    labels = ["_", *"今天下气汽很好冷", *others]
    clip = spoken(["今", "天", {"汽": 0.5, "气": 0.45}, "很", "好"], labels)
    assert best_text(clip, labels) == "今天汽很好"
    lm = options.get("lm") and word_model(options["lm"])
    assert best_text(clip, labels, **options | {"lm": lm}) == "今天气很好"


@pytest.mark.parametrize("seed", range(4))
def test_words_without_spaces_are_the_longest_that_the_model_has(seed):
    labels, log_probs = ["_", *"天气好"], emissions(seed, 6)
    words = ["天气好天", "气好", "天气", "天", "气", "好"]
    lm = NgramModel(estimate_arpa([words, words[::-2]], 2))
    expected = {}
    for text, log_prob in enumerated_texts(log_probs, labels).items():
        found = re.findall("|".join(words), text)
        expected[text] = log_prob + 0.7 * lm.score(found) + 2 * len(found)
    options = {"labels": labels, "lm": lm, "min_probability": 0}
    (found,) = ctc_beam_search([log_probs], None, 0, 2000, 2000, **options)
    assert {h.text: h.score for h in found} == pytest.approx(expected, abs=1e-4)
    assert best_text([log_probs], beam_size=100, **options) == found[0].text


def test_a_long_search_frees_the_prefixes_that_it_dropped():
    log_probs = emissions(0, 400, 8, spread=1)
    (found,) = ctc_beam_search([log_probs], None, 0, 300, 300)
    assert {tuple(h.ids): h.score for h in found} == pytest.approx(plain_search(log_probs, 300))
    assert all(h.timestamps == sorted(set(h.timestamps)) for h in found)
    program = """
import resource, numpy, pys2s
clip = numpy.log(numpy.random.default_rng(0).dirichlet(numpy.ones(8), 600))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
pys2s.ctc_beam_search([clip], beam_size=16384)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", program])) < 100_000  # kB


def test_two_models_with_one_relative_name_and_time_are_told_apart(tmp_path, monkeypatch):
    clip = spoken([{"a": 0.48, "b": 0.48}], LABELS)
    for word in "ab":
        (tmp_path / word).mkdir()
        monkeypatch.chdir(tmp_path / word)
        Path("lm").write_text("\n".join(estimate_arpa([[word]], 2)))
        os.utime("lm", (0, 0))
        assert best_text(clip, LABELS, lm="lm") == word


@pytest.mark.parametrize("seed", range(20))
def test_a_narrow_beam_loses_nothing_that_a_plain_search_keeps(seed):
    rng = random.Random(seed)
    log_probs = emissions(seed, 40, rng.choice((2, 5, 30)), rng.choice((0.5, 3, 8)))
    beam = rng.choice((1, 2, 7, 16))
    (found,) = ctc_beam_search([log_probs], None, 0, beam, beam)
    assert {tuple(h.ids): h.score for h in found} == pytest.approx(plain_search(log_probs, beam))
    assert all(h.timestamps == sorted(set(h.timestamps)) for h in found)


@pytest.mark.parametrize("seed", range(6))
def test_a_cut_is_as_if_the_unlikely_labels_were_impossible(seed):
    log_probs = (torch.from_numpy(emissions(seed, 60)) + torch.eye(4)[0] * seed).log_softmax(1)
    kept = log_probs.where(log_probs >= math.log(0.05), -torch.inf)
    (found,) = ctc_beam_search([log_probs], num_hypotheses=16, min_probability=0.05)
    expected = ctc_beam_search([kept], num_hypotheses=16)[0]
    assert [(h.ids, h.timestamps) for h in found] == [(h.ids, h.timestamps) for h in expected]
    assert [h.score for h in found] == pytest.approx([h.score for h in expected])


def test_text_and_timestamps():
    log_probs = (9 * torch.eye(4)[[0, 1, 1, 0, 1, 3, 3, 2, 0]]).log_softmax(1)[None]
    best = ctc_beam_search(log_probs.half(), labels=LABELS)[0][0]
    assert (best.text, best.tokens, best.timestamps) == ("aa b", list("aa|b"), [1, 4, 5, 7])
    assert ctc_beam_search(log_probs, labels=["", "▁a", "▁b", "c"])[0][0].text == "a ac b"


def test_lengths_threads_and_long_clips():
    batch, lengths = (
        np.stack([emissions(seed, 3000, 9) for seed in range(5)]),
        [3000, 0, 1, 77, 2999],
    )
    found = ctc_beam_search(batch, torch.tensor(lengths), threads=2)
    assert found == [ctc_beam_search([c[:n]])[0] for c, n in zip(batch, lengths, strict=True)]
    assert (found[1][0].ids, found[1][0].score) == ([], 0) and -9000 < found[0][0].score < -800


def test_ties_and_impossible_frames():
    (found,) = ctc_beam_search(np.full((1, 5, 6), -math.log(6)), beam_size=4, num_hypotheses=4)
    assert len({tuple(h.ids) for h in found}) == 4
    assert ctc_beam_search(np.full((1, 2, 3), -np.inf)) == [[]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_probs": np.full((2, 3, 4), 0.25)}, "sentence 1 has NaN or a value above 0"),
        ({"log_probs": np.full((2, 3, 4), np.nan)}, "NaN"),
        ({"log_probs": np.zeros((3, 4))}, r"\[batch, time, labels\]"),
        ({"lengths": [4, 1]}, "the batch comes first"),
        ({"blank_id": 4}, "one of the 4 labels"),
        ({"num_hypotheses": 17}, "from 1 to 16"),
        ({"labels": LABELS[:3]}, "but 3 are named"),
        ({"hot_words": ["a"]}, "need the labels"),
        ({"labels": LABELS, "hot_words": "AB"}, "cannot spell the hot word 'AB'"),
        ({"labels": list("_AB|"), "lm": NgramModel(ARPA.split("\n"))}, "check their case"),
    ],
)
def test_a_mistake_is_named(change, message):
    with pytest.raises(InputError, match=message):
        ctc_beam_search(**{"log_probs": np.full((2, 3, 4), -1.4)} | change)


def test_an_arpa_file_backs_off_though_it_lacks_a_context(tmp_path):
    (tmp_path / "lm.gz").write_bytes(gzip.compress(f"\ufeff{ARPA}".replace("\n", "\r\n").encode()))
    lm = NgramModel(tmp_path / "lm.gz")
    sums = {"a b a": 0.3 + 0.7 + 0.9 + 1.25, "b a b": 0.7 + 0.625 + 0.45 + 1.125, "c": 10.5 + 1}
    for text, minus_log10 in sums.items():
        assert lm.score(text.split()) == pytest.approx(-minus_log10 * math.log(10), abs=1e-5)


@pytest.mark.parametrize("order", [1, 2, 4])
def test_an_estimated_model_is_a_distribution(order):
    """The sentences of up to six words hold nearly all the probability, and no more than all."""
    lm, words = NgramModel(estimate_arpa(TEXT, order)), ["a", "b", "ab", "ba", "?"]
    sentences = (each for n in range(7) for each in itertools.product(words, repeat=n))
    assert 0.92 < sum(math.exp(lm.score(each)) for each in sentences) < 1


def test_a_damaged_arpa_file_is_refused_or_works():
    with pytest.raises(ModelError, match="line 10 has no logarithm"):
        NgramModel(ARPA.replace("-0.5\ta", "-0,5\ta").split("\n"))
    with pytest.raises(ModelError, match="iARPA format.*compile-lm"):
        NgramModel(["iARPA", *ARPA.split("\n")])
    refused = 0
    for seed in range(500):
        rng = random.Random(seed)
        place = rng.randrange(len(ARPA))
        text = (
            ARPA[:place]
            + rng.choice(["", " ", "\n", "9", "x", "\\"])
            + ARPA[place + rng.choice((0, 1, 20)) :]
        )
        try:
            assert math.isfinite(NgramModel(text.split("\n")).score(["a", "b", "a", "x"]))
        except ModelError:
            refused += 1
    assert 200 < refused < 500
