"""How a model expects to be called: what surrounds its source, and how it is searched."""

from typing import NamedTuple

from pys2s.decoding.search_options import ModelRules, Vocabulary
from pys2s.errors import InputError, ModelError
from pys2s.model.config import USUAL_LENGTH_FACTOR, SourceFormat
from pys2s.model.ensemble import AnyModel
from pys2s.model.folder import Model
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import (
    MAX_DECODING_LENGTH,
    MAX_SOURCE_LENGTH,
    USUAL_BEAM_SIZE,
    DecodingOptions,
    TaskKeywords,
)
from pys2s.pretrained.generation import GenerationConfig
from pys2s.pretrained.languages import Frame
from pys2s.pretrained.subword_tokenizers import PretrainedTokenizer
from pys2s.text.tokenizer import Tokenizer

# The output limit of a pretrained model that has none, for a call that is no translation.
_USUAL_MAX_LENGTH = 256


class Conventions(NamedTuple):
    """All that one call needs to know of its model, besides the weights and the tokenizers."""

    options: DecodingOptions  # with the model's defaults
    source: SourceFormat | None  # None without a text encoder
    source_tokenizer: Tokenizer | None  # for the text that comes after the source's prefix
    vocabulary: Vocabulary
    rules: ModelRules
    first_token: int
    has_attention: bool = True
    length_factor: float = USUAL_LENGTH_FACTOR
    longest_source: int = MAX_SOURCE_LENGTH  # without what is put around it
    single_sentences: bool = False  # whether lines are split and protected by default
    carries_unknown_text: bool = False  # by default
    language: str | None = None  # by whose rules


def conventions_of(model: AnyModel, options: DecodingOptions) -> Conventions:
    if isinstance(model, PretrainedModel):
        return _of_pretrained(model, options)
    for name in TaskKeywords.__annotations__:
        if getattr(options, name) is not None:
            raise InputError(
                f"{name} is for pretrained Transformers, and this model is recurrent: name one, "
                "such as google-t5/t5-small"
            )
    return _of_recurrent(model, options)


def _of_recurrent(model: Model, options: DecodingOptions) -> Conventions:
    config, encoder = model.config, model.config.encoder
    return Conventions(
        options,
        encoder.source_format if encoder else None,
        model.source_tokenizer,
        _vocabulary(model, (config.eos_id,), tuple(config.banned_ids)),
        ModelRules(min_length=1),
        # Without BOS, the first step reads the token past the vocabulary, which embeds as zeros.
        first_token=config.decoder.vocab_size if config.bos_id is None else config.bos_id,
        has_attention=config.decoder.score != "none",
        length_factor=config.length_factor,
        single_sentences=config.single_sentences,
        # Only the tokenizers that pys2s trains are normalised.
        carries_unknown_text=bool(model.source_tokenizer and model.source_tokenizer.normalized),
        language=config.language,
    )


def _of_pretrained(model: PretrainedModel, options: DecodingOptions) -> Conventions:
    config, frame = model.config, _frame(model, options)
    text_prefix = frame.text_prefix if options.source_prefix is None else options.source_prefix
    generation = _task_generation(model, frame.task, text_prefix)
    translates = bool(options.target_language or (model.languages and model.languages.translates))
    translates |= config.family in ("marian", "m2m_100")

    first_token = generation.start_id if frame.start_id is None else frame.start_id
    if first_token is None:
        raise ModelError("the model's config has no decoder_start_token_id")
    forced = generation.forced_first_id if frame.forced_id is None else frame.forced_id
    banned = (config.pad_id,) if model.drops_padding and config.pad_id is not None else ()
    rules = ModelRules(
        generation.min_length,
        None if translates else generation.max_length or _USUAL_MAX_LENGTH,
        min(config.max_positions or MAX_DECODING_LENGTH, MAX_DECODING_LENGTH),
        generation.stopping,
        () if forced is None else (forced,),
        generation.forces_eos,
        tuple(phrase for phrase in generation.suppressed if phrase != banned),
    )
    source = _source_format(model, frame, text_prefix)
    tokenizer = model.source_tokenizer
    if text_prefix and isinstance(tokenizer, PretrainedTokenizer):
        tokenizer = tokenizer.after(text_prefix)
    return Conventions(
        _with_defaults(options, generation),
        source,
        tokenizer,
        _vocabulary(model, generation.eos_ids, banned),
        rules,
        first_token,
        longest_source=_longest_source(source, config.max_positions),
        single_sentences=translates,
        carries_unknown_text=translates,
        language=frame.source_code,
    )


def _frame(model: PretrainedModel, options: DecodingOptions) -> Frame:
    if model.languages:
        return model.languages.frame(options.source_language, options.target_language)
    for name in TaskKeywords.__annotations__:
        if getattr(options, name) is not None:
            raise InputError(f"{name} needs a tokenizer, and this model has none")
    # Without a tokenizer nothing says what surrounds a source, so its ids are taken as they are.
    return Frame()


def _task_generation(model: PretrainedModel, task: str | None, prefix: str) -> GenerationConfig:
    """Returns the generation config of the task that has this name or this prefix."""
    for name, (task_prefix, generation) in model.tasks.items():
        if name == task or (prefix.strip() and prefix.strip() == task_prefix.strip()):
            return generation
    return model.generation


def _source_format(model: PretrainedModel, frame: Frame, text_prefix: str) -> SourceFormat:
    prefix_ids = frame.prefix_ids
    if text_prefix and model.source_tokenizer:
        prefix_ids += tuple(model.source_tokenizer.encode([text_prefix.rstrip()])[0])
    return SourceFormat(model.config.encoder.vocab_size, prefix_ids, frame.suffix_ids)


def _longest_source(source: SourceFormat, max_positions: int | None) -> int:
    added = len(source.prepare(()))
    if added >= (max_positions or MAX_SOURCE_LENGTH):
        raise InputError("source_prefix leaves no room for a source")
    return min(MAX_SOURCE_LENGTH, max_positions - added) if max_positions else MAX_SOURCE_LENGTH


def _with_defaults(options: DecodingOptions, generation: GenerationConfig) -> DecodingOptions:
    """Gives the options that the caller left out the values of the generation config."""
    defaults = {name: getattr(generation, name) for name in options.defaulted}
    if "beam_size" in defaults:
        needed = max(
            options.num_hypotheses, 2 if options.required_phrases or options.glossary else 1
        )
        if options.sampling:
            del defaults["beam_size"]
        elif generation.beam_size < needed:
            defaults["beam_size"] = USUAL_BEAM_SIZE
    return options.updated(**defaults)


def _vocabulary(model: AnyModel, eos: tuple[int, ...], banned: tuple[int, ...]) -> Vocabulary:
    tokenizer = model.target_tokenizer
    unk_id = tokenizer.unk_id if tokenizer else None
    return Vocabulary(model.config.decoder.vocab_size, eos, banned, unk_id, tokenizer)
