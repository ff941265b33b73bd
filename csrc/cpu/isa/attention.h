// Attention for the rows of one sentence, which share each load of a key or value.
#pragma once

#include "common/attention_rows.h"
#include "cpu/isa/vector_math.h"
#include "cpu/kernels.h"

namespace pys2s::cpu::PYS2S_ISA {

// Neighbouring rows of one sentence, and their scratch space.
struct AttentionTile {
  int first_row;
  int first_position, length;
  float* queries;
  float* scores;
  int query_stride, score_stride;
};

// The dot-product score. Like the two below, it has `prepare`, which transforms a query, and `add`,
// which accumulates a span's terms in each lane.
struct DotScore {
  template <int n>
  PYS2S_INLINE Vectors<n> prepare(Vectors<n> x) {
    return x;
  }
  template <int n>
  PYS2S_INLINE Vec add(Vec sum, Vectors<n> query, Vectors<n> key, Vectors<n>) {
    PYS2S_UNROLL for (int i = 0; i < n; ++i) sum = fma(query.at[i], key.at[i], sum);
    return sum;
  }
};

// The additive score, energy * tanh(query + key).
struct AdditiveScore : DotScore {
  template <int n>
  PYS2S_INLINE Vec add(Vec sum, Vectors<n> query, Vectors<n> key, Vectors<n> energy) {
    return DotScore::add(sum, energy, Math::tanh(query + key), {});
  }
};

// The additive score with fewer exponentials. tanh(q + k) = 1 - 2 / (exp(2q) exp(2k) + 1), and
// softmax ignores the constant. So each query and each key needs one exponential, where each pair
// of them needed one. The keys come as their exponentials.
struct FactoredScore {
  // Beyond this, exp2 clamps. A product that overflows or underflows still gives the right limit.
  static constexpr float kLargestInput = 34;
  // Here tanh is 1 in float32, and the product of a span's denominators is still finite.
  static constexpr float kLargestDenominator = 1 << 26;

  template <int n>
  PYS2S_INLINE Vectors<n> prepare(Vectors<n> x) {
    return exp2(x, 2 * kLog2e);
  }
  // Division is slow, so the span's fractions are first put over one denominator.
  template <int n>
  PYS2S_INLINE Vec add(Vec sum, Vectors<n> query, Vectors<n> key, Vectors<n> energy) {
    Vec* above = energy.at;
    auto below =
        PYS2S_EACH(n, min(splat(kLargestDenominator), fma(query.at[i], key.at[i], splat(1))));
    PYS2S_UNROLL for (int half = n / 2; half > 0; half /= 2) {
      PYS2S_UNROLL for (int i = 0; i < half; ++i) {
        above[i] = fma(above[i], below.at[i + half], above[i + half] * below.at[i]);
        below.at[i] *= below.at[i + half];
      }
    }
    return fma(above[0] / below.at[0], splat(-2), sum);
  }
};

// Writes a query or a key as the score reads it, to a padded row. Returns its largest magnitude.
template <class Scoring>
static float prepare_row(const RowSum& row, int size, float* out) {
  Vec peak{};
  for_each_span(
      size, PYS2S_SPAN_BODY(span) {
        const auto values = row.at(span);
        PYS2S_UNROLL for (const Vec value : values.at) peak = max(peak, magnitude(value));
        span.whole().store(out, Scoring::prepare(values));
      });
  return lane_max(peak);
}

// Writes the exponentials of a sentence's keys, and their largest magnitude.
static void factor_keys(const Attend& op, int first_position, int length, const KeyFactors& out) {
  const int size = op.keys.columns;
  const Sum keys{{op.keys}, 1};
  *out.peak = 0;
  for (int t = 0; t < length; ++t) {
    float* row = out.rows + int64_t{t} * round_up(size, kPadding);
    const float peak = prepare_row<FactoredScore>({keys, first_position + t}, size, row);
    if (peak > *out.peak) *out.peak = peak;
  }
}

// Scores the tile's queries against the keys, which begin with the sentence's first. Returns the
// largest magnitude among the queries.
template <class Scoring, int kRows>
static float score_keys(const Attend& op, const AttentionTile& tile, const float* keys,
                        int64_t key_stride) {
  const int size = op.keys.columns;
  float largest = 0;
  for (int r = 0; r < kRows; ++r) {
    const float peak = prepare_row<Scoring>({op.query, tile.first_row + r}, size,
                                            tile.queries + r * tile.query_stride);
    if (peak > largest) largest = peak;
  }
  for (int t = 0; t < tile.length; ++t, keys += key_stride) {
    Vec sums[kRows] = {};
    for_each_span(
        size, PYS2S_SPAN_BODY(span) {
          const auto key = span.load(keys);
          const auto energy = op.energy ? span.load(op.energy) : decltype(key){};
          PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
            const auto query = span.whole().load(tile.queries + r * tile.query_stride);
            sums[r] = Scoring::add(sums[r], query, key, energy);
          }
        });
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
      tile.scores[r * tile.score_stride + t] = lane_sum(sums[r]);
    }
  }
  return largest;
}

