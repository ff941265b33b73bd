"""The settings of a pretrained model's generation config that our search follows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pys2s.arguments import check_fields
from pys2s.errors import InputError, ModelError
from pys2s.options import parse_options


@dataclass(frozen=True)
class GenerationConfig:
    """Its lengths count output tokens, a forced first one included, but not the start token."""

    eos_ids: tuple[int, ...]
    start_id: int | None  # the decoder's first input; None if the language decides it
    forced_first_id: int | None
    forces_eos: bool  # whether the last token allowed is EOS
    min_length: int
    max_length: int | None
    stopping: str  # see Stopping in csrc/common/search.h
    suppressed: tuple[tuple[int, ...], ...]
    beam_size: int
    length_penalty: float
    no_repeat_ngram_size: int
    repetition_penalty: float

    def __post_init__(self) -> None:
        check_fields(self, ModelError)
        try:
            parse_options(
                beam_size=self.beam_size,
                length_penalty=self.length_penalty,
                no_repeat_ngram_size=self.no_repeat_ngram_size,
                repetition_penalty=self.repetition_penalty,
                min_decoding_length=self.min_length,
            )
        except InputError as error:
            raise ModelError(f"in the generation config, {error}") from None
        if self.max_length is not None and self.max_length < 0:
            raise ModelError("in the generation config, the length limit must not be negative")

    @classmethod
    def read(cls, given: Mapping[str, Any], vocab_size: int) -> "GenerationConfig":
        """Reads settings under transformers' names. One that is None has its default."""
        settings = {name: value for name, value in given.items() if value is not None}
        eos_ids = _ids(settings["eos_token_id"])
        # transformers does not let a bad word be EOS, or no search could end.
        bad_words = [ids for ids in map(_ids, settings.get("bad_words_ids", ())) if ids]
        bad_words = [ids for ids in bad_words if len(ids) > 1 or ids[0] not in eos_ids]
        max_length = settings.get("max_length")
        config = cls(
            eos_ids,
            settings.get("decoder_start_token_id", settings.get("bos_token_id")),
            settings.get("forced_bos_token_id"),
            _ids(settings.get("forced_eos_token_id", ())) == eos_ids[:1],
            settings.get("min_new_tokens", max(settings.get("min_length", 0) - 1, 0)),
            settings.get("max_new_tokens", max_length and max_length - 1),
            {True: "early", "never": "never"}.get(settings.get("early_stopping", False), "usual"),
            (*bad_words, *((token,) for token in settings.get("suppress_tokens", ()))),
            settings.get("num_beams", 1),
            settings.get("length_penalty", 1.0),
            settings.get("no_repeat_ngram_size", 0),
            settings.get("repetition_penalty", 1.0),
        )
        if not eos_ids:
            raise ModelError("eos_token_id is empty")
        special = [*eos_ids, config.start_id, config.forced_first_id, *sum(config.suppressed, ())]
        for token in special:
            if token is not None and not 0 <= token < vocab_size:
                raise ModelError(f"the generation config's id {token} is not in the vocabulary")
        return config


def _ids(value: Any) -> tuple[int, ...]:
    """Returns one id or a list of them as a tuple."""
    return tuple(value) if isinstance(value, list | tuple) else (value,)
