"""Writes the bundled model's training data: Tatoeba, and the kinds of input that it lacks.

Those are single words and short phrases, which our aligner finds in Tatoeba; sentences with numbers
as stand-ins for placeholders and tags; dates and amounts; and the model-written pairs in
`written_pairs.tsv`.
"""

import argparse
import calendar
import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pys2s.tasks.statistical.alignment import Links, align
from pys2s.tasks.statistical.phrases import spans
from pys2s.text.lines import read_aligned, read_lines
from pys2s.text.sentences import without_final_marks
from pys2s.text.tokenizer import normalize

Pair = tuple[str, str]

# An elided French word, such as l', is a token. So is an English contraction, whole.
FRENCH_TOKEN = re.compile(r"(?i:\b(?:[cdjlmnst]|qu)')|\w+(?:[-']\w+)*|\S")
ENGLISH_TOKEN = re.compile(r"\w+(?:[-']\w+)*|\S")
# A phrase that ends with one of these is cut off in the middle.
_UNFINISHED_WORDS = """
le la les un une des du de au aux à en et ou que qui ne se me te ce cet cette ces mon ma mes
ton ta tes son sa ses notre votre nos vos leur leurs je tu il elle on ils elles pour par avec
dans sur sans est suis es sont ai as a avons avez ont y si très
"""
_DETERMINER_WORDS = "le la les l' un une mon ma mes ton ta son sa ses votre ce cet cette ces"
_FRENCH_MONTHS = (
    "janvier février mars avril mai juin juillet août septembre octobre novembre décembre"
)
UNFINISHED, DETERMINERS = set(_UNFINISHED_WORDS.split()), set(_DETERMINER_WORDS.split())
MONTHS = dict(zip(_FRENCH_MONTHS.split(), calendar.month_name[1:], strict=True))
APOSTROPHE = "'"
NAMES = ("Tom", "Paul", "Julie", "Marie", "Pierre", "Sophie", "Lucas", "Emma", "Claire", "Thomas")


class Aligned(NamedTuple):
    """A sentence pair, its tokens, and the links between them."""

    pair: Pair
    french: list[re.Match[str]]
    english: list[re.Match[str]]
    links: Links

    def phrases(self) -> Iterator[tuple[slice, slice]]:
        """Yields the places of the phrases that translate each other and have no punctuation."""
        linked = {j for _, j in self.links}
        for start, end, first, last in spans(self.links, len(self.french), len(self.english)):
            french, english = self.french[start:end], self.english[first:last]
            is_tight = first in linked and last - 1 in linked
            if is_tight and all(token[0][0].isalpha() for token in french + english):
                yield (
                    slice(french[0].start(), french[-1].end()),
                    slice(english[0].start(), english[-1].end()),
                )


def align_pairs(pairs: list[Pair]) -> list[Aligned]:
    french = [list(FRENCH_TOKEN.finditer(source)) for source, _ in pairs]
    english = [list(ENGLISH_TOKEN.finditer(target)) for _, target in pairs]
    ids: dict[str, int] = {}
    sources, targets = (
        [[ids.setdefault(token[0].lower(), len(ids)) for token in tokens] for tokens in side]
        for side in (french, english)
    )
    return list(map(Aligned, pairs, french, english, align(sources, targets)))


def usual_spellings(sentences: list[list[re.Match[str]]]) -> dict[str, str]:
    """Maps each lower-case word to how it is most often written after a sentence's first word."""
    counts = Counter(token[0] for tokens in sentences for token in tokens[1:])
    return {word.lower(): word for word, _ in reversed(counts.most_common())}


def dictionary(corpus: list[Aligned]) -> dict[Pair, int]:
    """Returns the words and short phrases that have one clear translation, with their counts."""
    translations: dict[str, Counter[str]] = defaultdict(Counter)
    for each in corpus:
        source, target = each.pair
        for in_source, in_target in each.phrases():
            translations[source[in_source].lower()][target[in_target].lower()] += 1
    french_spellings = usual_spellings([each.french for each in corpus])
    english_spellings = usual_spellings([each.english for each in corpus])
    entries = {}
    for french, counts in translations.items():
        words = FRENCH_TOKEN.findall(french)
        english, count = counts.most_common(1)[0]
        if len(words) == 1:
            is_clear = count >= 2 and count >= 0.2 * counts.total()
        else:
            needed = 3 if words[0] in DETERMINERS else 6
            is_whole = words[-1] not in UNFINISHED
            is_clear = is_whole and len(words) <= 4 and count >= max(needed, 0.5 * counts.total())
        if is_clear and not french.endswith("'"):
            source = FRENCH_TOKEN.sub(lambda word: french_spellings.get(word[0], word[0]), french)
            target = ENGLISH_TOKEN.sub(
                lambda word: english_spellings.get(word[0], word[0]), english
            )
            entries[source, target] = count
    return entries


def capitalized(pair: Pair) -> Pair:
    source, target = (side[0].upper() + side[1:] for side in pair)
    return source, target


def dictionary_pairs(entries: dict[Pair, int], rng: random.Random) -> Iterator[Pair]:
    """Yields each word with and without a capital, and each longer phrase one of those ways."""
    for pair, count in entries.items():
        if " " in pair[0]:
            yield capitalized(pair) if rng.random() < 0.4 else pair
        else:
            yield from [pair, capitalized(pair)] * (2 if count >= 20 else 1)


