"""Text as people type and save it."""

import gzip
import itertools
import random

import pytest

from pys2s import InputError, Translator
from pys2s.text.lines import BadLine, line_blocks, read_lines
from pys2s.text.reader import Reader
from pys2s.text.sentences import split_sentences


@pytest.fixture(scope="module")
def translator():
    return Translator(threads=1)


def saved(tmp_path, data, name="text"):
    (tmp_path / name).write_bytes(data)
    return tmp_path / name


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\xef\xbb\xbf", []),
        (b"\n", [""]),
        (b"a\n\n\nb", ["a", "", "", "b"]),
        (b"\xef\xbb\xbfa\r\nb\r\n", ["a", "b"]),
        ("a\rb\x85c\u2028d\fe\0f\ng\n".encode(), ["a\rb\x85c\u2028d\fe\0f", "g"]),
    ],
)
def test_only_lf_ends_a_line(tmp_path, data, lines):
    assert read_lines(saved(tmp_path, data)) == lines
    assert read_lines(saved(tmp_path, gzip.compress(data), "text.gz")) == lines


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_another_encoding_is_named_and_can_be_asked_for(tmp_path, encoding):
    path = saved(tmp_path, "Oui, bien.\r\nC'est l'été.\r\n".encode(encoding))
    with pytest.raises(InputError, match=r"text, line \d .*--encoding"):
        read_lines(path)
    assert read_lines(path, encoding) == ["Oui, bien.", "C'est l'été."]


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"a\rb\r", "text", "CR alone"),
        (gzip.compress(b"a\n" * 99, mtime=0)[:-6], "text.gz", "text.gz: .*ended"),
        (b"plain\n", "text.gz", "text.gz: Not a gzipped"),
    ],
)
def test_a_fault_of_the_whole_file(tmp_path, data, name, message):
    with pytest.raises(InputError, match=message):
        read_lines(saved(tmp_path, data, name))


