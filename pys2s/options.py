"""Decoding options. The keywords of the Python API and the command's flags both come from here."""

import functools
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, TypedDict, cast

from pys2s.arguments import (
    Array,
    File,
    Settings,
    check_fields,
    check_ranges,
    fields_from,
    from_keywords,
    option,
    plain,
)
from pys2s.errors import InputError
from pys2s.text.glossary import read_glossary

MAX_BEAM_SIZE = 256
MAX_SAMPLES = 4096
MAX_SOURCE_LENGTH = 4096
MAX_DECODING_LENGTH = 16384
MAX_LENGTH_PENALTY = 8
USUAL_BEAM_SIZE = 5
USUAL_LENGTH_PENALTY = 1.0
_USUAL_LM_WEIGHT = 0.1
_MAX_SCREENED_TOPK = 64
# A pretrained model has its own defaults for these options.
_USUAL = {
    "beam_size": USUAL_BEAM_SIZE,
    "length_penalty": USUAL_LENGTH_PENALTY,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
}
# With these options, the model reads each line as it is, and its output is the result.
AS_WRITTEN: dict[str, Any] = {
    "split_sentences": False,
    "carry_unknown_text": False,
    "protect": False,
}
_SAMPLING = ("sampling_topk", "sampling_topp", "sampling_temperature")

# Text, or a list of tokens or of ids.
Phrase = str | Sequence[str] | Sequence[int] | Array


class SearchKeywords(TypedDict, total=False):
    """The options that `Translator` and `beam_search` share. See docs/options.md."""

    beam_size: Annotated[
        int | None,
        option(
            None,
            "Hypotheses kept at each step; 1 is greedy. By default 5, or a pretrained model's own.",
        ),
    ]
    num_hypotheses: Annotated[
        int, option(1, "Hypotheses returned: at most the beam size, or samples.")
    ]
    length_penalty: Annotated[
        float | None, option(None, "Scores are divided by length to this power: 1, or the model's.")
    ]
    return_attention: Annotated[
        bool, option(False, "Keep each token's attention weights.", flag=False)
    ]
    min_decoding_length: Annotated[
        int | None, option(None, "Fewest output tokens before EOS; 1 by default.")
    ]
    patience: Annotated[
        float, option(1.0, "Search until this many times the beam size have finished.")
    ]
    coverage_penalty: Annotated[
        float, option(0.0, "Weight of the penalty for source left unattended.")
    ]
    repetition_penalty: Annotated[
        float | None, option(None, "Multiplies the log-probability of a repeated token.")
    ]
    no_repeat_ngram_size: Annotated[
        int | None, option(None, "Never repeat a run of this many tokens.")
    ]
    disable_unk: Annotated[bool, option(False, "Never produce the unknown token.")]
    replace_unknowns: Annotated[
        bool, option(False, "Replace it by the source token most attended to.")
    ]
    return_alignment: Annotated[bool, option(False, "Align each output word with a source word.")]
    suppress_sequences: Annotated[
        str | Sequence[Phrase] | Array | None,
        option(
            None,
            "A phrase never to produce; may be repeated.",
            flag=list[str] | None,
            checked=False,
        ),
    ]
    target_prefix: Annotated[
        Phrase | Sequence[Phrase | None] | None,
        option(None, "Text that every output begins with.", flag=str | None, checked=False),
    ]
    required_phrases: Annotated[
        str | Sequence[Phrase | Sequence[Phrase] | None] | Array | None,
        option(
            None,
            "A phrase that every output must hold; may be repeated.",
            flag=list[str] | None,
            checked=False,
        ),
    ]
    glossary: Annotated[
        Mapping[str, Phrase] | Mapping[tuple[int, ...], Phrase] | File | None,
        option(
            None,
            "A file of source terms, each with a tab and its translation.",
            flag=Path | None,
            checked=False,
        ),
    ]
    phrase_length_penalty: Annotated[
        float, option(0.0, "The length penalty where a phrase is required.")
    ]
    lm_weight: Annotated[
        float | None, option(None, "Weight of the language model; 0.1 by default.")
    ]
    sampling_temperature: Annotated[float | None, option(None, "Sample, at this temperature.")]
    sampling_topk: Annotated[
        int | None, option(None, "Sample from this many likeliest tokens; 0 is all.")
    ]
    sampling_topp: Annotated[
        float | None, option(None, "Sample from the likeliest tokens of this mass.")
    ]
    seed: Annotated[int | None, option(None, "Seed for sampling; by default, a new one.")]