def with_stand_ins(each: Aligned, rng: random.Random) -> Pair | None:
    """Replaces a noun phrase by a number, or puts numbers around a phrase, as for tags."""
    source, target = each.pair
    opening, closing = map(str, rng.sample(range(100, 1000), 2))
    places = [
        place for place in each.phrases() if FRENCH_TOKEN.findall(source[place[0]])[-1][-1] != "'"
    ]
    places = [place for place in places if source[place[0]].split()[-1].lower() not in UNFINISHED]
    replaces = rng.random() < 0.45
    if replaces:
        places = [place for place in places if is_noun_phrase(source[place[0]])]
    if not places:
        return None
    # Tags are most often around a word or two.
    weights = [1 / len(source[french].split()) ** 2 for french, _ in places]
    (chosen,) = rng.choices(places, weights)
    sides = []
    for text, place in zip(each.pair, chosen, strict=True):
        middle = opening if replaces else f"{opening} {text[place]} {closing}"
        before = text[: place.start]
        sides.append(
            f"{before}{' ' if before[-1:] == APOSTROPHE else ''}{middle}{text[place.stop :]}"
        )
    source, target = sides
    return source, target


def is_noun_phrase(french: str) -> bool:
    words = FRENCH_TOKEN.findall(french)
    return french in NAMES or (len(words) == 2 and words[0].lower() in DETERMINERS)


def random_values(rng: random.Random) -> dict[str, Pair]:
    """Returns a French and an English value for each kind of gap in the written pairs."""
    month = rng.choice(list(MONTHS.items()))
    day, year = rng.randint(2, 31), rng.randint(1700, 2060)
    whole, large = (
        rng.randint(2, 10 ** rng.randint(1, 4)),
        rng.randint(1000, 10 ** rng.randint(4, 9)),
    )
    fraction = str(rng.randint(0, 99)).zfill(rng.choice((1, 2)))
    amounts = [
        (str(whole), str(whole)),
        (f"{whole},{fraction}", f"{whole}.{fraction}"),
        (f"{large:,}".replace(",", " "), f"{large:,}"),
    ]
    name, small, other = rng.choice(NAMES), str(rng.randint(2, 99)), str(rng.randint(2, 9999))
    hour, minute = rng.randint(0, 23), rng.randint(0, 59)
    return {
        "date": (f"{day} {month[0]} {year}", f"{month[1]} {day}, {year}"),
        "day": (f"{day} {month[0]}", f"{month[1]} {day}"),
        "month": month,
        "year": (str(year), str(year)),
        "time": (f"{hour}{rng.choice((' h ', 'h', ':'))}{minute:02}", f"{hour}:{minute:02}"),
        "amount": rng.choice(amounts),
        "count": rng.choice([amounts[0], amounts[0], amounts[2]]),
        "small": (small, small),
        "number": (other, other),
        "name": (name, name),
    }


def written_pairs(rng: random.Random) -> Iterator[Pair]:
    """Yields each model-written pair a few times, with its gaps filled in at random."""
    for line in read_lines(Path(__file__).with_name("written_pairs.tsv")):
        source, target = line.split("\t")
        for _ in range(12 if "{" in source else 2):
            values = random_values(rng)
            pair = (
                source.format_map({gap: value[0] for gap, value in values.items()}),
                target.format_map({gap: value[1] for gap, value in values.items()}),
            )
            yield pair
            if "{" not in source:
                yield capitalized(pair)


def bare(source: str) -> str:
    return without_final_marks(source).lower()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of {train,val,test}.{fr,en}.gz")
    parser.add_argument("output", type=Path, help="the folder for {train,val}.{fr,en}")
    arguments = parser.parse_args()
    splits = {}
    for split in ("train", "val", "test"):
        sides = read_aligned([arguments.data / f"{split}.{side}.gz" for side in ("fr", "en")])
        splits[split] = [(normalize(s), normalize(t)) for s, t in zip(*sides, strict=True)]

    rng = random.Random(0)
    corpus = align_pairs(splits["train"])
    written = list(written_pairs(rng))
    has_written = {bare(source) for source, _ in written}
    found = [p for p in dictionary_pairs(dictionary(corpus), rng) if bare(p[0]) not in has_written]
    stand_ins = [pair for each in rng.sample(corpus, 6500) if (pair := with_stand_ins(each, rng))]
    held_out = {bare(source) for source, _ in splits["val"] + splits["test"]}
    added = [pair for pair in written + found + stand_ins if bare(pair[0]) not in held_out]
    print(f"{len(written):,} written, {len(found):,} found, {len(stand_ins):,} with stand-ins")

    # The best checkpoint must be good without final marks too.
    valid = [
        (without_final_marks(source), without_final_marks(target))
        if i % 4 == 0
        else (source, target)
        for i, (source, target) in enumerate(splits["val"])
    ]
    arguments.output.mkdir(parents=True, exist_ok=True)
    for split, pairs in (("train", splits["train"] + added), ("val", valid)):
        for side, lines in zip(("fr", "en"), zip(*pairs, strict=True), strict=True):
            (arguments.output / f"{split}.{side}").write_text("\n".join(lines) + "\n", "utf-8")


if __name__ == "__main__":
    main()
