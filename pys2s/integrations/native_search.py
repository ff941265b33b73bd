"""Runs a search that transformers has prepared on the native engine, if the answer is the same."""

import dataclasses
import itertools
from typing import Any

import torch
from torch import Tensor

from pys2s.decoding.conventions import conventions_of
from pys2s.decoding.search_options import SearchOptions
from pys2s.devices.backend import Backend
from pys2s.engine.request import Mode, Request
from pys2s.errors import DeviceError, InputError, ModelError
from pys2s.integrations.live_model import LiveModel
from pys2s.model.pretrained import PretrainedModel
from pys2s.options import parse_options
from pys2s.pipeline.inputs import check_lengths
from pys2s.pretrained.families import TransformerConfig
from pys2s.pretrained.generation import GenerationConfig
from pys2s.results import Hypothesis, build_hypotheses

# The logits processors whose work the engine can do. Any other setting that changes the scores
# shows as another processor, even one that transformers adds later.
_KNOWN_PROCESSORS = {
    "MinLengthLogitsProcessor",
    "MinNewTokensLengthLogitsProcessor",
    "NoRepeatNGramLogitsProcessor",
    "NoBadWordsLogitsProcessor",
    "SuppressTokensLogitsProcessor",
    "ForcedBOSTokenLogitsProcessor",
    "ForcedEOSTokenLogitsProcessor",
    "LogitNormalization",
}


def read_sources(
    config: TransformerConfig, ids: Tensor, mask: Tensor | None, pad_id: Tensor | None
) -> list[list[int]] | None:
    """Returns each row's ids without padding, or None if leaving that out may change the answer.

    `pad_id` is the call's padding, which need not be the model's.
    """
    if ids.ndim != 2 or ids.dtype not in (torch.int32, torch.int64) or not ids.numel():
        return None
    if ids.min() < 0 or ids.max() >= config.encoder.vocab_size:
        return None
    if ids.size(1) > (config.max_positions or ids.size(1)):
        return None
    if mask is None:
        # Whether such padding is masked depends on the version of transformers.
        if pad_id is not None and (ids == pad_id).any():
            return None
        mask = torch.ones_like(ids)
    if mask.shape != ids.shape or mask.device != ids.device:
        return None
    sources = []
    for row, flags in zip(ids.tolist(), mask.tolist(), strict=True):
        length = flags.count(1)
        # Only relative positions stay the same under padding on the left.
        start = flags.index(1) if length and config.positions == "relative" else 0
        if not length or flags != [0] * start + [1] * length + [0] * (len(row) - start - length):
            return None
        sources.append(row[start : start + length])
    # These positions are counted without the padding id, even where it is not masked.
    if config.positions == "fairseq sinusoids" and any(config.pad_id in row for row in sources):
        return None
    return sources


def search(
    model: Any,
    live: LiveModel,
    backend: Backend,
    sources: list[list[int]],
    start_id: int,
    settings: Any,
    processors: list[Any],
) -> list[list[Hypothesis]] | None:
    """Returns each source's hypotheses, or None if transformers' might be others.

    `settings` and `processors` are the call's generation config and logits processors.
    """
    if settings.do_sample or settings._eos_token_tensor is None:
        return None
    if any(type(each).__name__ not in _KNOWN_PROCESSORS for each in processors):
        return None
    try:
        generation = _read_generation(settings, start_id, live.config)
        # To ban the padding and then normalise again is to leave it out before the softmax.
        drops_padding = bool(settings.renormalize_logits) and (
            set(generation.suppressed) == {(live.config.pad_id,)}
        )
        if not _engine_agrees(live.config, generation, settings, drops_padding):
            return None
        # The weights play no part in how a model is searched.
        described = PretrainedModel(live.config, {}, generation, {}, drops_padding=drops_padding)
        request = _request(described, sources, settings.num_return_sequences)
        engine = live.engine(model, backend, generation, drops_padding)
        found = engine.submit(request, lambda batch: list(map(build_hypotheses, batch)), None)()
    except (
        InputError,
        ModelError,
        DeviceError,
    ):  # beyond the engine's limits, or values that overflow
        return None
    if any(len(each) < settings.num_return_sequences for each in found):
        return None
    if generation.forced_first_id is not None:
        for hypothesis in itertools.chain(*found):
            hypothesis.ids.insert(0, generation.forced_first_id)
    return found


def _read_generation(settings: Any, start_id: int, config: TransformerConfig) -> GenerationConfig:
    """Returns transformers' generation config as ours."""
    eos_ids = list(dict.fromkeys(settings._eos_token_tensor.tolist()))
    given = vars(settings) | {"eos_token_id": eos_ids, "decoder_start_token_id": start_id}
    generation = GenerationConfig.read(given, config.decoder.vocab_size)
    if generation.beam_size == 1:
        return dataclasses.replace(generation, stopping="usual", length_penalty=1.0)
    return generation


def _engine_agrees(
    config: TransformerConfig, generation: GenerationConfig, settings: Any, drops_padding: bool
) -> bool:
    """Returns whether these settings mean the same to the engine as to transformers."""
    start, suppressed = generation.start_id, generation.suppressed
    banned = {phrase[0] for phrase in suppressed if len(phrase) == 1}

    # In transformers, a forced token gives way to some bans, and a first one may end the output.
    if generation.forced_first_id in (*banned, *generation.eos_ids):
        return False
    can_force_eos = generation.forces_eos and generation.eos_ids[0] not in banned
    if settings.forced_eos_token_id is not None and not can_force_eos:
        return False

    # To transformers the start token is part of the output, so a banned run may begin with it.
    if any(len(phrase) > 1 and phrase[0] == start for phrase in suppressed):
        return False
    # Such an n-gram cannot come again if the start token is banned, or ends the output.
    size = generation.no_repeat_ngram_size
    cannot_repeat = start in banned or (size > 1 and start in generation.eos_ids)
    if size and not cannot_repeat:
        return False

    # The engine does not give a banned token's probability to the others. A beam would notice.
    if settings.renormalize_logits and generation.beam_size > 1:
        has_bans = bool(suppressed) and not drops_padding
        if has_bans or generation.min_length or generation.no_repeat_ngram_size:
            return False

    # Without a cache, transformers counts these positions in another way after a padding id.
    return bool(settings.use_cache) or config.positions != "fairseq sinusoids"


def _request(model: PretrainedModel, sources: list[list[int]], hypotheses: int) -> Request:
    """Returns the request for the search that a model's generation config describes."""
    limit, lengths = model.generation.max_length or 0, list(map(len, sources))
    options = parse_options(
        beam_size=model.generation.beam_size, num_hypotheses=hypotheses, max_decoding_length=limit
    )
    conventions = conventions_of(model, options)
    if limit > conventions.rules.longest_output:
        raise InputError("the length limit is beyond the model's positions")
    check_lengths(lengths, conventions.longest_source)
    checked = SearchOptions(conventions.options, conventions.vocabulary, conventions.rules)
    constraints = [checked.constraints_for(line, ids) for line, ids in enumerate(sources)]
    search = checked.search_input(lengths, [limit] * len(sources), constraints)
    return Request(Mode(search.rules, conventions.first_token), search, list(map(tuple, sources)))