// Replaces the scores by softmax(scores + bias). `scores` has room for whole vectors, and `bias`
// may be null.
static void softmax(float* scores, const float* bias, int size) {
  const int padded = round_up(size, kLanes);
  for (int t = 0; bias && t < size; ++t) scores[t] += bias[t];
  for (int t = size; t < padded; ++t) scores[t] = -kInfinity;
  Vec peak = splat(-kInfinity), total{};
  for (int t = 0; t < padded; t += kLanes) peak = max(peak, load(scores + t));
  const float shift = lane_max(peak);
  for (int t = 0; t < padded; t += kLanes) {
    const Vec weight = Math::exp(load(scores + t) - shift);
    store(scores + t, weight);
    total += weight;
  }
  const float inverse = 1 / lane_sum(total);
  for (int t = 0; t < padded; t += kLanes) store(scores + t, load(scores + t) * inverse);
  for (int t = 0; bias && t < size; ++t) {
    if (bias[t] == -kInfinity) scores[t] = 0;
  }
}

// Writes activation(addends + weights * values) for the tile's rows.
template <int kRows>
static void weighted_sum(const Attend& op, const AttentionTile& tile) {
  const float* values = row_of<float>(op.values, tile.first_position);
  float* outs[kRows];
  for (int r = 0; r < kRows; ++r) outs[r] = row_of<float>(op.out, tile.first_row + r);
  // Two vectors for each row fill the registers.
  for_each_span<2>(
      op.out.columns, PYS2S_SPAN_BODY(span) {
        typename decltype(span)::Values sums[kRows] = {};
        for (int t = 0; t < tile.length; ++t) {
          const auto value = span.load(values + t * op.values.stride);
          PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
            sums[r] = fma(splat(tile.scores[r * tile.score_stride + t]), value, sums[r]);
          }
        }
        PYS2S_UNROLL for (int r = 0; r < kRows; ++r) span.store(outs[r], sums[r]);
      });
  for (int r = 0; r < kRows; ++r) {
    const RowSum addends(op.addends, tile.first_row + r);
    for_each_span(
        op.out.columns, PYS2S_SPAN_BODY(span) {
          span.store(outs[r], activate(op.activation, span.load(outs[r]) + addends.at(span)));
        });
  }
}

// Runs an Attend for one sentence. Trailing positions that the bias masks are skipped.
static void attend(const Attend& op, int slot, float* scratch, const KeyFactors& factors) {
  const AttentionRows at = attention_rows(op, slot);
  int length = at.length;
  while (at.bias && length > 1 && at.bias[length - 1] == -kInfinity) --length;
  const int query_stride = round_up(op.keys.columns, kPadding);
  const int score_stride = round_up(at.length, kPadding);
  const float* keys = row_of<float>(op.keys, at.first_position);
  if (op.score == Score::additive && *factors.peak == KeyFactors::kUnknown)
    factor_keys(op, at.first_position, length, factors);
  for_each_row_tile<kAttentionRows>(at.rows, [&](int beam, auto rows) {
    float* scores = scratch + rows.value * query_stride;
    const AttentionTile tile{at.first_row + beam, at.first_position, length, scratch, scores,
                             query_stride,        score_stride};
    if (op.score == Score::dot) score_keys<DotScore, rows.value>(op, tile, keys, op.keys.stride);
    if (op.score == Score::additive) {
      constexpr float kLimit = FactoredScore::kLargestInput;
      if (*factors.peak > kLimit ||
          score_keys<FactoredScore, rows.value>(op, tile, factors.rows, query_stride) > kLimit)
        score_keys<AdditiveScore, rows.value>(op, tile, keys, op.keys.stride);
    }
    for (int r = 0; r < rows.value; ++r, scores += score_stride) {
      if (op.score == Score::uniform) __builtin_memset(scores, 0, length * sizeof(float));
      softmax(scores, at.bias, length);
      if (!op.weights) continue;
      float* kept = op.weights + at.weights_offset + int64_t{beam + r} * at.length;
      for (int t = 0; t < at.length; ++t) kept[t] = t < length ? scores[t] : 0;
    }
    weighted_sum<rows.value>(op, tile);
  });
}

}  // namespace pys2s::cpu::PYS2S_ISA
