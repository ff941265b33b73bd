// Quantization to int16, and the packing of a training matmul's operands.
#pragma once

#include "cpu/isa/matmul.h"

namespace pys2s::cpu::PYS2S_ISA {

// The largest Euclidean length of a quantized slice, and its largest element. By Cauchy-Schwarz,
// the dot product of two slices of this length fits 32 bits.
constexpr float kInt16Length = 46000, kLargestInt16 = 32700;

// The smallest scale that keeps a slice within both limits. Integers cannot hold NaN, so the scale
// carries it.
PYS2S_INLINE float int16_scale(float squared_length, float largest) {
  const float for_length = __builtin_sqrtf(squared_length + 1e-30f) / kInt16Length;
  return largest / kLargestInt16 > for_length ? largest / kLargestInt16 : for_length;
}

// Rounds x * inverse to the nearest integer, which is left in the low 16 bits of each lane.
PYS2S_INLINE Bits round_scaled(Vec x, Vec inverse) {
  return (Bits)fma(x, inverse, splat(kRounder));
}

// Stores the low 16 bits of each lane.
PYS2S_INLINE void store_shorts(void* to, Bits values) {
  using Shorts = uint16_t __attribute__((vector_size(kLanes * 2)));
  const Shorts shorts = __builtin_convertvector(values & 0xffff, Shorts);
  __builtin_memcpy(to, &shorts, sizeof shorts);
}

// Quantizes a row to int16, with one scale under which no slice's dot product overflows. In slices
// of 64, a typical value keeps 13 bits, and in slices of 256, 12. TF32 keeps 11.
static Quantized quantize_int16(const float* row, int size, int slice, int16_t* out) {
  Vec peak{};
  float longest = 0, squared_norm = 0;
  for (int start = 0; start < size; start += slice) {
    Vec squares{};
    for_each_vector(
        smaller(slice, size - start), PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec x = load(row + start + offset, lanes);
          peak = max(peak, magnitude(x));
          squares = fma(x, x, squares);
        });
    const float length = lane_sum(squares);
    squared_norm += length;
    longest = length > longest || length != length ? length : longest;
  }
  const float scale = int16_scale(longest, lane_max(peak));
  const Vec inverse = splat(1 / scale);
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        store_shorts(out + offset, round_scaled(load(row + offset, lanes), inverse));
      });
  return {scale, squared_norm};
}

// Packs a matrix's columns as panels: as float32, or as int16 with a scale for each column.
static void pack_columns(const Columns& op) {
  const int size = op.values.columns, steps = op.scales ? (op.rows + 1) / 2 : op.rows;
  const auto place = [&](int step, int offset) {
    const int64_t panel = offset / kPanel;
    return static_cast<float*>(op.panels) + (panel * steps + step) * kPanel + offset % kPanel;
  };
  // `factors` holds each column's squared length, and later the inverse of its scale.
  Vec sums[Columns::kMostColumns / kLanes] = {}, factors[Columns::kMostColumns / kLanes] = {};
  for (int row = 0; row < op.rows; ++row) {
    const float* values = row_of<float>(op.values, row);
    // The rows lie too far apart for the hardware prefetcher.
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
    const float squared_length = factors[i / kLanes][i % kLanes];
    op.scales[i] = int16_scale(squared_length, __builtin_sqrtf(squared_length));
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
