"""Decoding options. Keywords and command-line flags both derive from this dataclass."""

import functools
import math
from dataclasses import dataclass, field, fields
from typing import Any

from pys2s.errors import InputError
from pys2s.model.fields import check_fields

MAX_BEAM_SIZE = 256
MAX_SOURCE_LENGTH = 4096
MAX_DECODING_LENGTH = 16384
MAX_LENGTH_PENALTY = 8


def option(default: Any, description: str, *, flag: bool = True) -> Any:
    """A dataclass field with the help text of its command-line flag."""
    return field(default=default, metadata={"help": description, "flag": flag})


def check_ranges(settings: object, ranges: dict[str, tuple[float, float]]) -> None:
    for name, (low, high) in ranges.items():
        if (value := getattr(settings, name)) is not None and not low <= value <= high:
            raise InputError(f"{name} must be from {low} to {high}, not {value}")


@dataclass(frozen=True)
class DecodingOptions:
    beam_size: int = option(5, "Hypotheses kept at each step; 1 is greedy search.")
    num_hypotheses: int = option(1, "Hypotheses returned; at most the beam size.")
    length_penalty: float = option(1.0, "Scores are divided by length to this power.")
    max_decoding_length: int | None = option(
        None, "Most output tokens; by default 10 + 3 for each source token."
    )
    max_batch_size: int | None = option(None, "Most sentences decoded together.")
    return_attention: bool = option(False, "Keep each token's attention weights.", flag=False)

    def __post_init__(self) -> None:
        check_fields(self, InputError)
        ranges: dict[str, tuple[float, float]] = {
            "beam_size": (1, MAX_BEAM_SIZE),
            "num_hypotheses": (1, self.beam_size),
            "length_penalty": (-MAX_LENGTH_PENALTY, MAX_LENGTH_PENALTY),
            "max_decoding_length": (1, MAX_DECODING_LENGTH),
            "max_batch_size": (1, math.inf),
        }
        check_ranges(self, ranges)


@functools.lru_cache(maxsize=64, typed=True)
def parse_options(**keywords: Any) -> DecodingOptions:
    names = [each.name for each in fields(DecodingOptions)]
    if unknown := keywords.keys() - names:
        raise InputError(f"there is no option {min(unknown)}; the options are {', '.join(names)}")
    return DecodingOptions(**keywords)
