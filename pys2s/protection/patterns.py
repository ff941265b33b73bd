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
    r"[-+#0]{0,3}(?:\d{1,3}|\*)?(?:\.(?:\d{1,3}|\*))?(?:hh?|ll?|[zjtL])?[@a-gioprsuvxA-GSX]"
)
# What follows an address's start. Punctuation at its end belongs to the sentence.
_ADDRESS = r"""(?:[^\s<>"“”«»()\[\]`]|\([^\s<>()]*\)|\[[^\s<>\[\]]*\])*(?<![.,;:!?…'’*])"""
_EXTENSION = r"(?:(?<=\w\w\.)(?:[a-z][a-z\d]|7z|[chR])|[a-z][a-z\d]{2,9}|[A-Z][A-Z\d]{2})"
_EMPHASIS = r"(?:\*{1,3}|_{1,3}|~~)"

# Where several match at one place, the first wins.
_PATTERNS = {
    "line_break": r"\r?\n|\t|\\[nt]|(?<!\S)\|(?!\S)",
    "code": r"```(?:(?!```)[\s\S])*```|``(?:(?!``).)+``|`[^`\n]+`"
    r"|(?i:<(?P<element>code|kbd|pre|script|style)\b"
    r"(?:(?!<(?P=element)\b)[\s\S])*?</(?P=element)>)",
    "declaration": r"<!--(?:(?!<!--)[\s\S])*?-->|<[!?%][^<>]*>"
    r"|<[\w.+-]+[:@][^\s<>]*[./][^\s<>]*\w/?>",
    "tag": r"""<(?P<slash>/?)(?P<name>[^\W_][\w:-]*)(?:[\s.](?:[^<>"']|"[^"]*"|'[^'<>]*')*)?/?>""",
    "bbcode": r"\[(?P<bb_slash>/?)(?P<bb_name>[bius]|color|quote|size|url)(?:=[^\[\]]*)?\]",
    "entity": r"&(?:[A-Za-z][A-Za-z\d]{1,30}|#\d{1,7}|#[xX][\da-fA-F]{1,6});",
    "link_opening": r"!?\[(?=[^\[\]]*\]\()",
    "link_closing": r"\]\((?:[^()]|\([^()]*\))*\)",
    "url": rf"(?<![^\W_])(?:[A-Za-z][A-Za-z\d+]{{1,15}}://|www\.|mailto:){_ADDRESS}",
    "email": r"(?<![\w.+-])[\w.+'-]{1,64}@[\w-]+(?:\.[\w-]+)+",
    "named": rf"%[A-Z_][A-Z_\d]+%|%(?:\d{{1,2}}\$|\(\w+\)){_PRINTF_FORMAT}|\[\[[^\[\]]*\]\]"
    r"|\$[A-Za-z_]\w*|\$\([^()]*\)",
    "positional": rf"(?<!\d)%{_PRINTF_FORMAT}|\{{(?:[:!][^{{}}]*)?\}}",
    "braces": rf"[$#%]?{_BRACES}|(?<!\d)%\d{{1,2}}(?!\d)|%%",
    "path": r"(?<![\w/.])(?:(?:~|\.\.?)/|/[\w.-]+/|[A-Za-z]:\\|\\\\\w)" + _ADDRESS,
    "file": rf"(?<![\w./\\-])[\w./\\-]{{0,200}}\w\.{_EXTENSION}(?![^\W_])(?:[/:?#]\w{_ADDRESS})?"
    r"|(?<!\S)\.[A-Za-z]\w+",
    "emphasis_opening": rf"(?<![\w*~]){_EMPHASIS}(?=[^\s*_~.,;:!?)])",
    "emphasis_closing": rf"(?<=[^\s*_~]){_EMPHASIS}(?![\w*~])",
    "identifier": r"(?<![^\W_])(?:[^\W_]+(?:_+[^\W_]+)+(?:\(\))?|[^\W_]+\(\))"
    r"|(?<![\w@#-])(?:[@#]|--)[^\W\d_][\w-]*",
}
_ANY = re.compile("|".join(f"(?P<{name}>{pattern})" for name, pattern in _PATTERNS.items()))


def find_markup(line: str) -> Iterator[Span]:
    """Yields, in order, the spans of a line that a pattern matches."""
    for match in _ANY.finditer(line):
        kind, tag = _kind_and_tag(match)
        yield Span(*match.span(), kind, match[0], tag)


def spell_out_entities(line: str) -> str:
    """Decodes the entities that are letters or apostrophes within a word, as in caf&eacute;."""

    def decoded(match: re.Match[str]) -> str:
        if match.lastgroup != "entity":
            return match[0]
        character = html.unescape(match[0])
        before, after = line[match.start() - 1 : match.start()], line[match.end() : match.end() + 1]
        if character in ("'", "’", "\u00ad"):
            is_spelling = before.isalpha() and (after.isalpha() or after == "&")
        else:
            is_spelling = character.isalpha() and (before.isalpha() or after.isalpha())
        return character if is_spelling else match[0]

    return _ANY.sub(decoded, line) if "&" in line else line


def _kind_and_tag(match: re.Match[str]) -> tuple[Kind, str]:
    pattern = match.lastgroup
    match pattern:
        case "line_break":
            return Kind.BREAK, ""
        case "positional":
            return Kind.POSITIONAL, ""
        case "tag":
            name = match["name"].lower()
            if _BLOCK_TAGS.fullmatch(name):
                return Kind.BREAK, ""
            if name in _EMPTY_TAGS or match[0].endswith("/>"):
                return Kind.LITERAL, ""
            return Kind.CLOSING if match["slash"] else Kind.OPENING, name
        case "bbcode":
            return Kind.CLOSING if match["bb_slash"] else Kind.OPENING, match["bb_name"]
        case "link_opening":
            return Kind.OPENING, "["
        case "link_closing":
            return Kind.CLOSING, "["
        case "emphasis_opening":
            return Kind.OPENING, match[0][0]
        case "emphasis_closing":
            return Kind.CLOSING, match[0][0]
    return Kind.LITERAL, ""
