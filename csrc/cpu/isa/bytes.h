// Turns rows of floats into bytes for the matmuls, and rotates them so that less is lost.
#pragma once

#include "cpu/isa/vector_math.h"
#include "cpu/kernels.h"

namespace pys2s::cpu::PYS2S_ISA {

// Gathers a row's Extent from its vectors.
struct ExtentSum {
  Vec peak = splat(1e-30f), squares{};

  __attribute__((always_inline)) void add(Vec x) {
    peak = max(peak, magnitude(x));
    squares = fma(x, x, squares);
  }
  __attribute__((always_inline)) Extent total() const {
    return {lane_max(peak), lane_sum(squares)};
  }
};

static Extent measure(const float* row, int size) {
  ExtentSum extent;
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) { extent.add(load(row + offset, lanes)); });
  return extent.total();
}

// Applies the orthonormal Hadamard transform to kRotation values, in place.
PYS2S_INLINE void hadamard(Vec (&x)[kRotation / kLanes]) {
  constexpr int kVectors = kRotation / kLanes;
  PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) x[v] *= 0.125f;  // one over the root of 64
  // Each stage turns the values that are `distance` apart into their sum and their difference.
  PYS2S_UNROLL for (int distance = 1; distance < kLanes; distance *= 2) {
    const Vec signs = (lane_numbers() & distance) == 0 ? splat(1) : splat(-1);
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      x[v] = fma(x[v], signs, shuffle(x[v], x[v], lane_numbers() ^ distance));
    }
  }
  PYS2S_UNROLL for (int distance = 1; distance < kVectors; distance *= 2) {
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      if (v & distance) continue;
      const Vec first = x[v], second = x[v + distance];
      x[v] = first + second;
      x[v + distance] = first - second;
    }
  }
}

// Writes row * factors, padded with zeros to a multiple of kRotation, with each such run rotated.
// This spreads an outlier over its run. Two rows that are both rotated keep their dot product.
static Extent rotate(const float* row, const float* factors, int size, float* out) {
  constexpr int kVectors = kRotation / kLanes;
  ExtentSum extent;
  for (int first = 0; first < size; first += kRotation) {
    const float* run = row + first;
    if (size - first < kRotation) {
      for (int i = 0; i < kRotation; ++i) out[first + i] = first + i < size ? run[i] : 0;
      run = out + first;
    }
    Vec x[kVectors];
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) x[v] =
        load(run + v * kLanes) * load(factors + first + v * kLanes);
    hadamard(x);
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      extent.add(x[v]);
      store(out + first + v * kLanes, x[v]);
    }
  }
  return extent.total();
}

// Writes round(row * factor) + offset as bytes, and returns the sum of the rounded values.
static int round_to_bytes(const float* row, int size, float factor, int offset, int8_t* out) {
  const Vec rounder = splat(kRounder + offset);
  Bits sums{};
  for_each_vector(
      size, PYS2S_VECTOR_BODY(first, lanes) {
        const Vec rounded = fma(load(row + first, lanes), splat(factor), rounder);
        store_bytes(out + first, (Ints)rounded);
        sums += (Bits)rounded - (Bits)rounder;
      });
  return lane_sum(__builtin_convertvector((Ints)sums, Vec));
}

}  // namespace pys2s::cpu::PYS2S_ISA
