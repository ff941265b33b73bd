"""The tables that tell a Transformer where each token stands."""

import math

import numpy as np


def marian_sinusoids(count: int, width: int) -> np.ndarray:
    """Returns a row for each position: the sines of its angles, and then their cosines."""
    frequencies = 10000 ** (-np.arange(0, width, 2) / width)
    angles = np.outer(np.arange(count), frequencies)
    return np.hstack([np.sin(angles), np.cos(angles[:, : width // 2])])


def fairseq_sinusoids(count: int, width: int) -> np.ndarray:
    """The same with fairseq's frequencies, and with its angles, which are rounded to float32."""
    half = width // 2
    exponents = np.arange(half, dtype=np.float32) * np.float32(-math.log(10000) / (half - 1))
    angles = np.outer(np.arange(count, dtype=np.float32), np.exp(exponents))
    return np.hstack([np.sin(angles), np.cos(angles), np.zeros((count, width % 2), np.float32)])


def relative_bias(table: np.ndarray, reach: int, max_distance: int, both_ways: bool) -> np.ndarray:
    """Returns T5's bias for each head and each distance from -reach to reach.

    `table` has a row for each bucket of distances. A short distance has its own bucket, and longer
    ones share buckets that widen logarithmically. With `both_ways`, later keys have the second half
    of the buckets.
    """
    offsets = np.arange(-reach, reach + 1)
    count = len(table) // 2 if both_ways else len(table)
    exact = count // 2
    distances = np.abs(offsets)
    # The edges fall on whole numbers, so this must round as the original does, in float32.
    ratios = np.maximum(distances, exact).astype(np.float32) / np.float32(exact)
    shares = np.log(ratios, dtype=np.float64).astype(np.float32) / np.float32(
        math.log(max_distance / exact)
    )
    shared = np.minimum(exact + (shares * np.float32(count - exact)).astype(int), count - 1)
    buckets = np.where(distances < exact, distances, shared)
    if both_ways:
        buckets[offsets > 0] += count
    return table[buckets].T
