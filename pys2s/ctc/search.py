"""Prefix beam search over any CTC model's output. See docs/ctc.md."""

import functools
import os
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pys2s import _native
from pys2s.arguments import Array, check_fields, check_ranges, plain
from pys2s.ctc.labels import label_texts
from pys2s.devices.hardware import MAX_THREADS, available_cpus
from pys2s.errors import InputError, SentenceError
from pys2s.results import Hypothesis
from pys2s.text.ngrams import NgramModel

MAX_CTC_BEAM = 1 << 16
# A thread must have this many frames times beams before starting it pays.
_WORK_PER_THREAD = 50_000
_WORD_BONUS_WITH_LM = 2.0
# However much a language model prefers a word, it may not write letters that the audio rules out.
_MIN_PROBABILITY_WITH_LM = 0.001


@dataclass(frozen=True)
class _Settings:
    """Checks the types and ranges of the numeric arguments when it is built."""

    blank_id: int
    beam_size: int
    num_hypotheses: int
    min_probability: float
    lm_weight: float
    word_bonus: float
    hot_word_weight: float
    threads: int | None

    def __post_init__(self) -> None:
        check_fields(self, InputError)
        ranges: dict[str, tuple[float, float]] = {
            "beam_size": (1, MAX_CTC_BEAM),
            "num_hypotheses": (1, self.beam_size),
            "min_probability": (0, 1),
            "lm_weight": (0, 5),
            "word_bonus": (-30, 30),
            "hot_word_weight": (0, 30),
            "threads": (1, MAX_THREADS),
        }
        check_ranges(self, ranges)


_cached_settings = functools.lru_cache(maxsize=16, typed=True)(_Settings)


def ctc_beam_search(
    log_probs: Array | Sequence[Array] | Sequence[Sequence[Sequence[float]]],
    lengths: Sequence[int] | Array | None = None,
    blank_id: int = 0,
    beam_size: int = 16,
    num_hypotheses: int = 1,
    *,
    min_probability: float | None = None,
    labels: Sequence[str] | None = None,
    lm: NgramModel | str | os.PathLike[str] | None = None,
    lm_weight: float = 0.7,
    word_bonus: float | None = None,
    hot_words: Sequence[str] | None = None,
    hot_word_weight: float = 10.0,
    threads: int | None = None,
) -> list[list[Hypothesis]]:
    """Returns each clip's best hypotheses, by prefix beam search.

    `log_probs` is [batch, time, labels], or a list of clips.
    """
    if word_bonus is None:
        word_bonus = 0.0 if lm is None else _WORD_BONUS_WITH_LM
    if min_probability is None:
        min_probability = 0.0 if lm is None else _MIN_PROBABILITY_WITH_LM
    weights = (lm_weight, word_bonus, hot_word_weight)
    values = (blank_id, beam_size, num_hypotheses, min_probability, *weights, threads)
    hashable = all(isinstance(value, Hashable) for value in values)
    check_settings = _cached_settings if hashable else _Settings
    check_settings(*values)
    if not (clips := _as_clips(log_probs, lengths)):
        return []
    label_count = clips[0].shape[1]
    if not -label_count <= blank_id < label_count:
        raise InputError(f"blank_id must be one of the {label_count} labels, not {blank_id}")
    blank = blank_id % label_count
    hot = (hot_words,) if isinstance(hot_words, str) else tuple(hot_words or ())
    if isinstance(labels, Mapping):
        raise InputError("labels must be a list, in the order of their ids")
    if labels is None and (lm is not None or hot or word_bonus):
        raise InputError("lm, hot_words and word_bonus need the labels")
    if labels is not None and len(labels) != label_count:
        raise InputError(f"log_probs has {label_count} labels, but {len(labels)} are named")
    alphabet = None if labels is None else _alphabet(tuple(labels), blank)
    word_scorer = None
    if alphabet and (lm is not None or hot or word_bonus):
        model = lm if lm is None or isinstance(lm, NgramModel) else _open_lm(lm)
        word_scorer = _word_scorer(alphabet, model, hot, *weights)
    # A clip without frames is searched as one frame that is certainly blank.
    if not all(map(len, clips)):
        silence = np.where(np.arange(label_count) == blank, 0, -np.inf).astype(np.float32)[None]
        clips = [clip if len(clip) else silence for clip in clips]
    useful_threads = sum(map(len, clips)) * beam_size // _WORK_PER_THREAD
    threads = min(threads or available_cpus(), useful_threads) if useful_threads > 1 else 1
    results = _native.search_ctc(
        clips,
        blank,
        beam_size,
        num_hypotheses,
        min_probability,
        alphabet.native if alphabet else None,
        word_scorer,
        threads,
    )
    if None in results:
        raise SentenceError(results.index(None), "has NaN or a value above 0: pass log_softmax's")
    return [[_hypothesis(labels, *fields) for fields in hypotheses] for hypotheses in results]


