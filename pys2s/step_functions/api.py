"""Beam search and sampling for anyone's PyTorch model. See docs/step-functions.md."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, Unpack

import numpy as np
import torch

from pys2s.arguments import Array, plain
from pys2s.errors import InputError
from pys2s.options import DecodingOptions, SearchKeywords, TaskKeywords, parse_options
from pys2s.results import Hypothesis
from pys2s.step_functions.caller import CallerModel, SearchingStep, StepFunction, find_batch
from pys2s.step_functions.loop import Search
from pys2s.step_functions.setup import SearchArguments, is_id

# A list of ids for each sentence.
IdLists = Sequence[Sequence[int] | Array] | Array

_TEXT_OPTIONS = (
    "max_batch_size",
    "split_sentences",
    "carry_unknown_text",
    "protect",
    "protect_patterns",
)


def beam_search(
    step: StepFunction,
    state: object = None,
    bos_id: int | None = None,
    eos_id: int | Sequence[int] | Array | None = None,
    *,
    max_decoding_length: int | Sequence[int] | Array,
    prompt: IdLists | None = None,
    constants: object = None,
    batch_dim: object = 0,
    constants_dim: object = 0,
    reorder: Callable[..., object] | None = None,
    batch_size: int | None = None,
    device: torch.device | str | None = None,
    drop_finished: bool = True,
    normalize: bool = True,
    pad_id: int | None = None,
    unk_id: int | None = None,
    source_ids: IdLists | None = None,
    lm: tuple[object, ...] | None = None,
    stopping: Literal["usual", "early", "never"] = "usual",
    **options: Unpack[SearchKeywords],
) -> list[list[Hypothesis]]:
    """Runs beam search over a step function, and returns each sentence's best hypotheses.

    `step(tokens, state)`, or `step(tokens, state, constants)`, takes one token for each row and
    returns `(logits, state)` or `(logits, state, attention)`. A list of logits is an ensemble.
    docs/step-functions.md explains the other arguments, and docs/options.md the options.
    """
    if (bos_id is None) == (prompt is None):
        raise InputError("pass either bos_id or a prompt")
    if bos_id is not None and not is_id(plain(bos_id), 1 << 31):
        raise InputError("bos_id must be one id; for one a sentence, pass a prompt")
    if lm is not None and not (isinstance(lm, tuple | list) and len(lm) >= 2):
        raise InputError("lm must be (step, state)")
    if stopping not in ("usual", "early", "never"):
        raise InputError(f"stopping must be usual, early or never, not {stopping!r}")
    models = [CallerModel(step, state, batch_dim, reorder, constants, constants_dim)]
    limits = plain(max_decoding_length)
    prompts, sources = _id_lists(prompt, "prompt"), _id_lists(source_ids, "source_ids")
    lists = {"max_decoding_length": limits, "prompt": prompts, "source_ids": sources}
    hints = {name: len(each) for name, each in lists.items() if isinstance(each, list | tuple)}
    if batch_size is not None:
        hints["batch_size"] = batch_size
    if lm and options.get("lm_weight") != 0:
        models.append(CallerModel(*lm))  # type: ignore[arg-type]
    count, device = find_batch(models, hints, device, prompt)
    if not count:
        return []
    limits = list(limits) if "max_decoding_length" in hints else [limits] * count
    # Parsing validates each limit.
    for limit in sorted(set(limits), key=str):
        parse_options(max_decoding_length=limit or 0)
    settings = parse_options(**options, max_decoding_length=max(limits))
    _check_options(settings, lm, sources)
    eos = plain(() if eos_id is None else eos_id)
    eos = tuple(dict.fromkeys(eos if isinstance(eos, Collection) else [eos]))
    arguments = SearchArguments(
        settings,
        limits,
        prompts,
        sources,
        plain(bos_id),
        eos,
        plain(pad_id),
        plain(unk_id),
        stopping,
        drop_finished,
        normalize,
    )
    with torch.no_grad():
        if isinstance(step, SearchingStep):
            return step.search(arguments, models, device)
        return Search(arguments, models, device).run()


def _sampling_version[**Arguments](
    search: Callable[Arguments, list[list[Hypothesis]]],
) -> Callable[Arguments, list[list[Hypothesis]]]:
    """Makes `sample` from `beam_search`, so that it has the same typed arguments."""

    def sample(*args: Arguments.args, **kwargs: Arguments.kwargs) -> list[list[Hypothesis]]:
        """Samples `num_hypotheses` outputs for each sentence, and returns them best first.

        Takes the arguments of `beam_search`.
        """
        if kwargs.get("sampling_temperature") is None:
            kwargs["sampling_temperature"] = 1.0
        if kwargs.get("beam_size") not in (None, 1):
            raise InputError("sample has no beam: leave beam_size out, or use beam_search")
        kwargs["beam_size"] = 1
        return search(*args, **kwargs)

    sample.__qualname__ = "sample"  # which pickle looks it up by
    return functools.update_wrapper(sample, search, assigned=["__annotations__"])


sample = _sampling_version(beam_search)


def _check_options(options: DecodingOptions, lm: Any, sources: Any) -> None:
    """Refuses options that need a `Translator`, or an argument that is missing."""
    for name in _TEXT_OPTIONS:
        if getattr(options, name) is not None:
            raise InputError(f"{name} is an option of Translator alone")
    for name in TaskKeywords.__annotations__:
        if getattr(options, name) is not None:
            raise InputError(f"{name} is an option of a Translator with a pretrained model")
    if options.lm_weight and not lm:
        raise InputError("lm_weight needs lm=(step, state)")
    if sources is None and (options.replace_unknowns or options.glossary):
        raise InputError("replace_unknowns and a glossary need source_ids")
    if any(isinstance(term, str) for term in options.glossary or ()):
        raise InputError("here, a glossary's terms are tuples of ids")


def _id_lists(value: Any, name: str) -> list[list[int]] | None:
    """Converts a tensor or nested sequence to a list of ids for each sentence."""
    if value is None:
        return None
    lists: Any = [plain(ids) for ids in plain(value)] if np.iterable(plain(value)) else [None]
    if not all(
        isinstance(ids, list | tuple) and ids and all(is_id(id, 1 << 62) for id in ids)
        for ids in lists
    ):
        raise InputError(f"{name} must have a list of at least one id for each sentence")
    return lists
