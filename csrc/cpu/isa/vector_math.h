// Loads, stores and elementary functions on vectors.
#pragma once

#include "common/ops.h"
#include "cpu/isa/simd.h"

#define PYS2S_UNROLL _Pragma("GCC unroll 16")

namespace pys2s::cpu::PYS2S_ISA {

constexpr float kInfinity = __builtin_inff();

PYS2S_INLINE int smaller(int a, int b) { return a < b ? a : b; }
PYS2S_INLINE int round_up(int size, int unit) { return (size + unit - 1) / unit * unit; }

// Broadcasts a value to every lane. Subtracting zero is exact even for -0, so the compiler drops
// it.
PYS2S_INLINE Vec splat(float value) { return value - Vec{}; }

PYS2S_INLINE Vec magnitude(Vec x) { return (Vec)((Bits)x & 0x7fffffff); }

PYS2S_INLINE Vec square_root(Vec x) {
  PYS2S_UNROLL for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sqrtf(x[lane]);
  return x;
}

// These two handle the partial vector at the end of a row. Inlined, they would make the kernels
// slow to compile.
__attribute__((noinline)) static Vec load_partial(const void* from, int lanes) {
  Vec value{};
  __builtin_memcpy(&value, from, lanes * 4);
  return value;
}
__attribute__((noinline)) static void store_partial(float* to, Vec value, int lanes) {
  __builtin_memcpy(to, &value, lanes * 4);
}

// Loads `lanes` values from any address. The other lanes are zero.
template <class V = Vec>
PYS2S_INLINE V load(const void* from, int lanes = kLanes) {
  if (lanes != kLanes) return (V)load_partial(from, lanes);
  V value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

PYS2S_INLINE void store(float* to, Vec value, int lanes = kLanes) {
  if (lanes != kLanes) return store_partial(to, value, lanes);
  __builtin_memcpy(to, &value, sizeof value);
}

// `value` in the first `lanes` lanes, and `filler` in the rest.
PYS2S_INLINE Vec first_lanes(Vec value, int lanes, float filler) {
  for (int lane = lanes; lane < kLanes; ++lane) value[lane] = filler;
  return value;
}

// Calls body(offset, lanes) for each vector of `size` elements; the last may be partial. Inlining
// gives the whole vectors a constant lane count.
template <class Body>
PYS2S_INLINE void for_each_vector(int size, Body body) {
  int offset = 0;
  for (; offset + kLanes <= size; offset += kLanes) body(offset, kLanes);
  if (offset < size) body(offset, size - offset);
}
#define PYS2S_VECTOR_BODY(offset, lanes) [&](int offset, int lanes) __attribute__((always_inline))

// 0, 1, 2 and so on. The compiler works it out.
PYS2S_INLINE Ints lane_numbers() {
  Ints numbers{};
  PYS2S_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Picks lanes by their numbers, of which those from kLanes on are b's.
template <class V>
PYS2S_INLINE V shuffle(V a, V b, Ints numbers) {
#ifdef __clang__
  V picked;
  PYS2S_UNROLL for (int lane = 0; lane < kLanes; ++lane) {
    picked[lane] = numbers[lane] < kLanes ? a[numbers[lane]] : b[numbers[lane] - kLanes];
  }
  return picked;
#else
  return __builtin_shuffle(a, b, numbers);
#endif
}

// Given kLanes vectors, returns one whose lane i is the sum of the lanes of vectors[i].
template <int kCount = kLanes, class V>
PYS2S_INLINE V lane_sums(const V* vectors) {
  if constexpr (kCount == 1) {
    return vectors[0];
  } else {
    const V a = lane_sums<kCount / 2>(vectors), b = lane_sums<kCount / 2>(vectors + kCount / 2);
    return shuffle(a, b, 2 * lane_numbers()) + shuffle(a, b, 2 * lane_numbers() + 1);
  }
}

// Adding this leaves a small number's nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23f;
// This adds the exponent's bias too, so that a shift by 23 bits makes the integer's power of two.
constexpr float kBiasedRounder = kRounder + 127;
constexpr float kLog2e = 1.44269504f;

// Vectors that go through a formula side by side. One vector's long chain of dependent instructions
// would leave most of the core idle.
template <int kCount>
struct Vectors {
  Vec at[kCount];
};

// Makes Vectors from a function of their index.
template <int kCount, class Function>
PYS2S_INLINE Vectors<kCount> each(Function function) {
  Vectors<kCount> result;
  PYS2S_UNROLL for (int i = 0; i < kCount; ++i) result.at[i] = function(i);
  return result;
}
#define PYS2S_EACH(count, formula) \
  each<count>([&](int i) __attribute__((always_inline)) { return formula; })

template <int n>
PYS2S_INLINE Vectors<n> operator+(Vectors<n> a, Vectors<n> b) {
  return PYS2S_EACH(n, a.at[i] + b.at[i]);
}
template <int n>
PYS2S_INLINE Vectors<n> operator-(Vectors<n> a, Vectors<n> b) {
  return PYS2S_EACH(n, a.at[i] - b.at[i]);
}
template <int n>
PYS2S_INLINE Vectors<n> operator*(Vectors<n> a, Vectors<n> b) {
  return PYS2S_EACH(n, a.at[i] * b.at[i]);
}
template <int n>
PYS2S_INLINE Vectors<n> operator-(float a, Vectors<n> b) {
  return PYS2S_EACH(n, a - b.at[i]);
}

template <int n>
PYS2S_INLINE Vectors<n> fma(Vec a, Vectors<n> b, Vectors<n> c) {
  return PYS2S_EACH(n, fma(a, b.at[i], c.at[i]));
}

// 2 to the power x * factor, with a relative error of 2e-7. The clamp keeps products of results
// clear of denormals; NaN stays NaN.
template <int n>
PYS2S_INLINE Vectors<n> exp2(Vectors<n> x, float factor) {
  constexpr float kCoefficients[] = {0.00967151286f, 0.0555073375f, 0.240222421f, 0.693146978f, 1};
  x = PYS2S_EACH(n, min(splat(100), max(splat(-100), x.at[i] * factor)));
  const auto rounded = PYS2S_EACH(n, x.at[i] + kBiasedRounder);
  const auto fraction = PYS2S_EACH(n, x.at[i] - (rounded.at[i] - kBiasedRounder));
  Vectors<n> series;
  PYS2S_UNROLL for (Vec& first : series.at) first = splat(0.00132647271f);
  PYS2S_UNROLL for (const float coefficient : kCoefficients) {
    series = PYS2S_EACH(n, fma(series.at[i], fraction.at[i], splat(coefficient)));
  }
  return PYS2S_EACH(n, series.at[i] * (Vec)((Bits)rounded.at[i] << 23));
}

PYS2S_INLINE Vec exp2(Vec x) { return exp2(Vectors<1>{x}, 1).at[0]; }

// log(1 + x) for x from 0 to 1, as the series of 2 atanh(x / (2 + x)). Error below 1e-7.
PYS2S_INLINE Vec log1p(Vec x) {
  const Vec z = x / (2.f + x), square = z * z;
  Vec series = splat(2.f / 13);
  PYS2S_UNROLL for (int odd = 11; odd > 0; odd -= 2) series = fma(series, square, splat(2.f / odd));
  return series * z;
}

// The elementary functions that the code in common/ asks for.
struct Math {
  PYS2S_INLINE Vec exp(Vec x) { return exp2(x * kLog2e); }
  PYS2S_INLINE Vec log1p(Vec x) { return PYS2S_ISA::log1p(x); }
  PYS2S_INLINE Vec sigmoid(Vec x) { return sigmoid(Vectors<1>{x}).at[0]; }
  PYS2S_INLINE Vec tanh(Vec x) { return tanh(Vectors<1>{x}).at[0]; }

  template <int n>
  PYS2S_INLINE Vectors<n> sigmoid(Vectors<n> x) {
    x = exp2(x, -kLog2e);
    return PYS2S_EACH(n, 1.f / (1.f + x.at[i]));
  }
  template <int n>
  PYS2S_INLINE Vectors<n> tanh(Vectors<n> x) {
    x = exp2(x, 2 * kLog2e);
    return PYS2S_EACH(n, 1.f - 2.f / (1.f + x.at[i]));
  }
};

// x times the normal distribution's cumulative probability at x. The tail is formula 7.1.26 of
// Abramowitz and Stegun, whose error is below 1e-7.
PYS2S_INLINE Vec gelu(Vec x) {
  const Vec size = magnitude(x), t = 1.f / fma(size, splat(0.3275911f * 0.70710678f), splat(1));
  Vec series = fma(splat(1.061405429f), t, splat(-1.453152027f));
  series = fma(series, t, splat(1.421413741f));
  series = fma(series, t, splat(-0.284496736f));
  series = fma(series, t, splat(0.254829592f));
  const Vec tail = 0.5f * t * series * exp2(x * x * (-0.5f * kLog2e));
  return max(Vec{}, x) - size * tail;
}

// Applies an activation. Maxout is not element-wise, and is left to the caller.
template <int n>
PYS2S_INLINE Vectors<n> activate(Activation activation, Vectors<n> x) {
  switch (activation) {
    case Activation::tanh:
      return Math::tanh(x);
    case Activation::relu:
      return PYS2S_EACH(n, max(Vec{}, x.at[i]));
    case Activation::gelu:
      return PYS2S_EACH(n, gelu(x.at[i]));
    case Activation::gelu_tanh: {
      // (1 + tanh(z)) / 2 is sigmoid(2z).
      const auto slope =
          PYS2S_EACH(n, fma(x.at[i] * x.at[i], splat(0.0713548163f), splat(1.59576912f)));
      return x * Math::sigmoid(x * slope);
    }
    case Activation::silu:
      return x * Math::sigmoid(x);
    default:
      return x;
  }
}

// A run of a row's columns: kCount vectors, of which a lone one may be partial.
template <int kCount>
struct Span {
  using Values = Vectors<kCount>;
  int offset, lanes;

  // The same with no partial vector, for a padded row.
  __attribute__((always_inline)) Span whole() const { return {offset, kLanes}; }

  __attribute__((always_inline)) void prefetch(const float* row) const {
    PYS2S_UNROLL for (int i = 0; i < kCount * kLanes; i += 16) __builtin_prefetch(row + offset + i);
  }
  __attribute__((always_inline)) Values load(const float* row) const {
    return PYS2S_EACH(kCount, PYS2S_ISA::load(row + offset + i * kLanes, lanes));
  }
  __attribute__((always_inline)) void store(float* row, const Values& values) const {
    PYS2S_UNROLL for (int i = 0; i < kCount; ++i)
        PYS2S_ISA::store(row + offset + i * kLanes, values.at[i], lanes);
  }
};

// Calls body(span) for spans that cover `size` columns.
template <int kCount = 4, class Body>
PYS2S_INLINE void for_each_span(int size, Body body) {
  int offset = 0;
  for (; offset + kCount * kLanes <= size; offset += kCount * kLanes)
    body(Span<kCount>{offset, kLanes});
  for (; offset < size; offset += kLanes) body(Span<1>{offset, smaller(kLanes, size - offset)});
}
#define PYS2S_SPAN_BODY(span) [&](auto span) __attribute__((always_inline))

// One row of a Sum.
struct RowSum {
  const float* terms[kMaxTerms];
  int size;

  RowSum(const Sum& sum, int row) : terms{}, size(sum.size) {
    for (int i = 0; i < size; ++i) terms[i] = row_of<float>(sum.terms[i], row);
  }

  // The span's columns, counted from column `first`.
  template <int n>
  __attribute__((always_inline)) Vectors<n> at(Span<n> span, int first = 0) const {
    Vectors<n> total = size ? span.load(terms[0] + first) : Vectors<n>{};
    PYS2S_UNROLL for (int i = 1; i < kMaxTerms; ++i) {
      if (i < size) total = total + span.load(terms[i] + first);
    }
    return total;
  }

  __attribute__((always_inline)) Vec at(int offset, int lanes) const {
    return at(Span<1>{offset, lanes}).at[0];
  }

  // Loads the same columns of each of a cell's gates, which are `width` apart.
  template <int n, int kGates>
  __attribute__((always_inline)) void gates(Vectors<n> (&out)[kGates], int width,
                                            Span<n> span) const {
    PYS2S_UNROLL for (int gate = 0; gate < kGates; ++gate) out[gate] = at(span, gate * width);
  }
};

// An integer as a type.
template <int kValue>
struct Constant {
  static constexpr int value = kValue;
};

// Calls body with `count`, from 1 to kMost, as a compile-time constant.
template <int kMost, class Body>
PYS2S_INLINE void with_constant(int count, Body body) {
  if (count == kMost) {
    body(Constant<kMost>{});
  } else if constexpr (kMost > 1) {
    with_constant<kMost - 1>(count, body);
  }
}

// Calls body(first row, Constant<rows>) for tiles of nearly equal height.
template <int kMost, class Body>
PYS2S_INLINE void for_each_row_tile(int rows, Body body) {
  for (int first = 0, tiles = (rows + kMost - 1) / kMost; tiles > 0; --tiles) {
    const int left = rows - first;
    // The condition spares most tiles a division.
    int height = smaller(kMost, left);
    if (tiles > 1 && left <= (kMost - 1) * tiles) height = (left + tiles - 1) / tiles;
    with_constant<kMost>(height, [&](auto constant) { body(first, constant); });
    first += height;
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
