"""Placeholders, tags, addresses and numbers come through a translation."""

import functools
import random
import re
import xml.etree.ElementTree

import pytest

from pys2s import InputError, Translator
from pys2s.protection.numbers import changed_numbers, find_numbers
from pys2s.protection.patterns import find_markup
from pys2s.protection.spans import Passage, Shown
from pys2s.protection.stand_ins import STAND_INS, Attempt
from tests.pretrained_models import real_folder

LITERALS = [
    *("%1$s", "%(name)s", "{name}", "{0}", "{{user}}", "${total}", "%{count}", "$USER", "%PATH%"),
    *("&amp;", "&#8364;", "`x < 1`", "<code>a  b</code>", '<img src="a.png"/>', "@tom", "user_id"),
    *("https://example.com/a_(b)?c=1#d", "www.example.org", "jean.dupont+a@example.fr"),
    *("rapport-final.pdf", "src/main.py", "/etc/hosts", r"C:\Temp\new.txt", "README.TXT"),
    *("%user_name%", "%<count>d", "%#@files@", ":count", "$user.name", "__USER__", "10⁶", "*.txt"),
    *("<?php echo $a->b; ?>", "src/main/java", "/tmp", "a.py", "photo.JPEG"),
    "{n, plural, one {# a} other {# b}}",
]
FRENCH = [
    "Je veux deux pommes.",
    "Il lit ce livre dans le jardin.",
    "Nous avons perdu la clé de la maison hier soir.",
    "Pourquoi es-tu en retard ? Le train est déjà parti.",
]
ENGLISH = [
    "I want two apples.",
    "He reads this book in the garden.",
    "We lost the key of the house last night.",
    "Why are you late? The train has already left.",
]


@pytest.fixture(scope="module")
def translator():
    return Translator(threads=1)


def decorated(sentence, rng):
    """Returns the sentence with literals, positional placeholders and nested tags, and those."""
    words = sentence.split(" ")
    literals = rng.sample(LITERALS, rng.randint(0, 3))
    for part in [*literals, *rng.sample(["%d", "%s", "{}"], rng.randint(0, 2))]:
        words.insert(rng.randint(0, len(words)), part)
    for opening, closing in rng.sample(
        [("<b>", "</b>"), ("<i>", "</i>"), ('<a href="/x">', "</a>")], 2
    ):
        first = rng.randrange(len(words))
        last = rng.randint(first + 1, min(first + 3, len(words)))
        words[first:last] = [opening + " ".join(words[first:last]) + closing]
    return " ".join(words), literals


def assert_survives(line, literals, output):
    for part in literals:
        assert output.count(part) == line.count(part), (line, output)
        line, output = line.replace(part, ""), output.replace(part, "")
    assert re.findall("%d|%s|{}", output) == re.findall("%d|%s|{}", line), (line, output)
    tags = [re.findall("<[^<>]*>", text) for text in (line, output)]
    assert sorted(tags[0]) == sorted(tags[1]), (line, output)
    xml.etree.ElementTree.fromstring(f"<line>{''.join(tags[1])}</line>")


def check_property(translate, sentences, count):
    rng = random.Random(count)
    cases = [decorated(rng.choice(sentences), rng) for _ in range(count)]
    for (line, literals), result in zip(cases, translate([line for line, _ in cases]), strict=True):
        assert result.text == result.hypotheses[0].text
        for hypothesis in result.hypotheses:
            assert_survives(line, literals, hypothesis.text)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"beam_size": 1},
        {"num_hypotheses": 3},
        {"sampling_temperature": 1.5, "num_hypotheses": 2, "seed": 1},
        {"max_decoding_length": 3},
        {"required_phrases": ["today"], "target_prefix": "Well"},
        {"split_sentences": False, "carry_unknown_text": False, "return_alignment": True},
    ],
    ids=lambda options: "-".join(options),
)
def test_each_span_comes_out_once_and_tags_nest(translator, options):
    check_property(
        functools.partial(translator.translate, **options), FRENCH, 60 if options else 300
    )


def test_each_span_comes_out_once_with_t5():
    t5 = Translator(real_folder("google-t5/t5-small"))
    check_property(functools.partial(t5.translate, target_language="de"), ENGLISH, 40)
    assert t5.translate("Hello {name}, you have <b>two</b> books.", target_language="de").text == (
        "Hallo {name}, Sie haben <b>zwei</b> Bücher."
    )


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Tu as %d messages.", "You have %d messages."),
        ("Je veux <b>deux</b> pommes.", "I want <b>two</b> apples."),
        ("Je veux **deux** pommes.", "I want **two** apples."),
        ("Je lis [ce livre](https://a.org/b).", "I read [this book](https://a.org/b)."),
        ("Tom &amp; Paul sont ici.", "Tom &amp; Paul are here."),
        ("Je veux<c> deux</c><c> pommes</c>.", "I want <c> two</c><c> apples</c>."),
        ("Je veux &lt;b&gt;deux&lt;/b&gt; pommes.", "I want &lt;b&gt;two&lt;/b&gt; apples."),
        ("Je veux <size=20>deux</size> [pommes][a].", "I want <size=20>two</size> [apples][a]."),
        ("J'aime le caf&eacute;.", "I like coffee."),
        ("Je suis fati\u00adgué.", "I'm tired."),
        ("Il est né le 14 juillet 2024.", "He was born on July 14, 2024."),
    ],
)
def test_the_words_around_a_span_are_translated(translator, line, expected):
    assert translator.translate(line).text == expected


