// Packs the right operand of a training matmul, and splits the multiplication over threads.
#include "cpu/training_matmul.h"

#include "cpu/weights.h"

namespace pys2s::cpu {
namespace {

constexpr int kGroup = Columns::kMostColumns;
// Outputs that fill a cache line of a panel. Every panel has a multiple of this many.
constexpr int kPackedAtOnce = 16;
constexpr int kBlockRows = 64;
// Fewer rows for each thread would leave it waiting for the weights.
constexpr int kLeastRowsPerThread = 12;

// A view of up to `columns` columns, from this row and column on.
Matrix submatrix(Matrix matrix, int first_row, int first_column, int columns) {
  matrix.data = row_of<float>(matrix, first_row) + first_column;
  matrix.columns = std::min(columns, matrix.columns - first_column);
  return matrix;
}

int ceil_div(int size, int unit) { return padded(size, unit) / unit; }

}  // namespace

Panels TrainingMatmul::slice(int start) const {
  const size_t index = start / kSlice;
  return {&packed_[index * steps(kSlice) * width()],
          start == 0 && !bias_.empty() ? bias_.data() : nullptr,
          int16_ ? &scales_[index * width()] : nullptr,
          nullptr,
          padded(slice_depth(start), int16_ ? 2 : 1),
          outputs_,
          kSlice};
}

void TrainingMatmul::pack(const Matrix& matrix, int rows, bool by_columns, const float* bias,
                          ThreadPool* pool) {
  outputs_ = by_columns ? matrix.columns : rows;
  depth_ = by_columns ? rows : matrix.columns;
  const int slices = ceil_div(depth_, kSlice), groups = ceil_div(outputs_, kGroup);
  grow_to(packed_, size_t{1} * steps(depth_) * width());
  grow_to(scales_, size_t{1} * slices * width());
  bias_.assign(bias ? width() : 0, 0);
  if (bias) std::copy_n(bias, outputs_, bias_.begin());
  parallel_for(pool, slices * groups, 8 * kGroup * slice_depth(0), [&](int first, int last) {
    for (int item = first; item < last; ++item)
      pack_group(matrix, by_columns, item / groups * kSlice, item % groups * kGroup);
  });
}

void TrainingMatmul::pack_group(const Matrix& matrix, bool by_columns, int start,
                                int first_output) {
  const int depth = slice_depth(start), count = steps(depth), panel = kernels_.panel;
  const size_t index = start / kSlice;
  float* packed = &packed_[index * steps(kSlice) * width() + size_t{1} * first_output * count];
  float* scales = &scales_[index * width() + first_output];
  if (by_columns) {
    const Matrix group = submatrix(matrix, start, first_output, kGroup);
    return kernels_.pack_columns({group, depth, packed, int16_ ? scales : nullptr, nullptr});
  }
  int16_t quantized[kPackedAtOnce][kSlice];
  const int outputs = std::min(kGroup, outputs_ - first_output);
  for (int first = 0; first < outputs; first += kPackedAtOnce) {
    const int rows = std::min(kPackedAtOnce, outputs - first);
    const float* values = row_of<float>(matrix, first_output + first) + start;
    if (!int16_) {
      place_in_panels(values, matrix.stride * sizeof(float), rows, count, first, panel, packed);
      continue;
    }
    for (int r = 0; r < rows; ++r) {
      quantized[r][2 * count - 1] = 0;
      scales[first + r] =
          kernels_.quantize_int16(values + r * matrix.stride, depth, kSlice, quantized[r]).scale;
    }
    place_in_panels(quantized, sizeof quantized[0], rows, count, first, panel, packed);
  }
}

void TrainingMatmul::multiply(const Matrix& out, const Matrix& input, int rows, bool adds,
                              ThreadPool* pool) const {
  const auto multiply_part = [&](int first_row, int last_row, int first_panel, int last_panel) {
    alignas(64) int16_t quantized[RowBlock::kCapacity][kSlice + kPadding];
    RowBlock block;
    block.step_bytes = 4;
    int blocks = ceil_div(last_row - first_row, RowBlock::kCapacity);
    for (int first = first_row; first < last_row; first += block.rows, --blocks) {
      block.rows = ceil_div(last_row - first, blocks);
      for (int start = 0; start < depth_; start += kSlice) {
        block.adds = adds || start > 0;
        for (int r = 0; r < block.rows; ++r) {
          const float* row = row_of<float>(input, first + r) + start;
          block.scales[r] =
              int16_ ? kernels_.quantize_int16(row, slice_depth(start), kSlice, quantized[r]).scale
                     : 1;
          block.inputs[r] = int16_ ? static_cast<const void*>(quantized[r]) : row;
          block.outputs[r] = row_of<float>(out, first + r);
        }
        kernels_.multiply(block, slice(start), first_panel, last_panel);
      }
    }
  };
  const int panels = ceil_div(outputs_, kernels_.panel);
  if (pool && rows < kLeastRowsPerThread * pool->size()) {
    parallel_for(pool, panels, int64_t{rows} * depth_ * kernels_.panel,
                 [&](int first, int last) { multiply_part(0, rows, first, last); });
  } else {
    parallel_for(pool, rows, int64_t{depth_} * outputs_,
                 [&](int first, int last) { multiply_part(first, last, 0, panels); });
  }
}

void TrainingMatmul::multiply_columns(const Matrix& out, const Matrix& input, float* sums,
                                      bool adds, ThreadPool* pool) const {
  const int panel = kernels_.panel, panels = ceil_div(outputs_, panel);
  const auto multiply_block = [&](int first_row, float* packed) {
    RowBlock block;
    block.step_bytes = 4 * panel;
    for (int start = 0; start < depth_; start += kSlice) {
      // The input is packed like the right operand, so a column's values lie a panel's width apart.
      const Matrix columns = submatrix(input, start, first_row, kBlockRows);
      kernels_.pack_columns({columns, slice_depth(start), packed, int16_ ? block.scales : nullptr,
                             sums ? sums + first_row : nullptr});
      block.rows = columns.columns;
      block.adds = adds || start > 0;
      for (int r = 0; r < block.rows; ++r) {
        block.inputs[r] = packed + r / panel * panel * steps(slice_depth(start)) + r % panel;
        block.outputs[r] = row_of<float>(out, first_row + r);
        if (!int16_) block.scales[r] = 1;
      }
      kernels_.multiply(block, slice(start), 0, panels);
    }
  };
  parallel_for(pool, ceil_div(input.columns, kBlockRows), int64_t{kBlockRows} * depth_ * outputs_,
               [&](int first, int last) {
                 thread_local AlignedVector<float> packed(kBlockRows * kSlice);
                 for (int index = first; index < last; ++index)
                   multiply_block(index * kBlockRows, packed.data());
               });
}

}  // namespace pys2s::cpu
