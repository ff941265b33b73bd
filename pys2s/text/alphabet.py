"""The characters that a vocabulary can spell, and where a text has others, such as emoji."""

import re
import unicodedata
from collections.abc import Collection, Iterator

# Thai, kana and Han are written without spaces, so each of their characters counts as a word.
LETTER = r"[^\W\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
# This matches a string that has one letter for the kind of each character of a text:
#   k  a known letter or digit        u  an unknown one
#   p  any other known character      e  an unknown symbol, such as an emoji
#   m  a mark or joiner, which goes with its neighbour; white space stays a space
_SYMBOL_OR_WORD = re.compile(r"(?P<symbol>(?:km+(?=e)|e)[em]*)|[ku][kum]*")
_SPECIAL_TOKEN = re.compile(r"<(0x..|unk|pad|/?s)>")
_KEYCAP = "\u20e3"
_JOINERS = "\u200c\u200d"
_FIRST_EMOJI_TAG = "\U000e0020"


class Alphabet:
    """The characters of a vocabulary's tokens, other than special and byte tokens."""

    def __init__(self, tokens: Collection[str]) -> None:
        self._characters = set("".join(t for t in tokens if not _SPECIAL_TOKEN.fullmatch(t)))
        self._characters.add(" ")
        # A model with byte tokens can learn to copy a name with a rare accent, but not a script.
        self._has_bytes = "<0x00>" in tokens
        self._readable = set(self._characters)

    def spells(self, text: str) -> bool:
        """Returns whether every character of the text is in a token, exactly as it stands."""
        return self._characters.issuperset(text)

    def reads(self, text: str) -> bool:
        """Returns True if every character is already known to be readable.

        This is a quick check: after False, `unreadable` may still find nothing.
        """
        return self._readable.issuperset(text)

    def unreadable(self, text: str) -> Iterator[tuple[int, int, bool]]:
        """Yields the start and end of each unknown symbol or word, and whether it is a symbol."""
        if self.reads(text):
            return
        kinds = "".join(map(self._kind, text))
        for match in _SYMBOL_OR_WORD.finditer(kinds):
            if match["symbol"] or "u" in match[0]:
                yield *match.span(), bool(match["symbol"])

    def _kind(self, character: str) -> str:
        """Returns a character's kind, as listed above, and remembers a readable one."""
        category = unicodedata.category(character)
        joins = character in _JOINERS or character >= _FIRST_EMOJI_TAG
        is_known = self.spells(character) or self.spells(unicodedata.normalize("NFKC", character))
        if character.isspace() or (category in ("Cc", "Cf") and not joins):
            kind = " "
        elif category[0] == "P":
            kind = "p"
        elif is_known:
            # In a script without spaces, one unknown character must not take its neighbours along.
            kind = "k" if re.match(LETTER, character) or category[0] == "M" else "p"
        elif character == _KEYCAP or category[0] == "S" or category in ("Cn", "Co"):
            return "e"
        elif category[0] in "MC":
            return "m"
        elif self._has_bytes and unicodedata.name(character, "").startswith(("LATIN", "DIGIT")):
            kind = "k"
        else:
            return "u"
        self._readable.add(character)
        return kind
