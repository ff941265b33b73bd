// The kernels of multi-head attention. See HeadLayout in cpu/kernels.h for how its queries, keys
// and values are stored.
#pragma once

#include "cpu/isa/packing.h"

namespace pys2s::cpu::PYS2S_ISA {

// Up to this many rows share each load of a key or a value.
constexpr int kHeadRows = kLanes >= 8 ? 4 : 2;
// The weighted sum takes this many vectors of a value at a time.
constexpr int kValueVectors = kLanes == 16 ? 4 : 2;

PYS2S_INLINE float scale_of(const char* head, const HeadLayout& layout) {
  float scale;
  __builtin_memcpy(&scale, head + layout.scale_offset, sizeof scale);
  return scale;
}

// Stores each head of one row, `stride` bytes after the one before.
static void store_heads(const Sum& sum, int row, const HeadLayout& layout, char* out,
                        int64_t stride) {
  const RowSum values(sum, row);
  const int size = layout.size, filled = round_up(size, kLanes);
  const int item_bytes = layout.int16 ? 2 : 4;
  // The scales of kLanes heads are worked out together.
  for (int first = 0; first < layout.count; first += kLanes) {
    const int heads = smaller(kLanes, layout.count - first);
    Vec scales = splat(1), inverses = splat(1);
    if (layout.int16) {
      Vec squares[kLanes] = {};
      for (int h = 0; h < heads; ++h) {
        Vec total{};
        for_each_vector(
            size, PYS2S_VECTOR_BODY(offset, lanes) {
              const Vec x = values.at((first + h) * size + offset, lanes);
              total = fma(x, x, total);
            });
        squares[h] = total;
      }
      // With this length, neither an element nor a dot product overflows.
      scales = square_root(lane_sums(squares) + 1e-20f) * (1 / kLargestInt16);
      inverses = 1.f / scales;
    }
    for (int h = 0; h < heads; ++h) {
      char* head = out + (first + h) * stride;
      const float scale = scales[h];
      const Vec inverse = splat(inverses[h]);
      for_each_vector(
          size, PYS2S_VECTOR_BODY(offset, lanes) {
            const Vec x = values.at((first + h) * size + offset, lanes);
            if (layout.int16) {
              store_shorts(head + 2 * offset, round_scaled(x, inverse));
            } else {
              __builtin_memcpy(head + 4 * offset, &x, sizeof x);
            }
          });
      if (const int used = filled * item_bytes; used < layout.scale_offset)
        __builtin_memset(head + used, 0, layout.scale_offset - used);
      __builtin_memcpy(head + layout.scale_offset, &scale, sizeof scale);
    }
  }
}

// The scratch space of one head. Each part has an entry for each position, padded to whole vectors.
struct HeadScratch {
  int stride;
  float *key_scales, *value_scales;
  float* scores;  // for each of kHeadRows rows
};

// Writes the dot products of kRows queries with all the keys, as they are stored.
template <class Format, int kRows>
static void multiply_keys(const HeadAttention& op, int first_row, const HeadScratch& scratch) {
  using Vector = typename Format::Vector;
  // The sums of all the rows and keys of one round fill a vector.
  constexpr int kKeys = kLanes / (kRows == 3 ? 4 : kRows);
  const char* queries = op.queries + first_row * op.query_stride;
  for (int first = 0; first < op.length; first += kKeys) {
    const char* keys[kKeys];
    PYS2S_UNROLL for (int k = 0; k < kKeys; ++k) {
      keys[k] = op.positions[smaller(first + k, op.length - 1)] + op.offset;
    }
    Vector sums[kLanes] = {};
    int offset = 0;
    do {
      PYS2S_UNROLL for (int k = 0; k < kKeys; k += 2) {
        const Vector pair[2] = {load<Vector>(keys[k] + offset), load<Vector>(keys[k + 1] + offset)};
        PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
          const Vector query = load<Vector>(queries + r * op.query_stride + offset);
          Format::add(sums + r * kKeys + k, query, pair);
        }
      }
      offset += sizeof(Vector);
    } while (offset < op.layout.scale_offset);
    const Vec products = __builtin_convertvector(lane_sums(sums), Vec);
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
      __builtin_memcpy(scratch.scores + r * scratch.stride + first,
                       reinterpret_cast<const char*>(&products) + 4 * r * kKeys, 4 * kKeys);
    }
  }
}

