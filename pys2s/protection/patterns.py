"""Finds placeholders, markup, addresses, file names and code in a line.

A line may be very long, so no pattern looks further than the next place where it could start again.
"""

import html
import re
from collections.abc import Iterator

from pys2s.protection.spans import Kind, Span

_BLOCK_TAGS = re.compile(
    "address|article|aside|blockquote|body|br|caption|d[dlt]|div|figcaption|figure|footer|form|"
    "h[1-6r]|head|header|html|li|main|nav|[ou]l|option|p|section|table|tbody|t[dhr]|thead|title"
)
_EMPTY_TAGS = ("img", "input", "link", "meta", "wbr")

# Braces nest, as in {{user}} and in ICU's plurals.
_BRACES = r"\{[^{}]*\}"
for _ in range(3):
    _BRACES = rf"\{{[^{{}}]*(?:{_BRACES}[^{{}}]*)*\}}"

_PRINTF_FORMAT = (
    r"[-+#0]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|[zjtL])?[@a-gin-prsuvxA-GSX]"
)
# A percent sign after a number is no placeholder, nor is one in "20 %de plus".
_PERCENT = r"(?<!\d)(?!(?<=\d\s)%[a-z]{2})%"
# What follows an address's start. Punctuation at its end belongs to the sentence.
_ADDRESS = r"""(?:[^\s<>"“”«»()\[\]`]|\([^\s<>()]*\)|\[[^\s<>\[\]]*\])*(?<![.,;:!?…'’*])"""
# After one letter, most short endings belong to abbreviations, such as p.ex. and a.m.
_EXTENSION = (
    r"(?:[a-z][a-z\d]{2,9}|[A-Z][A-Z\d]{2,3}|(?<=\w\w\.)(?:[a-z][a-z\d]|7z|[chR])|py|js|md|sh|gz)"
)
_WORD_START = r"(?<![^\s>(\[«“])"
_USUAL_FOLDERS = "src|lib|bin|etc|usr|var|tmp|docs|tests|build|dist|assets"
_ATTRIBUTES = r"""(?:[\s.=](?:[^<>"']|"[^"]*"|'[^'<]*')*)?"""
_EMPHASIS = r"(?:\*{1,3}|_{1,3}|~~)"

