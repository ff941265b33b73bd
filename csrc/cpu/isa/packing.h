// Lays out the factors of training's products, in float32 or int16.
#pragma once

#include "cpu/isa/matmul.h"

namespace pys2s::cpu::PYS2S_ISA {

// Vectors are scaled to this length, so no value overflows 16 bits and, by Cauchy-Schwarz, no dot
// product overflows 32. At a depth of 256 a typical value keeps 11 bits; bfloat16 keeps 8.
constexpr float kInt16Length = 32700;

// Integers cannot hold NaN, so the scale carries it.
PYS2S_INLINE float int16_scale(float squared_norm) {
  return __builtin_sqrtf(squared_norm + 1e-30f) / kInt16Length;
}

// The result is in the low half of each lane.
PYS2S_INLINE Bits round_scaled(Vec x, Vec inverse) {
  return (Bits)fma(x, inverse, splat(kRounder));
}

static float narrow(const float* row, int size, int16_t* out) {
  using Shorts = uint16_t __attribute__((vector_size(kLanes * 2)));
  const float scale = int16_scale(dot(row, row, size));
  const Vec inverse = splat(1 / scale);
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Bits rounded = round_scaled(load(row + offset, lanes), inverse);
        const Shorts values = __builtin_convertvector(rounded & 0xffff, Shorts);
        __builtin_memcpy(out + offset, &values, sizeof values);
      });
  return scale;
}

static void pack_columns(const Columns& op) {
  const int size = op.values.columns, steps = op.scales ? (op.rows + 1) / 2 : op.rows;
  const auto place = [&](int step, int offset) {
    const int64_t panel = offset / kPanel;
    return static_cast<float*>(op.panels) + (panel * steps + step) * kPanel + offset % kPanel;
  };
  Vec sums[Columns::kMostColumns / kLanes] = {}, factors[Columns::kMostColumns / kLanes] = {};
  for (int row = 0; row < op.rows; ++row) {
    const float* values = row_of<float>(op.values, row);
    // The rows lie too far apart for the CPU to foresee them.
    const float* ahead = row_of<float>(op.values, smaller(row + 8, op.rows - 1));
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          __builtin_prefetch(ahead + offset);
          const Vec x = load(values + offset, lanes);
          sums[offset / kLanes] += x;
          factors[offset / kLanes] = fma(x, x, factors[offset / kLanes]);
          if (!op.scales) store(place(row, offset), x);
        });
  }
  for (int i = 0; op.sums && i < size; ++i) op.sums[i] += sums[i / kLanes][i % kLanes];
  if (!op.scales) return;

  for (int i = 0; i < size; ++i) {
    op.scales[i] = int16_scale(factors[i / kLanes][i % kLanes]);
    factors[i / kLanes][i % kLanes] = 1 / op.scales[i];
  }
  for (int row = 0; row < op.rows; row += 2) {
    const float* even = row_of<float>(op.values, row);
    const float* odd = row + 1 < op.rows ? row_of<float>(op.values, row + 1) : nullptr;
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec inverse = factors[offset / kLanes];
          const Bits low = round_scaled(load(even + offset, lanes), inverse) & 0xffff;
          const Bits high = odd ? round_scaled(load(odd + offset, lanes), inverse) << 16 : Bits{};
          store(place(row / 2, offset), (Vec)(low | high));
        });
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