// Turns one row's dot products into exp(score - highest score) times the scale of each value.
// Returns what normalises them.
PYS2S_INLINE float weigh_values(const HeadAttention& op, int row, float* scores,
                                const HeadScratch& scratch) {
  const int length = op.length;
  const float scale = op.scale * scale_of(op.queries + row * op.query_stride, op.layout);
  const float* bias = op.bias ? op.bias - row : nullptr;
  Vec peak = splat(-kInfinity), total{};
  for (int t = 0; t < length; t += kLanes) {
    Vec score = load(scores + t) * (load(scratch.key_scales + t) * scale);
    if (bias) score += load(bias + t);
    score = lane_numbers() < length - t ? score : splat(-kInfinity);
    store(scores + t, score);
    peak = max(peak, score);
  }
  const float shift = lane_max(peak);
  const bool reports = op.weights != nullptr;
  for (int t = 0; t < length; t += kLanes) {
    // Less would count for nothing, and its products would be slow denormal numbers.
    const Vec weight = Math::exp(max(splat(-40), load(scores + t) - shift));
    total += weight;
    store(scores + t, reports ? weight : weight * load(scratch.value_scales + t));
  }
  const float inverse = 1 / lane_sum(total);
  for (int t = 0; reports && t < length; ++t) {
    op.weights[int64_t{row} * length + t] += scores[t] * inverse / op.layout.count;
    scores[t] *= scratch.value_scales[t];
  }
  return inverse;
}

PYS2S_INLINE Vec load_value(Float32, const char* head, int column) {
  return load(head + 4 * column);
}
PYS2S_INLINE Vec load_value(Int16, const char* head, int column) {
  return __builtin_convertvector(load_shorts(head + 2 * column), Vec);
}

// Writes kVectors vectors of the weighted sum of the values, from `column` on, for kRows rows.
template <class Format, int kRows, int kVectors>
PYS2S_INLINE void sum_values(const HeadAttention& op, int first_row, int column,
                             const HeadScratch& scratch, const float* factors) {
  const int64_t offset = op.offset + op.layout.bytes;
  const bool prefetches = op.ahead && first_row == 0 && column == 0;
  Vec sums[kRows][kVectors] = {};
  for (int t = 0; t < op.length; ++t) {
    for (int line = 0; prefetches && line < 2 * op.layout.bytes; line += kCacheLine)
      __builtin_prefetch(op.ahead[t] + op.ahead_offset + line, 0, 2);
    const char* head = op.positions[t] + offset;
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      const Vec value = load_value(Format{}, head, column + v * kLanes);
      PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
        sums[r][v] = fma(splat(scratch.scores[r * scratch.stride + t]), value, sums[r][v]);
      }
    }
  }
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    float* out = op.out + (first_row + r) * op.out_stride + column;
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      const int lanes = op.layout.size - column - v * kLanes;
      if (lanes >= kLanes) {
        store(out + v * kLanes, sums[r][v] * factors[r]);
      } else {
        store(out + v * kLanes, sums[r][v] * factors[r], lanes);
      }
    }
  }
}

template <class Format, int kRows>
static void attend_rows(const HeadAttention& op, int first_row, const HeadScratch& scratch) {
  multiply_keys<Format, kRows>(op, first_row, scratch);
  float factors[kRows];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    factors[r] = weigh_values(op, first_row + r, scratch.scores + r * scratch.stride, scratch);
  }
  int column = 0;
  for (; column + kValueVectors * kLanes <= op.layout.size; column += kValueVectors * kLanes)
    sum_values<Format, kRows, kValueVectors>(op, first_row, column, scratch, factors);
  for (; column < op.layout.size; column += kLanes)
    sum_values<Format, kRows, 1>(op, first_row, column, scratch, factors);
}

static void attend_head(const HeadAttention& op, float* memory) {
  const int stride = round_up(op.length, kPadding);
  const HeadScratch scratch{stride, memory, memory + stride, memory + 2 * stride};
  for (int t = 0; t < op.length; ++t) {
    const char* key = op.positions[t] + op.offset;
    scratch.key_scales[t] = scale_of(key, op.layout);
    scratch.value_scales[t] = scale_of(key + op.layout.bytes, op.layout);
  }
  for_each_row_tile<kHeadRows>(op.rows, [&](int row, auto rows) {
    if (op.layout.int16) {
      attend_rows<Int16, rows.value>(op, row, scratch);
    } else {
      attend_rows<Float32, rows.value>(op, row, scratch);
    }
  });
}

}  // namespace pys2s::cpu::PYS2S_ISA