def _hypothesis(
    labels: Sequence[str] | None,
    text: bytes,
    ids: list[int],
    frames: list[int],
    log_probs: list[float],
    score: float,
    log_prob: float,
) -> Hypothesis:
    tokens = [] if labels is None else [labels[id] for id in ids]
    words = text.decode(errors="replace")
    return Hypothesis(words, tokens, ids, log_probs, score, log_prob, False, timestamps=frames)


def _as_clips(log_probs: Any, lengths: Any) -> list[np.ndarray]:
    """Returns a float32 array [time, labels] for each clip, cut to its length."""
    if isinstance(log_probs, list | tuple):
        clips = list(map(_as_float_array, log_probs))
    else:
        clips = list(_as_float_array(log_probs))
    if any(clip.ndim != 2 or clip.shape[1] != clips[0].shape[1] for clip in clips):
        raise InputError("log_probs must be [batch, time, labels], or a list of [time, labels]")
    if lengths is None:
        return clips
    lengths = plain(lengths)
    if np.shape(lengths) != (len(clips),) or not all(
        isinstance(length, int | np.integer) and 0 <= length <= len(clip)
        for length, clip in zip(lengths, clips, strict=True)
    ):
        raise InputError(
            f"lengths must count the frames of each of {len(clips)} clips; the batch comes first"
        )
    return [clip[:length] for clip, length in zip(clips, lengths, strict=True)]


def _as_float_array(values: Any) -> np.ndarray:
    values = values.detach().float().cpu() if hasattr(values, "detach") else values
    try:
        return np.ascontiguousarray(values, np.float32)
    except (TypeError, ValueError) as error:
        raise InputError(f"log_probs must hold numbers: {error}") from error


class _Alphabet(NamedTuple):
    native: _native.Labels
    letters: bytes  # the texts of all the labels, joined


@functools.lru_cache(maxsize=4)
def _alphabet(labels: tuple[str, ...], blank: int) -> _Alphabet:
    texts = label_texts(labels, blank)
    return _Alphabet(_native.Labels(texts), b"".join(texts))


def _open_lm(path: str | os.PathLike[str]) -> NgramModel:
    """Returns the model in an ARPA file, from the cache if the file has not changed."""
    status = Path(path).stat()
    # The time of the last change of status, unlike that of the contents, cannot be set back.
    return _read_lm(Path(path), (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns))


@functools.lru_cache(maxsize=1)
def _read_lm(path: Path, identity: tuple[int, ...]) -> NgramModel:
    """Reads an ARPA file. `identity` serves only as part of the cache's key."""
    return NgramModel(path)


@functools.lru_cache(maxsize=2)
def _word_scorer(
    alphabet: _Alphabet, lm: NgramModel | None, hot_words: tuple[str, ...], *weights: float
) -> _native.WordScorer:
    """Builds the scorer of whole words, after checking that the labels can spell them."""
    words = " ".join(hot_words).split()
    for word in words:
        if not all(_can_spell(alphabet.letters, letter.encode()) for letter in word):
            raise InputError(f"the labels cannot spell the hot word {word!r}: check its case")
    if lm and not lm.native.spells_any(alphabet.letters):
        raise InputError("the labels spell none of the language model's words: check their case")
    return _native.WordScorer(alphabet.native, lm.native if lm else None, words, *weights)


def _can_spell(letters: bytes, letter: bytes) -> bool:
    """Returns whether some label has the letter, or there are labels for all 256 bytes."""
    return letter in letters or len(set(letters)) == 256
