"""Reads sound, and turns it into log-mel features."""

import functools
import os
import random
from typing import Any, NamedTuple

import numpy as np

from pys2s.errors import InputError
from pys2s.extras import needs_extra
from pys2s.model.config import AudioConfig

with needs_extra("speech"):
    import soundfile

FRAME_SECONDS = 0.01
MAX_SECONDS = 600
_WINDOW_SECONDS = 0.025
# The spectrum has this step at any sample rate, so nothing need be resampled.
_STEP_HZ = 31.25
_LOWEST_HZ = 50
# In natural logs of power. A band is floored this far below the clip's loudest.
_DYNAMIC_RANGE = 14
# Speech rises at least this far above the quietest moment; steady noise does not, nor does one
# tightly cut word.
_LEAST_SWING = 1.2
_LONGEST_STEADY_FRAMES = 60
_QUIETEST_PEAK = 1e-4


class Clip(NamedTuple):
    samples: np.ndarray  # [time], or [time, channels]
    rate: int


def read_clip(clip: Any) -> Clip:
    """Reads a WAV, FLAC or Ogg file, or (samples, rate), as a mono float32 clip."""
    name = clip if isinstance(clip, str | os.PathLike) else "a clip"
    if name is clip:
        try:
            with open(clip, "rb") as stream, soundfile.SoundFile(stream) as sound:  # noqa: PTH123
                most = (MAX_SECONDS + 1) * sound.samplerate
                clip = sound.read(min(most, sound.frames), "float32"), sound.samplerate
        except soundfile.SoundFileError as error:
            reason = getattr(error, "error_string", error)
            raise InputError(f"{name} cannot be read as WAV, FLAC or Ogg: {reason}") from error
    try:
        given, rate = np.asarray(clip[0]), int(clip[1])
        samples = given.astype(np.float32)
    except (TypeError, ValueError, LookupError) as error:
        raise InputError("a clip is a file, or a pair of samples and their rate") from error
    if samples.ndim not in (1, 2) or samples.shape[1:] > (32,) or not np.isfinite(samples).all():
        raise InputError(f"{name} must have finite samples, as [time] or [time, channels]")
    if not 2000 <= rate <= 400_000 or len(samples) > MAX_SECONDS * rate:
        raise InputError(f"{name} must have a rate of 2 to 400 kHz, and at most {MAX_SECONDS} s")
    return Clip(samples.mean(1) if samples.ndim == 2 else samples, rate)


def log_mels(clip: Clip, config: AudioConfig) -> np.ndarray:
    """Returns log-mel features [frames, mels], with each band's mean subtracted.

    Silence and steady noise give no frames.
    """
    samples, rate = clip
    width = round(rate * _WINDOW_SECONDS)
    if len(samples) < width or np.ptp(samples) < _QUIETEST_PEAK:
        return np.zeros((0, config.mels), np.float32)
    starts = np.arange(0, len(samples) - width + 1, rate * FRAME_SECONDS).astype(int)
    windows = np.lib.stride_tricks.sliding_window_view(samples - samples.mean(), width)
    size = round(rate / _STEP_HZ)
    hann = np.hanning(width).astype(np.float32)
    bands = _mel_filterbank(config.top_hz, config.mels)[: size // 2 + 1]
    spectra = (
        np.fft.rfft(windows[some] * hann, size)[:, : len(bands)]
        for some in np.array_split(starts, len(starts) // 1000 + 1)
    )
    powers = np.concatenate([(each.real**2 + each.imag**2) @ bands for each in spectra])
    logs = np.log(powers + powers.max() * np.exp(-_DYNAMIC_RANGE) + 1e-20).astype(np.float32)
    loudness = np.convolve(logs.mean(1), np.ones(3) / 3, "valid")
    is_noise = len(logs) > _LONGEST_STEADY_FRAMES and np.ptp(loudness) < _LEAST_SWING
    return logs[:0] if is_noise else (logs - logs.mean(0)) / 3


def augment(frames: np.ndarray, rng: random.Random) -> np.ndarray:
    """Returns the frames randomly stretched in time and frequency, with SpecAugment's masks."""
    length, mels = frames.shape
    times = np.linspace(0, length - 1, max(1, round(length * rng.uniform(0.85, 1.15))))
    bands = np.minimum(np.arange(mels) * rng.uniform(0.92, 1.08), mels - 1)
    frames = _interpolate(_interpolate(frames, times).T, bands).T
    for _ in range(2):
        first = rng.randrange(mels)
        frames[:, first : first + rng.randint(0, mels // 6)] = 0
    for _ in range(1 + length // 100):
        first = rng.randrange(len(frames))
        frames[first : first + rng.randint(0, min(12, length // 8))] = 0
    return frames


def _interpolate(rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Interpolates linearly between rows, at fractional row indices."""
    low = places.astype(int)
    share = (places % 1).astype(np.float32)[:, None]
    return rows[low] * (1 - share) + rows[np.minimum(low + 1, len(rows) - 1)] * share


@functools.cache
def _mel_filterbank(top_hz: int, mels: int) -> np.ndarray:
    """Returns the mel filterbank [frequencies, mels], with higher frequencies emphasised."""
    hertz = np.arange(0, top_hz + _STEP_HZ, _STEP_HZ)
    low, high = np.log1p(np.array([_LOWEST_HZ, top_hz]) / 700)
    places = (np.log1p(hertz / 700) - low) / (high - low) * (mels + 1) - 1
    triangles = np.maximum(0, 1 - abs(places[:, None] - np.arange(mels)))
    return (triangles * (1 + hertz[:, None] / 500)).astype(np.float32)
