// Matrix products over packed weights. Each output sums over the depth in order, so it does not
// depend on which rows share its tile.
#pragma once

#include "cpu/isa/vector_math.h"
#include "cpu/kernels.h"

namespace pys2s::cpu::PYS2S_ISA {

constexpr int kPanelVectors = 4;
constexpr int kPanel = kPanelVectors * kLanes;
constexpr int kStepBytes = kPanel * 4;
constexpr int kCacheLine = 64;

// Every format takes four bytes of a row, and one vector of weights, at each step of the depth.
// With 16 registers, tall tiles of half a panel leave room for the factors; kTallRows is their
// most.
struct Float32 {
  using Lane = float;
  using Vector = Vec;
  static constexpr int kDepthPerStep = 1, kTallRows = 6;
  PYS2S_INLINE Vec initial(const Panels&, int) { return Vec{}; }
  PYS2S_INLINE Vec accumulate(Vec sums, Vec x, Vec w) { return fma(x, w, sums); }
  PYS2S_INLINE Vec finish(Vec sums, float, const Panels&, int) { return sums; }
};

struct Integers {
  using Lane = int32_t;
  using Vector = Ints;
  PYS2S_INLINE Vec finish(Ints sums, float scale, const Panels& weights, int column) {
    return __builtin_convertvector(sums, Vec) * (load(weights.scales + column) * scale);
  }
};

struct Int8 : Integers {
  static constexpr int kDepthPerStep = 4, kTallRows = 5;
  PYS2S_INLINE Ints initial(const Panels& weights, int column) {
    return load<Ints>(weights.sums + column) * -kByteOffset;
  }
  PYS2S_INLINE Ints accumulate(Ints sums, Ints x, Ints w) { return add_dots(sums, x, w); }
};

struct Int16 : Integers {
  static constexpr int kDepthPerStep = 2, kTallRows = 6;
  PYS2S_INLINE Ints initial(const Panels&, int) { return Ints{}; }
  PYS2S_INLINE Ints accumulate(Ints sums, Ints x, Ints w) { return add_pair_dots(sums, x, w); }
};

// `ahead` is prefetched, `pace` bytes at each step.
template <class Format, int kRows, int kVectors>
__attribute__((noinline)) static void multiply_tile(const RowBlock& block, int first_row,
                                                    const Panels& weights, const char* panel,
                                                    int column, const char* ahead, int pace) {
  using Vector = typename Format::Vector;
  const char* inputs[kRows];
  Vector sums[kRows][kVectors];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    inputs[r] = static_cast<const char*>(block.inputs[first_row + r]);
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = Format::initial(weights, column + v * kLanes);
    }
  }
  const char* const end = panel + int64_t{weights.depth} / Format::kDepthPerStep * kStepBytes;
  const int64_t input_step = block.step_bytes;
  int64_t offset = 0;
  do {
    __builtin_prefetch(ahead, 0, 2);
    ahead += pace;
    Vector w[kVectors];
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) w[v] = load<Vector>(panel + v * sizeof(Vector));
    PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
      typename Format::Lane lane;
      __builtin_memcpy(&lane, inputs[r] + offset, 4);
      PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
        sums[r][v] = Format::accumulate(sums[r][v], lane - Vector{}, w[v]);
      }
    }
    offset += input_step;
  } while ((panel += kStepBytes) < end);

  // The barrier ends the sums' life in registers here. Without it GCC spills them inside the loop.
  Vector done[kRows][kVectors];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) done[r][v] = sums[r][v];
  }
  asm("" : "+m"(done));

  constexpr int kWidth = kVectors * kLanes;
  const Panels local = weights;
  const int columns = smaller(kWidth, local.outputs - column);
  const bool whole = columns == kWidth, adds = block.adds;
  float edge[kRows][kWidth];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    float* out = whole ? block.outputs[first_row + r] + column : edge[r];
    const float scale = block.scales[first_row + r];
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
      Vec value = Format::finish(done[r][v], scale, local, column + v * kLanes);
      if (local.bias) value += load(local.bias + column + v * kLanes);
      store(out + v * kLanes, adds && whole ? value + load(out + v * kLanes) : value);
    }
  }
  for (int r = 0; r < kRows && !whole; ++r) {
    float* out = block.outputs[first_row + r] + column;
    for (int c = 0; c < columns; ++c) out[c] = adds ? edge[r][c] + out[c] : edge[r][c];
  }
}

template <class Format, int kRows, int kVectors>
static void multiply_panels(const RowBlock& block, const Panels& weights, int first, int last) {
  const int steps = weights.depth / Format::kDepthPerStep;
  const int tiles = (block.rows + kRows - 1) / kRows * (kPanelVectors / kVectors);
  // Between them, a panel's tiles fetch the next panel. Too few cannot, and leave it to the CPU.
  const int pace = tiles * kCacheLine >= kStepBytes ? kStepBytes / tiles : 0;
  for (int index = first; index < last; ++index) {
    const char* panel =
        static_cast<const char*>(weights.data) + int64_t{index} * steps * kStepBytes;
    const char* ahead = index + 1 < last ? panel + int64_t{steps} * kStepBytes : panel;
    for (int lane = 0; lane < kPanel; lane += kVectors * kLanes) {
      for_each_row_tile<kRows>(block.rows, [&](int row, auto rows) {
        multiply_tile<Format, rows.value, kVectors>(block, row, weights, panel + 4 * lane,
                                                    index * kPanel + lane, ahead, pace);
        ahead += int64_t{pace} * steps;
      });
    }
  }
}

template <class Format>
static void multiply_as(const RowBlock& block, const Panels& weights, int first, int last) {
  if constexpr (kFewRegisters) {
    if (block.rows > 2)
      return multiply_panels<Format, Format::kTallRows, 2>(block, weights, first, last);
  }
  multiply_panels<Format, kTileRows, kPanelVectors>(block, weights, first, last);
}

static void multiply(const RowBlock& block, const Panels& weights, int first, int last) {
  if (!weights.scales) return multiply_as<Float32>(block, weights, first, last);
  (weights.sums ? multiply_as<Int8> : multiply_as<Int16>)(block, weights, first, last);
}

static Quantized quantize(const float* row, int size, int8_t* out) {
  Vec peak = splat(1e-30f), squares{};
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec x = load(row + offset, lanes);
        peak = max(peak, magnitude(x));
        squares = fma(x, x, squares);
      });
  const float largest = lane_max(peak), squared_norm = lane_sum(squares), inverse = 127 / largest;
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec rounded =
            fma(load(row + offset, lanes), splat(inverse), splat(kRounder + kByteOffset));
        store_bytes(out + offset, (Ints)rounded);
      });
  // Bytes cannot hold NaN, so the scale carries it.
  return {squared_norm == squared_norm ? largest / 127 : squared_norm, squared_norm};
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
