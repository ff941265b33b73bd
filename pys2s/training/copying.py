"""Teaches a model to copy: swaps the names and numbers of a pair for ones it has never seen."""

import random
import re
from collections import Counter

_Texts = tuple[str, str]  # a source and its target

_WORD = re.compile(r"[^\W\d_]+|\d+")
_ACCENTED = "àáâäãåąçćčđèéêëęğıíîïłñńóôöøőřšşśßùúûüýÿžœæ"
# Numbers are rare in most text, so their pairs are shown this many times an epoch.
_NUMBER_REPEATS = 4


def _is_name(word: str, counts: Counter[str]) -> bool:
    """Returns whether a word is capitalised, and more common so than in lower case."""
    return len(word) > 1 and word.istitle() and counts[word] > counts[word.lower()]


class CopyAugmenter:
    """Replaces names and numbers that are on both sides of a pair, with probability `rate`."""

    def __init__(self, pairs: list[_Texts], tokens: list[str], rate: float) -> None:
        self._rate = rate
        counts = Counter(word for pair in pairs for side in pair for word in _WORD.findall(side))
        self._words = sorted({word.lower() for word in counts if word.isalpha() and len(word) > 2})
        # A token that never stood in a name would be translated there, so each gets its turn.
        self._openings = [
            t[1:] for t in tokens if t[:1] == "▁" and t[1:].isalpha() and t[1].isupper()
        ] or ["A"]
        self._endings = [token for token in tokens if token.isalpha() and token.islower()] or ["a"]
        self._pairs: list[tuple[_Texts, list[str]]] = []
        for source, target in pairs:
            on_both_sides = set(_WORD.findall(source)) & set(_WORD.findall(target))
            shared = sorted(
                word for word in on_both_sides if word.isdigit() or _is_name(word, counts)
            )
            repeats = _NUMBER_REPEATS if rate and any(map(str.isdigit, shared)) else 1
            self._pairs += [((source, target), shared)] * repeats

    def epoch(self, rng: random.Random) -> list[_Texts]:
        """Returns one epoch's pairs, with new random replacements."""
        self._rng = rng
        return [self._swap(pair, shared) if shared else pair for pair, shared in self._pairs]

    def _swap(self, pair: _Texts, shared: list[str]) -> _Texts:
        new = {
            word: self._random_number(word) if word.isdigit() else self._random_name()
            for word in shared
            if self._rng.random() < self._rate
        }
        source, target = (_WORD.sub(lambda m: new.get(m[0], m[0]), side) for side in pair)
        return source, target

    def _random_number(self, old: str) -> str:
        digits = (
            len(old)
            if self._rng.random() < 0.4
            else self._rng.choice((1, 2, 2, 3, 3, 4, 4, 5, 6, 7))
        )
        return str(self._rng.randrange(10 ** (digits - 1), 10**digits))

    def _random_name(self) -> str:
        separator = self._rng.choices(("", " ", "-"), (84, 12, 4))[0]
        return separator.join(
            self._random_word().capitalize() for _ in range(2 if separator else 1)
        )

    def _random_word(self) -> str:
        """Makes up a word: a real one, or one from tokens, syllables or parts of two words."""
        rng = self._rng
        first, second = rng.choices(self._words or ["name"], k=2)
        style = rng.random()
        if style < 0.1:
            return first
        if style < 0.4:
            word = "".join(
                [rng.choice(self._openings), *rng.choices(self._endings, k=rng.randint(1, 2))]
            )
        elif style < 0.65:
            onsets = [*"bcdfghjklmnpqrstvwxyz", "ch", "sh", "th", "kh", "ng", "ll", "nn", "sk", ""]
            syllables = (
                rng.choice(onsets) + rng.choice("aaeiiouy") for _ in range(rng.randint(2, 4))
            )
            word = "".join(syllables) + rng.choice(("", "", "", *"nlrsmkdvz"))
        else:
            word = first[: rng.randint(2, 5)] + second[-rng.randint(1, 5) :]
        if rng.random() < 0.15:
            place = rng.randrange(len(word))
            word = word[:place] + rng.choice(_ACCENTED) + word[place + 1 :]
        return word