@pytest.mark.parametrize("seed", range(20))
def test_lines_do_not_depend_on_where_blocks_end(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr("pys2s.text.reader._BLOCK_BYTES", rng.randint(1, 40))
    monkeypatch.setattr("pys2s.text.lines.MAX_LINE_LENGTH", 12)
    lines = ["".join(rng.choices("aé😀 ", k=rng.choice((0, 3, 12, 13, 70)))) for _ in range(30)]
    end = rng.choice(("\n", "\r\n"))
    path = saved(tmp_path, (end.join(lines) + end).encode())
    found = [line for block in line_blocks(Reader(path)) for line in block]
    assert [None if isinstance(line, BadLine) else line for line in found] == [
        line if len(line) <= 12 else None for line in lines
    ]


@pytest.mark.parametrize(
    "parts",
    [
        ["M. Dupont est là."],
        ["J. K. Rowling a 3.5 livres, etc."],
        ["Il pleut. ", "Je reste ici ! ", "Et toi ?"],
        ["Le Dr. Martin dort. ", "Mme. Petit lit. 😀"],
        ["Je mange. "] * 1000,
        ["« Il pleut. ", "Je reste. ", "Tu pars. »"],
        ["Il dit : ", '"Il pleut. ', 'Je reste." ', "Puis il part."],
        ["(Il pleut. ", "Je reste.)"],
        ["« Viens ! » dit-il."],
        ["Qui est-ce ? ", "c'est mon frère."],
        ["BON VOL. ", "NOUS PARTONS AVEC MME. PETIT."],
        ["Bon vol. ", "Lis le vol. II de Yahoo! ce soir."],
        ["Il pleut… ", "Je reste."],
        ["Je suis fatigué...", "mais je travaille."],
    ],
)
def test_sentences_are_found(parts):
    assert split_sentences("".join(parts), "fr") == parts


def test_several_sentences_give_one_hypothesis_with_summed_scores(translator):
    parts = ["Il fait froid.", "Où est la gare ?", "Il fait froid."]
    options = {"return_attention": True, "return_alignment": True}
    singles = [result.hypotheses[0] for result in translator.translate(parts, **options)]
    (joined,) = translator.translate(" ".join(parts), **options).hypotheses
    assert joined.text == " ".join(each.text for each in singles)
    assert joined.ids == [id for each in singles for id in each.ids]
    assert joined.score == pytest.approx(sum(each.score for each in singles))
    assert joined.log_prob == pytest.approx(sum(each.log_prob for each in singles))
    assert len(joined.attention) == len(joined.ids)
    assert [target for _, target in joined.alignment] == list(range(len(joined.text.split())))
    assert joined.alignment[-1][0] >= 8


def test_what_never_splits(translator):
    line, eos = "Il fait froid. Je suis ici.", translator.model.config.eos_id
    assert translator.translate(line, split_sentences=False).hypotheses[0].ids.count(eos) == 1
    assert translator.score(line, "It's cold. I'm here.").ids.count(eos) == 1


FOUR = ["Il pleut.", "Je dors.", "J'ai une voiture.", "Il lit un livre."]


def test_the_n_best_lists_of_sentences_are_merged(translator):
    lists = [result.hypotheses for result in translator.translate(FOUR, num_hypotheses=4)]
    ways = sorted(itertools.product(*lists), key=lambda way: -sum(each.score for each in way))
    merged = translator.translate(" ".join(FOUR), num_hypotheses=4).hypotheses
    assert [each.text for each in merged] == [" ".join(h.text for h in way) for way in ways[:4]]


def test_every_sample_has_every_sentence(translator):
    result = translator.translate(" ".join(FOUR), sampling_topk=3, num_hypotheses=6, seed=1)
    assert [each.ids.count(translator.model.eos_id) for each in result.hypotheses] == [4] * 6
    assert result.score == max(each.score for each in result.hypotheses)


def test_a_prefix_goes_to_the_first_sentence_and_a_phrase_where_it_fits(translator):
    expected = [
        translator.translate(FOUR[0], target_prefix="It"),
        translator.translate(FOUR[1]),
        translator.translate(FOUR[2], required_phrases=["truck"]),
        translator.translate(FOUR[3], required_phrases=["reading"]),
    ]
    options = {"target_prefix": "It", "required_phrases": ["reading", "truck"]}
    text = translator.translate(" ".join(FOUR), **options).text
    assert text == " ".join(each.text for each in expected)


def test_repeated_lines_are_translated_once_but_share_nothing(translator, monkeypatch):
    counts, submit = [], translator.engine.submit

    def counted(request, *arguments):
        counts.append(len(request.search.lengths))
        return submit(request, *arguments)

    monkeypatch.setattr(translator.engine, "submit", counted)
    first, second, _ = translator.translate(["Je dors.", "Je dors.", "Il pleut. Je dors."])
    first.hypotheses[0].ids.clear()
    translator.translate(["Je dors."] * 3, sampling_temperature=1)
    assert counts == [2, 3] and second.hypotheses[0].ids


def test_a_bad_line_can_be_skipped(translator):
    results = list(translator.translate_iterable(["Oui.", "oui " * 5000, None, "Oui."], "skip"))
    assert [bool(result.error) for result in results] == [False, True, True, False]
    assert [result.text for result in results] == [results[0].text, "", "", results[0].text]


@pytest.mark.parametrize("space", "\u00a0\u202f\u2009\u3000\x85")
def test_any_space_may_stand_before_a_full_stop(translator, space):
    assert translator.translate(f"Plan B{space}. Oui.") == translator.translate("Plan B . Oui.")


@pytest.mark.parametrize("language", ["fr", "en", "de", "ja", "ru"])
def test_the_sentences_of_any_line_add_up_to_it(language):
    rng = random.Random(language)
    bits = [*"....!?…。 \t\u00a0\u2028«»()'’-1ÉßİB中😀\u0301\u200b", "M", "Oui", "etc", " A"]
    for _ in range(2000):
        line = "".join(rng.choices(bits, k=rng.randint(1, 14)))
        assert "".join(split_sentences(line, language)) == line


def test_a_panic_of_the_segmenter_fails_only_its_line(translator, monkeypatch):
    def panic(*_):
        raise type("PanicException", (BaseException,), {})

    monkeypatch.setattr("sentencex.segment", panic)
    bad, good = translator.translate_iterable(["Oui. Non.", "Il pleut."], on_error="skip")
    assert "cannot be split into sentences" in bad.error and good.text == "It's raining."


def test_a_long_run_of_combining_marks_is_refused(translator, tmp_path):
    line = "a" + "\u0301\u0316" * 500_000
    for call in (
        lambda: translator.translate(line),
        lambda: translator.score("Oui.", line),
        lambda: translator.translate("Oui.", target_prefix=line),
        lambda: translator.translate("Oui.", glossary={line: "a"}),
        lambda: read_lines(saved(tmp_path, line.encode())),
    ):
        with pytest.raises(InputError, match="more than 256 combining marks in a row"):
            call()
    assert translator.translate("Oui" + "\u0301\u0316" * 128 + " " + "😀" * 300).text


def test_attention_for_a_very_long_line_is_refused(translator):
    with pytest.raises(InputError, match="with return_attention the limit for a line is 16,384"):
        translator.translate("Il pleut. " * 100_000, return_attention=True)
