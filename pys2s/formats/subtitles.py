"""SRT and WebVTT. Only the lines of each cue's text are replaced.

The libraries for these formats write a whole file anew, and lose cue numbers, settings or comments.
"""

import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pys2s.errors import InputError
from pys2s.formats.records import Record, Verbatim, lines_and_pauses, split_ending
from pys2s.text.lines import PAUSE, BadLine
from pys2s.text.reader import Reader

_TIMES = re.compile(r"\ufeff?\s*-?\d+:\d+[\d:,. ]*[-–—]+>\s*-?\d+:\d")
_CUE_NUMBER = re.compile(r"\ufeff?\s*\d+\s*")
_TAG = re.compile(r"<[^<>]*>|\{[^{}]*\}")
_TAG_OR_SPACE = re.compile(rf"{_TAG.pattern}| ")
_NEW_SPEAKER = re.compile(r"\s*(?:[-–—♪\[(]|>>|&gt;&gt;|[A-ZÀ-Þ ]{2,}:)")
_ENDS_SENTENCE = re.compile(r"[.!?…:♪\])。！？][\s\"»”]*$")


class Cue(NamedTuple):
    """A cue's text. The lines of one sentence are joined for the model, and then wrapped again."""

    line: int
    lines: list[str]  # with their ends

    @property
    def source(self) -> str:
        return "\n".join(" ".join(group) for group in self._groups())

    def written(self, added: dict[str, Any] | None) -> str:
        # An arrow would begin a new cue.
        text = next(iter(added.values())).replace("-->", "->") if added else ""
        if not text.strip():
            return "".join(self.lines)
        paragraphs, counts = text.split("\n"), list(map(len, self._groups()))
        if len(paragraphs) != len(counts):
            paragraphs, counts = [" ".join(paragraphs)], [len(self.lines)]
        wrapped = itertools.chain.from_iterable(map(_wrap, paragraphs, counts))
        between = split_ending(self.lines[0])[1] or "\n"
        return between.join(filter(str.strip, wrapped)) + split_ending(self.lines[-1])[1]

    def _groups(self) -> list[list[str]]:
        """Returns the lines, in groups that each end a sentence or a speaker's turn."""
        groups: list[list[str]] = []
        for line in map(str.strip, self.lines):
            is_new_speaker = line.startswith("<v") or _NEW_SPEAKER.match(_TAG.sub("", line))
            if not groups or is_new_speaker or _ENDS_SENTENCE.search(_TAG.sub("", groups[-1][-1])):
                groups.append([])
            groups[-1].append(line)
        return groups


def _wrap(text: str, count: int) -> list[str]:
    """Breaks a text into at most `count` lines of similar length, but never inside a tag."""
    spaces = [match.start() for match in _TAG_OR_SPACE.finditer(text) if match[0] == " "]
    if count == 1 or not spaces:
        return [text]
    length = len(_TAG.sub("", text)) / count
    cut = min(spaces, key=lambda place: abs(len(_TAG.sub("", text[:place])) - length))
    return [text[:cut], *_wrap(text[cut + 1 :], count - 1)]


def subtitle_cues(reader: Reader, is_webvtt: bool) -> Iterator[Record]:
    """Yields the text of each cue, and all the rest verbatim."""
    for is_text, group in itertools.groupby(_marked_lines(reader, is_webvtt), lambda each: each[0]):
        if is_text:
            _, numbers, lines = zip(*group, strict=True)
            yield Cue(numbers[0], list(lines))
        else:
            yield Verbatim("".join(line for _, _, line in group))


def _marked_lines(reader: Reader, is_webvtt: bool) -> Iterator[tuple[bool, int, str]]:
    """Yields each line after whether it is a cue's text, and its number."""
    lines = (line for line in lines_and_pauses(reader, keeps_ends=True) if line is not PAUSE)
    in_cue = has_cues = has_words = has_header = False
    after_blank = True
    for number, (line, following) in enumerate(itertools.pairwise(itertools.chain(lines, [""])), 1):
        if isinstance(line, BadLine):
            raise InputError(f"{reader.name}, line {number} {line.problem}")
        is_blank, is_times = not line.strip(), bool(_TIMES.match(line))
        comes_before_times = isinstance(following, str) and _TIMES.match(following)
        is_name = comes_before_times and (after_blank or _CUE_NUMBER.fullmatch(line))
        yield in_cue and not (is_blank or is_times or is_name), number, line
        # In WebVTT, comments and styles stand between cues. In SRT, a cue may have a blank line.
        in_cue = is_times or (in_cue and not (is_webvtt and not split_ending(line)[0]))
        has_cues |= is_times
        has_words |= not is_blank
        has_header |= number == 1 and "WEBVTT" in line
        after_blank = is_blank
    if has_words and not has_cues and not has_header:
        raise InputError(f"{reader.name} has no subtitles: no line has a cue's times")