@pytest.mark.parametrize(
    "frame",
    [
        *(
            "1. {}",
            "  - {}",
            "• {}",
            "a) {}",
            "## {}",
            "> {}",
            "- [x] {}",
            "→ {} ←",
            "({})",
            "« {} »",
        ),
        *(
            "<p><b>{}</b></p>",
            "**{}**",
            "| {} | 42 |",
            "👩‍👩‍👧 {} 🥶🇫🇷",
            "{0}<br>{0}",
            "{0}\r\n\n{0}",
        ),
        *("<i>{0} {0}</i> {0}", "{0}\t{0}", r"{0}\r\n{0}", "...{}", "<![CDATA[{}]]>", r"\"{}\""),
    ],
)
def test_a_frame_is_kept_and_its_sentence_translated_as_if_alone(translator, frame):
    alone = translator.translate("Il fait froid.").text
    line = frame.format("Il fait froid.")
    result = translator.translate(line, return_alignment=True)
    assert result.text == frame.format(alone)
    sources, targets = zip(*result.hypotheses[0].alignment, strict=True)
    assert list(targets) == list(range(len(result.text.split()))) and max(sources) < len(
        line.split()
    )
    assert "".join(token.text for token in translator.generate_tokens(line)) == (
        translator.translate(line, beam_size=1).text
    )


@pytest.mark.parametrize(
    "line", ["42", "2024-01-05", "-", "...", "3,14 %", "{0}", "你好，世界", *LITERALS]
)
def test_a_line_without_words_is_copied(translator, line):
    assert translator.translate(line).text == line
    assert "".join(token.text for token in translator.generate_tokens(line)) == line


@pytest.mark.parametrize(
    "line",
    [
        "Il est 10 % plus cher, et 50%de plus.",
        "C'est-à-dire : M. Petit, p. ex., à 8 a.m. aux U.S.A.",
        "Si a < b et b > c, oui/non, 5 * 3 (environ) [sic].",
        "Il a <Aucun fichier> et 20 %de plus.",
        "Ça coûte 5 $ ou US$ 7.",
    ],
)
def test_prose_has_no_markup(line):
    assert not list(find_markup(line))


@pytest.mark.parametrize(
    ("source", "kept", "changed"),
    [
        ("1,5", ["1.5", "1,50"], ["15", "1 5", "-1.5", "1.5 1.5", ""]),
        ("2 200 112", ["2,200,112", "2200112", "2.200.112"], ["2,200", "2 201 112"]),
        ("1,500", ["1 500", "1500"], ["1.5", "150"]),
        ("1 234,56", ["1,234.56"], ["123456", "1,234"]),
        ("-5", ["−5", "(-5)"], ["5", "five"]),
        ("3", ["three", "3rd", "trois"], ["thirty", "33", "twenty-three"]),
        ("20 h", ["8 p.m.", "20:00"], ["8", "20 p.m.", "9 pm"]),
        ("7:30 pm", ["19 h 30", "19h30"], ["19 h"]),
        ("05/01/2024", ["1/5/2024"], ["5/1/24"]),
        ("2010-2012", ["from 2010 to 2012"], ["2010"]),
        ("£3m", ["3 millions de livres", "3 M£"], ["3 millions de dollars", "3 millions"]),
        ("007", ["007"], ["7"]),
        ("٤٢", ["42"], ["24"]),
    ],
)
def test_a_number_is_judged_by_its_value(source, kept, changed):
    numbers = list(find_numbers(source))
    assert [text for text in kept + changed if changed_numbers(numbers, text)] == changed


def test_every_number_keeps_its_digits(translator):
    rng = random.Random(0)
    sentences = ["Il a {} livres et {} euros.", "En {}, la ville comptait {} habitants de moins."]
    numbers = [[str(rng.randrange(13, 10 ** rng.randint(2, 12))) for _ in "ab"] for _ in range(100)]
    results = translator.translate([rng.choice(sentences).format(*pair) for pair in numbers])
    for pair, result in zip(numbers, results, strict=True):
        assert set(pair) <= set(re.findall(r"\d+", re.sub(r"(?<=\d),(?=\d{3})", "", result.text)))
    assert "-12,5 °C" in translator.translate("Il fait -12,5 °C ici.").text.replace(".5", ",5")