class TaskKeywords(TypedDict, total=False):
    """The options that tell a pretrained model what to do."""

    source_language: Annotated[
        str | None, option(None, "Such as en, for T5 or a multilingual model.")
    ]
    target_language: Annotated[
        str | None, option(None, "Such as de. T5 and multilingual models need it to translate.")
    ]
    source_prefix: Annotated[str | None, option(None, "An instruction to put before every source.")]


class DecodingKeywords(SearchKeywords, TaskKeywords, total=False):
    """The options of `Translator`'s methods."""

    max_decoding_length: Annotated[
        int | None, option(None, "Most output tokens; by default 10 + 3 for each source token.")
    ]
    max_batch_size: Annotated[int | None, option(None, "Most sentences decoded together.")]
    split_sentences: Annotated[
        bool | None,
        option(
            None, "Translate a line sentence by sentence; by default, for translations of prose."
        ),
    ]
    carry_unknown_text: Annotated[
        bool | None,
        option(
            None,
            "Copy emoji and unseen scripts over; by default, unless the model is imported.",
        ),
    ]
    protect: Annotated[
        bool | None,
        option(None, "Keep placeholders, tags, URLs and numbers intact; by default, for prose."),
    ]
    protect_patterns: Annotated[
        str | re.Pattern[str] | Sequence[str | re.Pattern[str]] | None,
        option(
            None,
            "A regular expression for more text to keep intact; may be repeated.",
            flag=list[str] | None,
            checked=False,
        ),
    ]


