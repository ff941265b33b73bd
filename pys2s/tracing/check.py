"""Checks a trace against the step that it was made from, before any search relies on it."""

import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch

from pys2s.options import parse_options
from pys2s.results import Hypothesis
from pys2s.step_functions.caller import CallerModel
from pys2s.step_functions.loop import Search
from pys2s.step_functions.setup import SearchArguments
from pys2s.step_functions.state import map_tensors
from pys2s.tracing.refusals import refusal, refusing_errors
from pys2s.tracing.replay import ResultRecorder
from pys2s.tracing.trace import Purpose, Trace

_SENTENCES, _BEAM_SIZE, _STEPS, _RANDOM_STEPS = 3, 3, 7, 3
_MOST_REPLAYS = 4096
# For the log-probability of a token, as a share of 1 plus its size.
FLOAT32_TOLERANCE, ROUNDED_TOLERANCE = 1e-3, 1e-2

NativeSearch = Callable[[SearchArguments, list[CallerModel]], list[list[Hypothesis]]]


def check_is_stateless(trace: Trace, steps: int) -> None:
    """Raises unless each step makes the same calls every time, for as long as a search may last."""
    for recording in trace.recordings:
        for _ in range(min(steps, _MOST_REPLAYS)):
            if place := recording.first_difference(recording.probe.model.step):
                raise refusal(
                    "it does something else when it is called again, so it keeps state outside its "
                    "arguments, such as in an attribute: return that in the state",
                    place,
                )


def check_rows_are_apart(trace: Trace) -> None:
    """Raises if a step reduces or indexes over its rows, which a trace of one row cannot show."""
    for recording in trace.recordings:
        recorder = ResultRecorder()
        probe = recording.probe.repeated(3)
        with _on_other_rows(), recorder:
            probe.run()
        # A step with a Python loop over its rows makes other calls, and only its results can tell.
        if [function for function, _ in recorder.calls] != [
            call.function for call in recording.calls
        ]:
            continue
        for call, (_, tensors) in zip(recording.calls, recorder.calls, strict=True):
            for size, tensor in zip(call.sizes, tensors, strict=False):
                is_condition = not tensor.ndim and tensor.dtype == torch.bool
                if size == tensor.numel() and not is_condition:
                    raise refusal(
                        "it combines or picks among rows, which are other hypotheses", call.place
                    )


def largest_error(
    search: NativeSearch,
    models: list[CallerModel],
    purpose: Purpose,
    vocabulary: int,
    device: torch.device,
    lm_weight: Any,
) -> float:
    """Runs a short search natively, scores its results with the steps, and returns the worst gap.

    The search starts with random tokens, and reorders its beams. The steps see other batches.
    """
    rng = random.Random(0)
    count = models[0].axes[0][0].shape[models[0].axes[0][1]] if models[0].axes else _SENTENCES
    sentences = [round(i * (count - 1) / (_SENTENCES - 1)) for i in range(_SENTENCES)]
    prompt = [0] if purpose.skips_first_step else None

    def arguments(count: int, **options: Any) -> SearchArguments:
        return SearchArguments(
            parse_options(
                max_decoding_length=_STEPS,
                lm_weight=lm_weight,
                return_attention=purpose.attention,
                **options,
            ),
            limits=[_STEPS] * count,
            prompts=[prompt] * count if prompt else None,
            sources=None,
            bos=None if prompt else purpose.first_token,
            eos=(),
            pad=None,
            unk=None,
            stopping="usual",
            drop_finished=True,
            normalize=purpose.normalize,
        )

    # A step may forbid a random token, so one sentence has none.
    prefixes = [None, *(rng.choices(range(vocabulary), k=_RANDOM_STEPS) for _ in sentences[1:])]
    wide = arguments(
        _SENTENCES, beam_size=_BEAM_SIZE, num_hypotheses=_BEAM_SIZE, target_prefix=prefixes
    )
    found = search(wide, _of_sentences(models, sentences))
    pairs = [
        (s, each) for s, hypotheses in zip(sentences, found, strict=True) for each in hypotheses
    ]
    if not pairs:
        return 0.0  # The step forbids every token, so the real search will find nothing either.
    forced = arguments(len(pairs), beam_size=1, target_prefix=[each.ids for _, each in pairs])
    with _on_other_rows():
        eager = Search(forced, _of_sentences(models, [s for s, _ in pairs]), device).run()
    return max(_gap(ours, theirs) for (_, ours), theirs in zip(pairs, eager, strict=True))


def _gap(ours: Hypothesis, theirs: list[Hypothesis]) -> float:
    if not theirs or theirs[0].ids != ours.ids:
        return np.inf
    expected = np.array(theirs[0].token_log_probs)
    gap = (abs(ours.token_log_probs - expected) / (1 + abs(expected))).max()
    if ours.attention is not None:
        gap = max(gap, abs(ours.attention - theirs[0].attention).max())
    return float(np.nan_to_num(gap, nan=np.inf))


def _of_sentences(models: list[CallerModel], sentences: list[int]) -> list[CallerModel]:
    """Returns the models with copies of only these sentences' tensors."""

    def pick(x: torch.Tensor, dim: int) -> torch.Tensor:
        return x.index_select(dim, torch.tensor(sentences, device=x.device))

    return [
        CallerModel(
            model.step,
            map_tensors(pick, model.state, model.dims),
            model.dims,
            None,
            map_tensors(pick, model.constants, model.constants_dim),
            model.constants_dim,
        )
        for model in models
    ]


def _on_other_rows() -> AbstractContextManager[None]:
    return refusing_errors(
        "it fails on another number of rows", "Pass what it needs of each sentence as constants"
    )