@pytest.mark.parametrize(
    ("line", "output", "is_accepted"),
    [
        ("le <b>chat</b> très <i>noir</i> dort", "the 605 black 957 big 472 cat 319 sleeps", True),
        ("le <b>chat</b> très <i>noir</i> dort", "the 605 black 472 big 957 cat 319 sleeps", False),
        ("le <b>chat</b> dort", "the 472 319 cat sleeps", False),
        ("le <b>chat</b> dort", "the 472 cat 319 sleeps 319", False),
        ("de {a} à {b} ici", "to 319 from 472 here", True),
        ("de %s à %d ici", "to 319 from 472 here", False),
        ("de {a} à {b} ici", "from 472,319 here", False),
    ],
)
def test_what_may_change_places(line, output, is_accepted):
    passage = Passage(line, tuple(find_markup(line)))
    attempt = Attempt(passage.showing(passage.spans, Shown.STAND_IN), STAND_INS, False)
    assert (not attempt.lost_in(output)) == is_accepted


@pytest.mark.parametrize(
    ("line", "kept"),
    [
        ("J'habite à 東京.", ["東京"]),
        ("J'ai vu Владимир et Σοφία hier.", ["Владимир", "Σοφία"]),
        ("J'aime le ☕ et le thé.", ["☕"]),
        ("J'aime ❤️東京 beaucoup.", ["❤️", "東京"]),
        ("Il dit می\u200cخواهم et ශ්\u200dරී ici.", ["می\u200cخواهم", "ශ්\u200dරී"]),
        ("Je vois " + " et ".join(map(chr, range(0x4E00, 0x4E10))) + " ici.", ["一", "丏"]),
    ],
)
@pytest.mark.parametrize("protect", [True, False])
def test_what_the_model_never_saw_is_carried(translator, line, kept, protect):
    result = translator.translate(line, protect=protect)
    assert [result.text.count(part) for part in kept] == [1] * len(kept)
    assert not {"\ufffd", "⁇"} & set(result.text) and "<unk>" not in result.text


def test_emoji_that_find_no_place_go_to_the_end_and_are_counted(translator):
    emoji = [chr(0x1F600 + i) for i in range(14)]
    result = translator.translate("Je vois " + " et ".join(emoji) + " ici.")
    assert result.unplaced == 14 and result.text.split()[-14:] == emoji


@pytest.mark.parametrize(
    ("line", "glossary", "expected"),
    [
        ("Je vais à Moscou demain.", {"Moscou": "Москва"}, "going to Москва tomorrow."),
        ("J'ai dix euros.", {"euros": "€"}, "I have ten €."),
        ("J'aime le C++.", {"C++": "C++"}, "I like C++."),
        ("J'aime ce Widget.", {"Widget": "Widget™"}, "I like this Widget™."),
        ("J'AI PERDU MA VOITURE.", {"voiture": "van"}, "lost my van."),
        ("Voiture", {"voiture": "van"}, "van"),
        ("J'aime voiture.png.", {"voiture": "van"}, "voiture.png."),
    ],
)
def test_a_glossarys_term_comes_out_once_and_exactly(translator, line, glossary, expected):
    assert translator.translate(line, glossary=glossary).text.endswith(expected)


def test_a_required_phrase_that_is_protected_comes_out_once(translator):
    result = translator.translate("Tu as %d chats. Il pleut.", required_phrases=["%d"])
    assert result.text.count("%d") == 1


def test_protection_can_be_widened_or_turned_off(translator):
    line = "J'aime le chien noir."
    assert "chien noir" not in translator.translate(line).text
    assert "chien noir" in translator.translate(line, protect_patterns=[r"chien \w+", "x*"]).text
    ids = translator.model.source_tokenizer.encode(["1. {a} 42"])
    assert translator.translate(
        ["1. {a} 42"], protect=False, split_sentences=False, carry_unknown_text=False
    ) == (translator.translate_batch(ids))
    for options in (
        {"protect_patterns": ["("]},
        {"protect_patterns": [3]},
        {"protect_patterns": "a", "protect": False},
    ):
        with pytest.raises(InputError, match="protect_patterns"):
            translator.translate(line, **options)


@pytest.mark.parametrize("seed", range(4))
def test_any_line_gets_a_result(translator, seed):
    rng = random.Random(seed)
    bits = [
        *"<>{}%&;*_`[]()«»\"'.,:-\\/\n\t😀中\u0301\u200d",
        " ",
        " ",
        "oui",
        "Non",
        "12",
        "<b>",
        "</b>",
        "%s",
    ]
    lines = ["".join(rng.choices(bits, k=rng.randint(1, 12))) for _ in range(150)]
    options = [
        {},
        {"return_alignment": True, "return_attention": True},
        {"glossary": {"oui": "é€"}},
        {"protect": False},
    ]
    for line, result in zip(lines, translator.translate(lines, **options[seed]), strict=True):
        assert result.hypotheses[0].text == result.text
        assert [result.text.count(each) for each in "😀中"] == [
            line.count(each) for each in "😀中"
        ], line
