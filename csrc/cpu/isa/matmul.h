// Matmuls over packed weights, and the dot product. Each output sums over the
// depth in order, so it does not depend on which rows share its tile.
#pragma once

#include "cpu/isa/vector_math.h"
#include "cpu/kernels.h"

namespace pys2s::cpu::PYS2S_ISA {

constexpr int kPanelVectors = 4;
constexpr int kPanel = kPanelVectors * kLanes;
constexpr int kStepBytes = kPanel * 4;
constexpr int kCacheLine = 64;
constexpr int kPrefetchDistance = 4096;

// The arithmetic of each weight format: Float32, Int16 and Int8. A step takes four bytes of an
// input row, and four bytes of each output's weights.
//
//   run          how many steps are summed in registers; kFixedRun replaces it, unless zero
//   initial      the totals' starting value
//   add          one step, for two vectors of outputs
//   accumulate   moves a run's sums into the totals, which may be wider
struct Float32 {
  using Lane = float;
  using Vector = Vec;
  static constexpr int kDepthPerStep = 1, kFixedRun = 0;
  PYS2S_INLINE int run(const Panels& weights) { return weights.depth; }
  PYS2S_INLINE Vec initial(const Panels&, int) { return Vec{}; }
  PYS2S_INLINE void add(Vec* sums, Vec x, const Vec* w) {
    sums[0] = fma(x, w[0], sums[0]);
    sums[1] = fma(x, w[1], sums[1]);
  }
  PYS2S_INLINE Vec accumulate(Vec, Vec sums) { return sums; }
};

struct Int16 {
  using Lane = int32_t;
  using Vector = Ints;
  static constexpr int kDepthPerStep = 2, kFixedRun = 0;
  PYS2S_INLINE int run(const Panels& weights) { return weights.slice / kDepthPerStep; }
  PYS2S_INLINE Vec initial(const Panels&, int) { return Vec{}; }
  PYS2S_INLINE void add(Ints* sums, Ints x, const Ints* w) { add_pair_dots(sums, x, w); }
  PYS2S_INLINE Vec accumulate(Vec totals, Ints sums) {
    return totals + __builtin_convertvector(sums, Vec);
  }
};

template <int kShortSteps = kBytes.short_steps>
struct Int8 {
  using Lane = int32_t;
  using Vector = Ints;
  static constexpr int kDepthPerStep = 4, kFixedRun = kShortSteps;
  PYS2S_INLINE int run(const Panels& weights) { return weights.depth / kDepthPerStep; }
  PYS2S_INLINE Ints initial(const Panels& weights, int column) {
    return load<Ints>(weights.sums + column) * -kBytes.offset;
  }
  PYS2S_INLINE void add(Ints* sums, Ints x, const Ints* w) { add_byte_dots(sums, x, w); }
  PYS2S_INLINE Ints accumulate(Ints totals, Ints sums) { return totals + widen(sums); }
};

// Dequantizes a tile's totals, adds the bias and stores them.
template <class Format, class Total, int kRows, int kVectors>
PYS2S_INLINE void store_tile(const Total (&totals)[kRows][kVectors], const RowBlock& block,
                             int first_row, const Panels& weights, int column) {
  constexpr bool kQuantized = Format::kDepthPerStep > 1;
  Vec scales[kVectors] = {}, biases[kVectors] = {};
  PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
    if (kQuantized) scales[v] = load(weights.scales + column + v * kLanes);
    if (weights.bias) biases[v] = load(weights.bias + column + v * kLanes);
  }
  const auto value = [&](int r, int v, float row_scale) __attribute__((always_inline)) {
    const Vec total = __builtin_convertvector(totals[r][v], Vec);
    return kQuantized ? fma(total, scales[v] * row_scale, biases[v]) : total + biases[v];
  };
  const auto for_each_value = [&](auto write) __attribute__((always_inline)) {
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
      float* out = block.outputs[first_row + r] + column;
      const float row_scale = block.scales[first_row + r];
      PYS2S_UNROLL for (int v = 0; v < kVectors; ++v)
          write(out + v * kLanes, value(r, v, row_scale), r, v);
    }
  };
  const int columns = weights.outputs - column;
  if (columns >= kVectors * kLanes) {
    if (!block.adds) return for_each_value([](float* out, Vec x, int, int) { store(out, x); });
    return for_each_value([](float* out, Vec x, int, int) { store(out, x + load(out)); });
  }
  // The tile overhangs the outputs.
  Vec edge[kRows][kVectors];
  for_each_value([&](float*, Vec x, int r, int v) { edge[r][v] = x; });
  for (int r = 0; r < kRows; ++r) {
    float* out = block.outputs[first_row + r] + column;
    for (int c = 0; c < columns; ++c)
      out[c] = edge[r][c / kLanes][c % kLanes] + (block.adds ? out[c] : 0);
  }
}

// Prefetches for kSteps steps, and advances `ahead` by `step` bytes for each.
template <int kSteps>
PYS2S_INLINE void prefetch(const char*& ahead, int step) {
  __builtin_prefetch(ahead, 0, 2);
  if (kSteps * step > kCacheLine) {
    PYS2S_UNROLL for (int line = kCacheLine; line < kSteps * kStepBytes; line += kCacheLine) {
      if (kSteps == 1 || line < kSteps * step) __builtin_prefetch(ahead + line, 0, 2);
    }
  }
  ahead += kSteps * step;
}