@fields_from(DecodingKeywords)
class DecodingOptions(Settings):
    """Checked decoding options, with a field for each of `DecodingKeywords`.

    `defaulted` names the options that the caller left to the model. They hold the usual values.
    """

    def __post_init__(self) -> None:
        defaulted = frozenset(name for name in _USUAL if getattr(self, name) is None)
        object.__setattr__(self, "defaulted", defaulted)
        for name in defaulted:
            object.__setattr__(self, name, _USUAL[name])
        check_fields(self, InputError)
        # A beam size that the caller did not choose gives way to sampling.
        self._choose_beam_or_sampling(beam_is_chosen="beam_size" not in defaulted)
        ranges: dict[str, tuple[float, float]] = {
            "beam_size": (1, MAX_BEAM_SIZE),
            "num_hypotheses": (1, MAX_SAMPLES),
            "length_penalty": (-MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY),
            "phrase_length_penalty": (-MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY),
            "max_decoding_length": (1, MAX_DECODING_LENGTH),
            "max_batch_size": (1, math.inf),
            "min_decoding_length": (0, self.max_decoding_length or MAX_DECODING_LENGTH),
            "patience": (0.01, 16),
            "coverage_penalty": (0, 100),
            "repetition_penalty": (0.01, 100),
            "no_repeat_ngram_size": (0, MAX_DECODING_LENGTH),
            "lm_weight": (0, 100),
            "sampling_temperature": (0.001, 1000),
            "sampling_topk": (0, 1 << 30),
            "sampling_topp": (1e-6, 1),
            "seed": (0, (1 << 64) - 1),
        }
        if not self.sampling and 0 < self.beam_size < self.num_hypotheses:
            raise InputError(
                f"num_hypotheses must be from 1 to {self.beam_size}, the beam size, "
                f"not {self.num_hypotheses}"
            )
        check_ranges(self, ranges)
        for name in ("suppress_sequences", "target_prefix", "required_phrases"):
            object.__setattr__(self, name, _as_lists(getattr(self, name)))
        if isinstance(self.glossary, str | os.PathLike):
            object.__setattr__(self, "glossary", read_glossary(Path(self.glossary)))
        object.__setattr__(self, "protect_patterns", _compiled(self.protect_patterns))
        if self.protect_patterns and self.protect is False:
            raise InputError("protect_patterns adds to protect, which is turned off")
        if (self.required_phrases or self.glossary) and (self.sampling or self.beam_size == 1):
            raise InputError("required phrases and a glossary need a beam search of 2 or more")

    def _choose_beam_or_sampling(self, beam_is_chosen: bool) -> None:
        """Settles whether to sample or to search, so that the options ask for only one.

        CTranslate2 says "no sampling" with a top-k, a top-p and a temperature of 1, and its users
        pass those along with a beam.
        """
        given = [name for name in _SAMPLING if getattr(self, name) is not None]
        if not given or self.beam_size <= 1:
            return
        all_ones = self.sampling_topk == 1 and all(getattr(self, name) == 1 for name in given)
        if beam_is_chosen and not all_ones:
            raise InputError(
                f"{' and '.join(given)} cannot be used with a beam_size of {self.beam_size}: "
                "sampling has no beam, so leave one of them out"
            )
        all_given = len(given) == len(_SAMPLING)
        if beam_is_chosen or (all_ones and all_given and self.num_hypotheses <= self.beam_size):
            for name in given:
                object.__setattr__(self, name, None)
        else:
            object.__setattr__(self, "beam_size", 1)

    @property
    def sampling(self) -> bool:
        return (self.sampling_temperature, self.sampling_topk, self.sampling_topp) != (None,) * 3

    @property
    def draws_from_many(self) -> bool:
        """Whether sampling needs too many exact logits for int8 screening to pay."""
        return self.sampling and not 0 < (self.sampling_topk or 0) <= _MAX_SCREENED_TOPK

    @property
    def fusion_weight(self) -> float:
        return _USUAL_LM_WEIGHT if self.lm_weight is None else self.lm_weight

    @property
    def samples(self) -> int:
        """How many searches each sentence takes."""
        return self.num_hypotheses if self.sampling else 1

    @property
    def needs_attention(self) -> bool:
        """Whether the results need attention; a coverage penalty uses it only during the search."""
        return self.return_attention or self.return_alignment or self.replace_unknowns

    def changed(self) -> DecodingKeywords:
        """Returns the options that the caller set, less those that are known to do nothing."""
        values = {each.name: (getattr(self, each.name), each.default) for each in fields(self)}
        changed = {
            name: value
            for name, (value, default) in values.items()
            if name not in self.defaulted
            and value is not default
            and (default is None or value != default)
        }
        return cast(DecodingKeywords, changed)

    def identity(self) -> dict[str, object]:
        """Returns `changed()` as values whose `repr` is whole, which a long pattern's is not."""
        values: dict[str, Any] = dict(self.changed())
        if patterns := values.get("protect_patterns"):
            values["protect_patterns"] = [(each.pattern, each.flags) for each in patterns]
        return values

    def unusual(self) -> set[str]:
        """Returns the names of the options that matter to a model without its own defaults."""
        return {name for name, value in self.changed().items() if value != _USUAL.get(name)}

    def updated(self, **changes: object) -> "DecodingOptions":
        """Returns these options with some of them set anew."""
        return parse_options(**{**self.changed(), **changes})


def parse_options(**keywords: object) -> DecodingOptions:
    """Checks a caller's keywords. Those that are all numbers are checked only the first time."""
    if all(isinstance(value, int | float | None) for value in keywords.values()):
        return _parse_numbers(**keywords)
    return _parse(**keywords)


def _as_lists(value: Any) -> Any:
    """Converts arrays and tuples to lists, at any depth.

    An array has no truth value, and its `repr`, which tells requests apart, is abridged.
    """
    return list(map(_as_lists, value)) if isinstance(value, list | tuple) else plain(value)


def _compiled(patterns: Any) -> list[re.Pattern[str]] | None:
    """Compiles one regular expression or a list of them. Returns None if there is none."""
    if patterns is None:
        return None
    compiled = []
    for pattern in patterns if isinstance(patterns, list | tuple) else [patterns]:
        if not isinstance(getattr(pattern, "pattern", pattern), str):
            raise InputError(
                f"protect_patterns has {pattern!r:.60}, which is no regular expression"
            )
        try:
            compiled.append(re.compile(pattern))
        except re.error as error:
            raise InputError(f"protect_patterns has {pattern!r:.60}: {error}") from error
    return compiled or None


def _parse(**keywords: Any) -> DecodingOptions:
    return from_keywords(DecodingOptions, keywords)


_parse_numbers = functools.lru_cache(maxsize=64, typed=True)(_parse)
