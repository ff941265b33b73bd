"""How each family of models is told which languages to read and to write."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from pys2s.errors import InputError
from pys2s.pretrained.language_codes import best_matches, english_name, two_letter_code


class Frame(NamedTuple):
    """What a model needs around each source, and at the start of each output."""

    prefix_ids: tuple[int, ...] = ()
    suffix_ids: tuple[int, ...] = ()
    start_id: int | None = None  # the decoder's first input, where the language decides it
    forced_id: int | None = None  # the first output, where that is the target language's token
    text_prefix: str = ""  # goes before the source's text
    source_code: str | None = None  # ISO 639-1
    task: str | None = None  # a key of the config's task_specific_params


class Languages(ABC):
    """The languages of one model."""

    @property
    def translates(self) -> bool:
        """Whether every call to the model is a translation."""
        return False

    @abstractmethod
    def frame(self, source_language: str | None, target_language: str | None) -> Frame:
        """Returns the frame for a pair of languages, or raises an error that lists the choices."""


@dataclass(frozen=True)
class NoLanguages(Languages):
    """BART reads `<s> text </s>`, and has no languages to choose from."""

    bos_id: int
    eos_id: int

    def frame(self, source_language: str | None, target_language: str | None) -> Frame:
        if source_language or target_language:
            raise InputError(
                "this model has no languages to choose from: "
                "leave out source_language and target_language"
            )
        return Frame((self.bos_id,), (self.eos_id,))


@dataclass(frozen=True)
class MarianLanguages(Languages):
    """Marian reads `text </s>`, after a token such as `>>deu<<` if it has several targets.

    `source` and `target` are as the folder states them, if it does: a language, several joined by
    `+`, or a group such as `ROMANCE`.
    """

    eos_id: int
    target_ids: dict[str, int]
    source: str | None
    target: str | None

    @property
    def translates(self) -> bool:
        return True

    def frame(self, source_language: str | None, target_language: str | None) -> Frame:
        source = _check_stated("source_language", source_language, self.source)
        prefix_ids: tuple[int, ...] = ()
        if self.target_ids:
            if not target_language and len(self.target_ids) == 1:
                (target_language,) = self.target_ids
            target = _choose("target_language", target_language, self.target_ids)
            prefix_ids = (self.target_ids[target],)
        else:
            _check_stated("target_language", target_language, self.target)
        return Frame(prefix_ids, (self.eos_id,), source_code=two_letter_code(source))


@dataclass(frozen=True)
class TokenLanguages(Languages):
    """M2M100, NLLB and mBART have a token for each language, which both sides use.

    The source's token goes before the text, or after `</s>`. The target's is either forced as the
    first output, or is the decoder's first input.
    """

    eos_id: int
    ids: dict[str, int]
    source_place: Literal["first", "last"]
    target_place: Literal["forced", "start"]
    default_source: str | None
    default_target: str | None

    @property
    def translates(self) -> bool:
        # mBART-25 is fine-tuned for summaries as well as for translation.
        return self.target_place == "forced"

    def frame(self, source_language: str | None, target_language: str | None) -> Frame:
        target = _choose("target_language", target_language or self.default_target, self.ids)
        source = _choose("source_language", source_language or self.default_source, self.ids)
        frame = Frame(source_code=two_letter_code(source))
        if self.source_place == "first":
            frame = frame._replace(prefix_ids=(self.ids[source],), suffix_ids=(self.eos_id,))
        else:
            frame = frame._replace(suffix_ids=(self.eos_id, self.ids[source]))
        if self.target_place == "forced":
            return frame._replace(forced_id=self.ids[target])
        return frame._replace(start_id=self.ids[target])


class _Task(NamedTuple):
    name: str
    source: str
    target: str
    prefix: str | None


class PromptLanguages(Languages):
    """T5 reads `text </s>`, and is asked in words to translate."""

    def __init__(self, eos_id: int, config: dict[str, Any]) -> None:
        self._eos_id = eos_id
        self._tasks = []
        for name, settings in (config.get("task_specific_params") or {}).items():
            if pair := re.fullmatch("translation_(.+)_to_(.+)", name):
                self._tasks.append(_Task(name, pair[1], pair[2], settings.get("prefix")))
        # The original T5 learnt only the pairs in its config. Its successors, such as Flan-T5,
        # copy that config but know more. Their gated feed-forward layers tell them apart.
        default = "gated-gelu" if config.get("model_type") == "mt5" else "relu"
        self._takes_any_pair = config.get("feed_forward_proj", default).startswith("gated")

    def frame(self, source_language: str | None, target_language: str | None) -> Frame:
        frame = Frame(suffix_ids=(self._eos_id,), source_code=two_letter_code(source_language))
        if not target_language:
            return frame
        tasks = [task for task in self._tasks if best_matches(target_language, [task.target])]
        if source_language:
            tasks = [task for task in tasks if best_matches(source_language, [task.source])]
        if len(tasks) == 1:
            (task,) = tasks
            return frame._replace(
                text_prefix=task.prefix or _prompt(task.source, task.target),
                source_code=two_letter_code(task.source),
                task=task.name,
            )
        if not self._takes_any_pair:
            raise InputError(self._known_pairs())
        if not source_language:
            raise InputError(f"this model needs source_language to translate to {target_language}")
        return frame._replace(text_prefix=_prompt(source_language, target_language))

    def _known_pairs(self) -> str:
        if not self._tasks:
            return "this model's config names no languages: give its prompt as source_prefix"
        pairs = ", ".join(f"{task.source} to {task.target}" for task in self._tasks)
        return f"this model translates only {pairs}"


def _prompt(source: str, target: str) -> str:
    for code in (source, target):
        if not english_name(code):
            raise InputError(
                f"{code!r} is not a language with an ISO 639-1 code, such as de or fr: "
                "write the prompt yourself, as source_prefix"
            )
    return f"translate {english_name(source)} to {english_name(target)}: "


def _choose(option: str, code: str | None, choices: Collection[str]) -> str:
    """Returns the one choice that a code stands for."""
    matches = best_matches(code, choices) if code else []
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{option} {code!r} is ambiguous: choose from {', '.join(matches)}")
    problem = f"has no {option} {code!r}" if code else f"needs {option}"
    raise InputError(f"this model {problem}: choose from {', '.join(sorted(choices))}")


def _check_stated(option: str, code: str | None, stated: str | None) -> str | None:
    """Returns the language of one side of a Marian model, if known, and refuses any other."""
    choices = stated.split("+") if stated else []
    # Nothing says which languages a group has, so any code is taken on trust.
    if not choices or not all(map(two_letter_code, choices)):
        return code
    if code:
        return _choose(option, code, choices)
    return choices[0] if len(choices) == 1 else None
