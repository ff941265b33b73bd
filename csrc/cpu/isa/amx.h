// Matmuls on Intel's AMX, which multiplies tiles of 16 rows by 64 bytes.
//
// It has no instruction for int16. Such a value is split as 256 * high + low, and three of the four
// products of the bytes are summed; that of the two low bytes is about as small as the rounding.
#pragma once

#include "cpu/isa/matmul.h"

namespace pys2s::cpu::PYS2S_ISA {

constexpr int kTileHeight = 16, kTileBytes = 64;
// The bytes of a strip's weights that one row of an input tile is multiplied by.
constexpr int kStripStepBytes = kStrip * kTileBytes;

// Assembly, because GCC's intrinsics do not tell the compiler that they read memory.
#define PYS2S_TILE_ZERO(tile) asm volatile("tilezero %%tmm" #tile::)
#define PYS2S_TILE_LOAD(tile, from, stride) \
  asm volatile("tileloadd (%0,%1,1), %%tmm" #tile::"r"(from), "r"(int64_t{stride}) : "memory")
#define PYS2S_TILE_STORE(tile, to, stride) \
  asm volatile("tilestored %%tmm" #tile ", (%0,%1,1)" ::"r"(to), "r"(int64_t{stride}) : "memory")
#define PYS2S_TILE_DOTS(instruction, sums, x, w) \
  asm volatile(#instruction " %%tmm" #w ", %%tmm" #x ", %%tmm" #sums::)

// Gives all eight tiles their full size.
PYS2S_INLINE void configure_tiles() {
  struct alignas(64) Configuration {
    uint8_t palette, start_row, reserved[14];
    uint16_t row_bytes[16];
    uint8_t rows[16];
  };
  static constexpr Configuration kFullSize{
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  asm volatile("ldtilecfg %0" ::"m"(kFullSize));
}

// Tiles 0 to 3 hold the sums, and are stored as a square of this form.
using TileSums = int32_t[2 * kTileHeight][kStrip];

// The arithmetic of the two formats. Inputs go to tiles 4 and 5, and weights to tiles 6 and 7.
//
//   kRows     how many rows of outputs the sums hold
//   step      adds the products of 64 inputs of each row
//   total     one vector of a row's sums, in the units of the quantized values
struct TiledInt8 {
  static constexpr int kRows = 2 * kTileHeight, kBytesPerValue = 1;
  PYS2S_INLINE void step(const char* x, int64_t stride, const char* w, int rows) {
    PYS2S_TILE_LOAD(4, x, stride);
    PYS2S_TILE_LOAD(6, w, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 0, 4, 6);
    PYS2S_TILE_LOAD(7, w + kTileBytes, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 1, 4, 7);
    if (rows <= kTileHeight) return;
    PYS2S_TILE_LOAD(5, x + kTileHeight * stride, stride);
    PYS2S_TILE_DOTS(tdpbssd, 2, 5, 6);
    PYS2S_TILE_DOTS(tdpbssd, 3, 5, 7);
  }
  PYS2S_INLINE Vec total(const TileSums& sums, int row, int column) {
    return __builtin_convertvector(load<Ints>(&sums[row][column]), Vec);
  }
};

// Tiles 0 and 1 sum the products of high bytes, and tiles 2 and 3 those of a high and a low one.
struct TiledInt16 {
  static constexpr int kRows = kTileHeight, kBytesPerValue = 2;
  PYS2S_INLINE void step(const char* x, int64_t stride, const char* w, int) {
    PYS2S_TILE_LOAD(4, x, stride);
    PYS2S_TILE_LOAD(6, w + kStripStepBytes, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 2, 4, 6);
    PYS2S_TILE_LOAD(7, w + kStripStepBytes + kTileBytes, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 3, 4, 7);
    PYS2S_TILE_LOAD(5, x + kTileBytes, stride);
    PYS2S_TILE_LOAD(6, w, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 0, 4, 6);
    PYS2S_TILE_LOAD(7, w + kTileBytes, 4 * kStrip);
    PYS2S_TILE_DOTS(tdpbssd, 1, 4, 7);
    PYS2S_TILE_DOTS(tdpbssd, 2, 5, 6);
    PYS2S_TILE_DOTS(tdpbssd, 3, 5, 7);
  }
  PYS2S_INLINE Vec total(const TileSums& sums, int row, int column) {
    const Vec mixed = TiledInt8::total(sums, kTileHeight + row, column);
    return fma(TiledInt8::total(sums, row, column), splat(256), mixed) * 256.f;
  }
};

// The rows of one strip of outputs that have been summed, but not yet written.
template <class Format>
struct UnwrittenRows {
  const RowBlock& block;
  const Panels& weights;
  alignas(64) TileSums sums;
  int first_row = 0, rows = 0, written = 0, column = 0;

  UnwrittenRows(const RowBlock& block, const Panels& weights) : block(block), weights(weights) {}

  // Takes the sums out of the tiles.
  __attribute__((always_inline)) void take(int new_first_row, int new_rows, int new_column) {
    PYS2S_TILE_STORE(0, &sums[0][0], 4 * kStrip);
    PYS2S_TILE_STORE(1, &sums[0][kLanes], 4 * kStrip);
    if (new_rows > kTileHeight || Format::kBytesPerValue == 2) {
      PYS2S_TILE_STORE(2, &sums[kTileHeight][0], 4 * kStrip);
      PYS2S_TILE_STORE(3, &sums[kTileHeight][kLanes], 4 * kStrip);
    }
    first_row = new_first_row;
    rows = new_rows;
    column = new_column;
    written = 0;
  }

  // Dequantizes up to `count` more rows, adds the bias, and stores them.
  __attribute__((always_inline)) void write(int count) {
    const int last = smaller(rows, written + count);
    if (written == last) return;
    const int columns = smaller(kStrip, weights.outputs - column);
    Vec scales[2], biases[2] = {};
    PYS2S_UNROLL for (int v = 0; v < 2; ++v) {
      scales[v] = load(weights.scales + column + v * kLanes);
      if (weights.bias) biases[v] = load(weights.bias + column + v * kLanes);
    }
    for (int r = written; r < last; ++r) {
      float* out = block.outputs[first_row + r] + column;
      const float scale = block.scales[first_row + r];
      PYS2S_UNROLL for (int v = 0; v < 2; ++v) {
        const Vec value = fma(Format::total(sums, r, v * kLanes), scales[v] * scale, biases[v]);
        const int lanes = columns - v * kLanes;
        const __mmask16 mask = lanes >= kLanes ? 0xffff : lanes > 0 ? (1 << lanes) - 1 : 0;
        _mm512_mask_storeu_ps(out + v * kLanes, mask, value);
      }
    }
    written = last;
  }
};

// While the tiles sum one group of rows, the vector units write the group before it, and the next
// strip of weights is fetched.
template <class Format>
static void multiply_strips(const RowBlock& block, const Panels& weights, int first, int last) {
  constexpr int kStepBytes = kStripStepBytes * Format::kBytesPerValue;
  const int steps = weights.depth / kTileBytes;
  const int groups = (block.rows + Format::kRows - 1) / Format::kRows;
  const int rows_per_step = (Format::kRows + steps - 1) / steps;
  const int lines_per_step = (kStepBytes / kCacheLine + groups - 1) / groups;
  const int64_t stride = block.input_stride, strip_bytes = int64_t{steps} * kStepBytes;
  const int end = smaller(last * kPanel, weights.outputs);
  UnwrittenRows<Format> unwritten(block, weights);
  configure_tiles();
  for (int column = first * kPanel; column < end; column += kStrip) {
    const char* strip = static_cast<const char*>(weights.data) + column / kStrip * strip_bytes;
    const char* ahead = strip + strip_bytes;
    for (int row = 0; row < block.rows; row += Format::kRows) {
      const int rows = smaller(Format::kRows, block.rows - row);
      const char* x = static_cast<const char*>(block.inputs[row]);
      PYS2S_TILE_ZERO(0);
      PYS2S_TILE_ZERO(1);
      PYS2S_TILE_ZERO(2);
      PYS2S_TILE_ZERO(3);
      for (int step = 0; step < steps; ++step, x += kTileBytes * Format::kBytesPerValue) {
        Format::step(x, stride, strip + int64_t{step} * kStepBytes, rows);
        for (int line = 0; line < lines_per_step; ++line, ahead += kCacheLine)
          __builtin_prefetch(ahead, 0, 2);
        unwritten.write(rows_per_step);
      }
      unwritten.take(row, rows, column);
    }
  }
  unwritten.write(Format::kRows);
  asm volatile("tilerelease");
}

static void multiply_tiled(const RowBlock& block, const Panels& weights, int first, int last) {
  if (weights.sums) return multiply_strips<TiledInt8>(block, weights, first, last);
  multiply_strips<TiledInt16>(block, weights, first, last);
}

// Writes round(row * factor) as two bytes each: 64 high bytes, their 64 low bytes, and so on.
static void round_to_byte_pairs(const float* row, int size, float factor, int8_t* out) {
  for (int offset = 0; offset < size; offset += kLanes) {
    const Ints rounded = (Ints)fma(load(row + offset), splat(factor), splat(kRounder));
    int8_t* high = out + offset / kTileBytes * kTileBytes + offset;
    // The low byte is signed, so the high one is rounded to the nearest.
    store_bytes(high, (rounded + 128) >> 8);
    store_bytes(high + kTileBytes, rounded);
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
