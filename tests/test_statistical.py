"""The phrase-based baseline, on a language whose adjectives follow their nouns."""

import itertools
import random

import numpy as np
import pytest

from pys2s import InputError, ModelError, PhraseTranslator, Tokenizer, Translator, train
from pys2s.tasks.statistical import alignment, phrases
from pys2s.tasks.statistical.kneser_ney import estimate_arpa
from pys2s.tasks.statistical.model import PhraseModel, Weights
from tests.test_cli import pys2s

NOUNS, ADJECTIVES, VERBS = (
    [f"{kind}{i}" for i in range(count)] for kind, count in (("n", 12), ("a", 9), ("v", 6))
)
UNSEEN = ("n0 a0 v1 n1", "A0 N0 V1 N1")


def pairs(count):
    rng = random.Random(0)
    for _ in range(count):
        groups = [[rng.choice(NOUNS), *rng.sample(ADJECTIVES, rng.randint(0, 1))] for _ in range(2)]
        verb = rng.choice(VERBS)
        target = [*groups[0][::-1], verb, *groups[1][::-1]]
        if (groups[0], verb) != (["n0", "a0"], "v1"):
            yield " ".join([*groups[0], verb, *groups[1]]), " ".join(target).upper()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("statistical")
    for name, lines in zip(("s", "t"), zip(*pairs(1500), strict=True), strict=True):
        (folder / name).write_text("\n".join(lines))
    files = {"source": folder / "s", "target": folder / "t", "output": folder / "model"}
    train(**files, preset="statistical", tokenizer="whitespace")
    return folder


def test_em_finds_the_links_that_cross():
    sources, targets = (
        [line.lower().split() for line in side] for side in zip(*pairs(500), strict=True)
    )
    ids = {word: i for i, word in enumerate(NOUNS + ADJECTIVES + VERBS)}
    found = alignment.align(
        *([[ids[w] for w in line] for line in side] for side in (sources, targets))
    )
    right = [
        len(links) == len(source) and all(source[i] == target[j] for i, j in links)
        for links, source, target in zip(found, sources, targets, strict=True)
    ]
    assert sum(right) > 0.97 * len(right)


@pytest.mark.parametrize("seed", range(20))
def test_the_spans_are_those_that_no_link_leaves(seed):
    rng = random.Random(seed)
    links = {(rng.randrange(8), rng.randrange(9)) for _ in range(rng.randint(0, 7))}
    expected = set()
    for source, target in itertools.product(
        *(itertools.combinations(range(n), 2) for n in (9, 10))
    ):
        inside = [(i in range(*source), j in range(*target)) for i, j in links]
        short = max(source[1] - source[0], target[1] - target[0]) <= phrases.LONGEST
        if short and (True, True) in inside and all(a == b for a, b in inside):
            expected.add((*source, *target))
    assert sorted(phrases.spans(links, 8, 9)) == sorted(expected)


@pytest.mark.parametrize(("jump", "expected"), [(0.1, "z y x w"), (9.0, "x y z w")])
def test_the_language_model_reorders_unless_jumps_cost_more(jump, expected):
    tokenizer = Tokenizer("whitespace", list("?abcxyzw"), special_ids=[])
    ids = np.int32([[1], [2], [3]])
    table = phrases.PhraseTable(ids, ids + 3, np.zeros((3, 4), np.float32))
    arpa = list(estimate_arpa([list("zyxw")] * 9, 2))
    model = PhraseModel(tokenizer, table, arpa, Weights(jump=jump))
    assert PhraseTranslator(model).translate("a b c w").text == expected  # w is copied


def test_it_translates_a_new_sentence_on_any_threads(folder):
    lines = [UNSEEN[0], "", " ".join([UNSEEN[0]] * 300)]
    one, two = (PhraseTranslator(folder / "model", threads).translate(lines) for threads in (1, 2))
    assert one == two and [result.text for result in one[:2]] == [UNSEEN[1], ""]
    assert sorted(one[2].text.split()) == sorted(UNSEEN[1].split() * 300)


def test_the_commands_take_it(folder):
    result = pys2s(
        "translate",
        "model",
        "-o",
        "out",
        "--on-error",
        "skip",
        cwd=folder,
        given=f"{UNSEEN[0]}\n{'n0 ' * 5000}\n".encode(),
    )
    assert (
        folder / "out"
    ).read_text() == f"{UNSEEN[1]}\n\n" and b"line 2 has 5000" in result.stderr
    measured = pys2s("evaluate", "model", "--source", "s", "--reference", "t", cwd=folder).stdout
    assert float(measured.splitlines()[2].split()[1]) > 98


def test_options_that_are_set_to_their_usual_values_are_accepted(folder):
    translator = PhraseTranslator(folder / "model")
    usual = {"length_penalty": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
    assert translator.translate("n0", **usual) == translator.translate("n0")
    with pytest.raises(InputError, match="does not take length_penalty"):
        translator.translate("n0", length_penalty=0)


def test_what_it_cannot_do_is_named(folder):
    with pytest.raises(ModelError, match="is a statistical model"):
        Translator(folder / "model")
    with pytest.raises(InputError, match="does not take coverage_penalty"):
        PhraseTranslator(folder / "model").translate("n0", coverage_penalty=1)
    with pytest.raises(InputError, match="does not take epochs"):
        train(source="s", target="t", output="m", preset="statistical", epochs=3)
