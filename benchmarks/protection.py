"""What protection changes on news: the bundled model's numbers, and t5-small's BLEU and speed."""

import argparse
import re
from collections import Counter
from decimal import Decimal
from pathlib import Path

import sacrebleu

from benchmarks.common import markdown
from benchmarks.pretrained import T5_SMALL
from pys2s import Translator
from pys2s.speed import timing
from pys2s.text.lines import read_aligned

# These are simpler than the product's own rules on purpose, and share no code with them.
FRENCH_NUMBER = re.compile(r"((?<!\S)[-−])?(\d{1,3}(?:\s\d{3})+(?!\d)|\d+)(?:,(\d+))?")
ENGLISH_NUMBER = re.compile(r"((?<!\S)[-−])?(\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.(\d+))?")
WORDS = "zero one two three four five six seven eight nine ten eleven twelve"


def values(text: str, pattern: re.Pattern[str]) -> Counter[Decimal]:
    return Counter(
        Decimal(f"{'-' if sign else ''}{''.join(filter(str.isdigit, whole))}.{fraction or 0}")
        for sign, whole, fraction in pattern.findall(text)
    )


def loses_a_number(french: str, english: str) -> bool:
    """Returns whether a value is missing, both in English spelling and copied as it was."""
    spelled = Counter(
        Decimal(WORDS.split().index(word))
        for word in re.findall(r"\w+", english.lower())
        if word in WORDS.split()
    )
    found = values(english, ENGLISH_NUMBER) | values(english, FRENCH_NUMBER)
    return bool(values(french, FRENCH_NUMBER) - found - spelled)


def bundled_rows(french: list[str], english: list[str], model: str) -> list[list[str]]:
    rows = [["bundled model", "BLEU", "lines with a number that lose or change one"]]
    for protect in (False, True):
        texts = [result.text for result in Translator(model).translate(french, protect=protect)]
        lost = [
            loses_a_number(source, text)
            for source, text in zip(french, texts, strict=True)
            if re.search(r"\d", source)
        ]
        bleu = sacrebleu.corpus_bleu(texts, [english]).score
        rows.append(
            [f"`protect={protect}`", f"{bleu:.1f}", f"{sum(lost) / len(lost):.1%} of {len(lost)}"]
        )
    return rows


def t5_rows(english: list[str], french: list[str], rounds: int) -> list[list[str]]:
    translator = Translator(T5_SMALL, threads=1)

    def contender(protect: bool) -> timing.Contender:
        return timing.Contender(
            lambda lines, _: [
                result.text
                for result in translator.translate(
                    lines, target_language="fr", protect=protect, carry_unknown_text=protect
                )
            ]
        )

    contenders = {"off": contender(False), "on": contender(True)}
    rows = [["t5-small, protection", "BLEU", "lines/s"]]
    for name, result in timing.measure(contenders, english, 1, rounds).items():
        bleu = sacrebleu.corpus_bleu(result.outputs, [french]).score
        rows.append([name, f"{bleu:.2f}", f"{result.sentences_per_second:.1f}"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shared", type=Path, help="has data/wmt-news")
    parser.add_argument("--test-set", default="newstest2014")
    parser.add_argument("--model", default="bundled", help="in place of the bundled one")
    parser.add_argument("--t5-lines", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    stem = arguments.shared / "data/wmt-news/fr-en" / arguments.test_set
    french, english = read_aligned([Path(f"{stem}.{side}.gz") for side in ("fr", "en")])
    print(markdown(bundled_rows(french, english, arguments.model)), flush=True)
    if arguments.t5_lines:
        sample = slice(None, None, len(english) // arguments.t5_lines)
        print(markdown(t5_rows(english[sample], french[sample], arguments.rounds)))


if __name__ == "__main__":
    main()