# Where several match at one place, the first wins.
_PATTERNS = {
    "line_break": r"\r?\n|[\t\v\u2028\u2029]|(?:\\r)?\\[nN]|\\t|(?<!\S)\|(?!\S)",
    "code": r"```(?:(?!```)[\s\S])*```|``(?:(?!``).)+``|`[^`\n]+`"
    r"|(?i:<(?P<element>code|kbd|pre|script|style)\b"
    r"(?:(?!<(?P=element)\b)[\s\S])*?</(?P=element)>)",
    "data_opening": r"<!\[CDATA\[",
    "data_closing": r"\]\]>",
    "declaration": r"<!--(?:(?!<!--)[\s\S])*?-->|<(?P<mark>[?%])(?:(?!<[?%]).)*?(?P=mark)>"
    r"|<![^<>]*>|<[\w.+-]+[:@][^\s<>]*[./][^\s<>]*\w/?>",
    # A few words in angle brackets, as in <No file selected>, are text.
    "tag": rf"<(?![A-ZÀ-Þ]\w*(?: \w+)+>)(?P<slash>/?)(?P<name>[^\W_][\w:-]*){_ATTRIBUTES}/?>",
    "escaped_tag": r"&lt;(?P<escaped_slash>/?)(?P<escaped_name>[a-z]\w*)/?&gt;",
    "bbcode": r"\[(?P<bb_slash>/?)(?P<bb_name>[bius]|color|quote|size|url)(?:=[^\[\]]*)?\]",
    "entity": r"&(?:[A-Za-z][A-Za-z\d]{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});",
    "link_opening": r"!?\[(?=[^\[\]]*\][(\[])",
    "link_closing": r"\]\((?:[^()]|\([^()]*\))*\)|\]\[[^\[\]]*\]",
    "quote_opening": r'(?<!\S)\\"',
    "quote_closing": r'\\"',
    "url": rf"(?<![^\W_])(?:[A-Za-z][A-Za-z\d+]{{1,15}}://|www\.|mailto:){_ADDRESS}",
    "email": r"(?<![\w.+-])[\w.+'-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "named": rf"%[A-Za-z_]\w{{2,}}%|%(?:\d{{1,2}}\$|\(\w+\)|<\w+>){_PRINTF_FORMAT}|%#@\w+@"
    r"|\[\[[^\[\]]*\]\]|\$[A-Za-z_]\w*(?:(?:[./]|->)\w+)*|\$\([^()]*\)"
    rf"|{_WORD_START}:[a-z_]\w+:?"
    r"|(?<!\w)__(?:[A-Z\d]+|[^\W_]+(?:_[^\W_]+)+)__",
    "positional": rf"{_PERCENT}{_PRINTF_FORMAT}|\{{(?:[:!][^{{}}]*)?\}}",
    "braces": rf"[$#%]?{_BRACES}|(?<!\d)%\d{{1,2}}(?!\d)|%%",
    "path": rf"(?<![\w/.])(?:(?:~|\.\.?|{_USUAL_FOLDERS})/|/[\w.-]+/"
    rf"|{_WORD_START}/[a-z]{{3}}|[A-Za-z]:\\|\\\\\w){_ADDRESS}",
    "file": rf"(?<![\w./\\-])(?:[\w./\\-]{{0,200}}\w|\*)\.{_EXTENSION}(?![^\W_])"
    rf"(?:[/:?#]\w{_ADDRESS})?|{_WORD_START}\.[A-Za-z]\w+",
    # A tokenizer would read 10⁶ as 106.
    "power": r"(?<![\d.,])\d[\d.,]{0,30}[⁻⁰¹²³⁴-⁹¼-¾⅐-⅞]+",
    "emphasis_opening": rf"(?<![^\W_]){_EMPHASIS}(?=[*_~]{{0,3}}[^\s*_~.,;:!?)])",
    "emphasis_closing": rf"(?<=\S){_EMPHASIS}(?![^\W_])",
    "identifier": r"(?<![^\W_])(?:[^\W_]+(?:_+[^\W_]+)+(?:\(\))?|[^\W_]+\(\))"
    r"|(?<![\w@#-])(?:[@#]|--)[^\W\d_][\w-]*",
    "soft_hyphen": "\u00ad",
}
_TAG_GROUPS = {
    "tag": ("slash", "name"),
    "escaped_tag": ("escaped_slash", "escaped_name"),
    "bbcode": ("bb_slash", "bb_name"),
}
_ANY = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()))


def find_markup(line: str) -> Iterator[Span]:
    """Yields, in order, the spans of a line that a pattern matches."""
    for match in _ANY.finditer(line):
        kind, tag = _kind_and_tag(match)
        yield Span(*match.span(), kind, match[0], tag)


def with_plain_spelling(line: str) -> str:
    """Drops soft hyphens, and decodes the entities that spell a word, as in caf&eacute;."""

    def decoded(match: re.Match[str]) -> str:
        if match.lastgroup != "entity":
            return "" if match.lastgroup == "soft_hyphen" else match[0]
        character = html.unescape(match[0])
        before, after = line[match.start() - 1 : match.start()], line[match.end() : match.end() + 1]
        if character in ("'", "’", "\u00ad"):
            is_spelling = before.isalpha() and (after.isalpha() or after == "&")
        else:
            is_spelling = character.isalpha() and (before.isalpha() or after.isalpha())
        return character.strip("\u00ad") if is_spelling else match[0]

    return _ANY.sub(decoded, line) if "&" in line or "\u00ad" in line else line


def _kind_and_tag(match: re.Match[str]) -> tuple[Kind, str]:
    pattern = match.lastgroup or ""
    if pattern == "line_break":
        return Kind.BREAK, ""
    if pattern == "positional":
        return Kind.POSITIONAL, ""
    if pattern.endswith(("_opening", "_closing")):
        name, _, side = pattern.partition("_")
        return Kind[side.upper()], match[0][0] if name == "emphasis" else f"({name})"
    if pattern not in _TAG_GROUPS:
        return Kind.LITERAL, ""
    slash, name = match.group(*_TAG_GROUPS[pattern])
    if _BLOCK_TAGS.fullmatch(name.lower()):
        return Kind.BREAK, ""
    # A WebVTT cue may have times in it, as <00:01.500>.
    is_time = name[0].isdigit() and ":" in name
    if name.lower() in _EMPTY_TAGS or match[0].endswith("/>") or is_time:
        return Kind.LITERAL, ""
    return Kind.CLOSING if slash else Kind.OPENING, name.lower()
