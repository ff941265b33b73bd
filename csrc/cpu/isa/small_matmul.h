// The SmallMatmul op: a matmul over unpacked weights, as PyTorch stores them, for callers whose
// weights may change.
#pragma once

#include "common/ops.h"
#include "cpu/isa/vector_math.h"

namespace pys2s::cpu::PYS2S_ISA {

constexpr int kSmallTileColumns = 4;
constexpr int kSmallTileRows = kTileRows < 5 ? kTileRows : 5;

// Computes kRows rows by kSmallTileColumns outputs, each as a dot product.
template <int kRows>
__attribute__((noinline)) static void small_matmul_tile(const SmallMatmul& op, int first_row,
                                                        int column) {
  const float *inputs[kRows], *weights[kSmallTileColumns];
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) inputs[r] = row_of<float>(op.input, first_row + r);
  PYS2S_UNROLL for (int c = 0; c < kSmallTileColumns; ++c) {
    weights[c] = row_of<float>(op.weights, smaller(column + c, op.out.columns - 1));
  }
  Vec sums[kRows][kSmallTileColumns] = {};
  for_each_vector(
      op.input.columns, PYS2S_VECTOR_BODY(offset, lanes) {
        Vec x[kRows];
        PYS2S_UNROLL for (int r = 0; r < kRows; ++r) x[r] = load(inputs[r] + offset, lanes);
        PYS2S_UNROLL for (int c = 0; c < kSmallTileColumns; ++c) {
          const Vec w = load(weights[c] + offset, lanes);
          PYS2S_UNROLL for (int r = 0; r < kRows; ++r) sums[r][c] = fma(x[r], w, sums[r][c]);
        }
      });
  PYS2S_UNROLL for (int r = 0; r < kRows; ++r) {
    float* out = row_of<float>(op.out, first_row + r) + column;
    PYS2S_UNROLL for (int c = 0; c < kSmallTileColumns; ++c) {
      if (column + c < op.out.columns) out[c] = lane_sum(sums[r][c]);
    }
  }
}

static void small_matmul(const SmallMatmul& op, int rows) {
  for (int column = 0; column < op.out.columns; column += kSmallTileColumns) {
    for_each_row_tile<kSmallTileRows>(
        rows, [&](int row, auto height) { small_matmul_tile<height.value>(op, row, column); });
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