// The matmul's micro-kernel: computes kRows rows by kVectors vectors of outputs, over the whole
// depth. It prefetches from `ahead`, advancing `prefetch_step` bytes at each step.
template <class Format, int kRows, int kVectors>
__attribute__((noinline)) static void multiply_tile(const RowBlock& block, int first_row,
                                                    const Panels& weights, const char* panel,
                                                    int column, const char* ahead,
                                                    int prefetch_step) {
  using Vector = typename Format::Vector;
  const char* inputs[kRows];
  decltype(Format::initial(weights, 0)) totals[kRows][kVectors];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] =
      static_cast<const char*>(block.inputs[first_row + r]);
  PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
    const auto initial = Format::initial(weights, column + v * kLanes);
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) totals[r][v] = initial;
  }
  const char* const end = panel + int64_t{weights.depth} / Format::kDepthPerStep * kStepBytes;
  const int64_t run_bytes = int64_t{Format::run(weights)} * kStepBytes;
  const int64_t input_step = Format::kFixedRun ? 4 : block.step_bytes;
  int64_t offset = 0;
  do {
    Vector sums[kRows][kVectors] = {};
    const auto step = [&](auto add) __attribute__((always_inline)) {
      Vector w[kVectors];
      PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) w[v] =
          load<Vector>(panel + v * sizeof(Vector));
      PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
        typename Format::Lane lane;
        __builtin_memcpy(&lane, inputs[r] + offset, 4);
        PYS2S_UNROLL for (int v = 0; v < kVectors; v += 2) add(sums[r] + v, lane - Vector{}, w + v);
      }
      offset += input_step;
      panel += kStepBytes;
      // Else GCC advances a pointer for each row.
      if constexpr (!Format::kFixedRun) asm("" : "+r"(offset), "+r"(panel), "+r"(ahead));
    };
    const auto add = [](Vector* pair, Vector x, const Vector* w) { Format::add(pair, x, w); };
    if constexpr (Format::kFixedRun > 0) {
      prefetch<Format::kFixedRun>(ahead, prefetch_step);
      step([](Ints* pair, Ints x, const Ints* w) {
        pair[0] = dots(x, w[0]);
        pair[1] = dots(x, w[1]);
      });
      PYS2S_UNROLL for (int i = 1; i < Format::kFixedRun; ++i) step(add);
    } else {
      const char* const stop = end - panel < run_bytes ? end : panel + run_bytes;
      do {
        prefetch<1>(ahead, prefetch_step);
        step(add);
      } while (panel < stop);
    }
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
      PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
        totals[r][v] = Format::accumulate(totals[r][v], sums[r][v]);
      }
    }
    // The barrier keeps the totals out of registers. Without it GCC spills sums inside the loop.
    asm("" : "+m"(totals));
  } while (panel < end);
  store_tile<Format>(totals, block, first_row, weights, column);
}

// Multiplies the block's rows by the panels from `first` up to `last`, tile by tile.
template <class Format, int kRows, int kVectors>
static void multiply_panels(const RowBlock& block, const Panels& weights, int first, int last) {
  const int steps = weights.depth / Format::kDepthPerStep;
  const int tiles = (block.rows + kRows - 1) / kRows * (kPanelVectors / kVectors);
  // A panel's tiles share the prefetching of the next panel. If they are too few for a line a step,
  // cached weights are left to the hardware.
  const bool prefetches = weights.streamed || tiles * kCacheLine >= kStepBytes;
  const int prefetch_step = prefetches ? kStepBytes / tiles : 0;
  for (int index = first; index < last; ++index) {
    const char* panel =
        static_cast<const char*>(weights.data) + int64_t{index} * steps * kStepBytes;
    const char* ahead = panel;
    if (tiles == 1 && weights.streamed) {
      ahead += kPrefetchDistance;
    } else if (index + 1 < last || (weights.streamed && (index + 1) * kPanel < weights.outputs)) {
      ahead += int64_t{steps} * kStepBytes;
    }
    for (int lane = 0; lane < kPanel; lane += kVectors * kLanes) {
      for_each_row_tile<kRows>(block.rows, [&](int row, auto rows) {
        multiply_tile<Format, rows.value, kVectors>(block, row, weights, panel + 4 * lane,
                                                    index * kPanel + lane, ahead, prefetch_step);
        ahead += int64_t{prefetch_step} * steps;
      });
    }
  }
}

// Chooses the shape of the tiles.
template <class Format>
static void multiply_as(const RowBlock& block, const Panels& weights, int first, int last) {
  // With 16 registers, tall tiles of half a panel leave room for the operands.
  if constexpr (kFewRegisters) {
    if (block.rows > 2) return multiply_panels<Format, 6, 2>(block, weights, first, last);
  }
  multiply_panels<Format, kTileRows, kPanelVectors>(block, weights, first, last);
}

// Multiplies the block's rows by a range of panels, in the weights' own format.
static void multiply(const RowBlock& block, const Panels& weights, int first, int last) {
  if (!weights.scales) return multiply_as<Float32>(block, weights, first, last);
  if (!weights.sums) return multiply_as<Int16>(block, weights, first, last);
  if (weights.slice == 4 * kBytes.short_steps)
    return multiply_as<Int8<>>(block, weights, first, last);
  multiply_as<Int8<2 * kBytes.short_steps>>(block, weights, first, last);
}

static float dot(const float* left, const float* right, int size) {
  Vec sums[kPanelVectors] = {};
  const int whole = size / kPanel * kPanel;
  for (int offset = 0; offset < whole; offset += kPanel) {
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[v] = fma(load(left + offset + v * kLanes), load(right + offset + v * kLanes), sums[v]);
    }
  }
  Vec total = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for_each_vector(
      size - whole, PYS2S_VECTOR_BODY(offset, lanes) {
        total = fma(load(left + whole + offset, lanes), load(right + whole + offset, lanes), total);
      });
  return lane_sum(total);
}

}  // namespace pys2s::cpu::PYS2S_ISA
