#include "cpu/packed_matmul.h"

#include <algorithm>

namespace pys2s::cpu {
namespace {

// A helper's share must take longer than handing it over.
constexpr int64_t kLeastBytesPerPart = 48 << 10;

void add_row(RowBlock& block, const void* input, float scale, float* output) {
  block.inputs[block.rows] = input;
  block.scales[block.rows] = scale;
  block.outputs[block.rows++] = output;
}

void multiply_block(RowBlock& block, const PackedWeights& weights, ThreadPool* pool) {
  block.step_bytes = 4;
  block.adds = false;
  const Panels& panels = weights.panels();
  const int count = weights.panel_count();
  const int parts =
      pool ? std::min<int64_t>({pool->size(), count, weights.bytes() / kLeastBytesPerPart}) : 1;
  if (parts < 2) return weights.kernels().multiply(block, panels, 0, count);
  pool->split(parts, [&](int part) {
    weights.kernels().multiply(block, panels, count * part / parts, count * (part + 1) / parts);
  });
}

// The rows of a block that its weights' format would round too far.
struct FallbackRows {
  int size = 0;
  int inputs[RowBlock::kCapacity], outputs[RowBlock::kCapacity];
};

int stored_row(const Matrix& matrix, int row) { return matrix.index ? matrix.index[row] : row; }

Matrix with_index(Matrix matrix, const int* index) {
  matrix.index = index;
  return matrix;
}

void count_rows(const PackedWeights& weights, int rows, int fallbacks, RowCounts& counts) {
  if (!weights.has_fallback()) return;
  const bool screened = weights.format() == Format::int8;
  (screened ? counts.screened : counts.int16) += rows;
  (screened ? counts.screening_fallbacks : counts.int16_fallbacks) += fallbacks;
}

}  // namespace

void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors) {
  // An odd number of cache lines, so that a tile's rows do not evict each other.
  const size_t stride = padded(input.columns, 64) + 32;
  int16_t* integers = grow_to(context.quantized, stride * RowBlock::kCapacity);
  int blocks = padded(rows, RowBlock::kCapacity) / RowBlock::kCapacity;
  for (int r = 0; r < rows; --blocks) {
    RowBlock block;
    block.rows = 0;
    FallbackRows fallback;
    // The blocks are of equal size, since a small last one would be slow.
    for (const int last = r + (rows - r + blocks - 1) / blocks; r < last; ++r) {
      const float* row = row_of<float>(input, r);
      float* output = row_of<float>(out, r);
      if (weights.format() == Format::float32) {
        add_row(block, row, 1, output);
        continue;
      }
      int16_t* place = integers + block.rows * stride;
      const Quantized quantized = weights.quantize(row, place);
      if (weights.needs_fallback(quantized)) {
        fallback.inputs[fallback.size] = stored_row(input, r);
        fallback.outputs[fallback.size++] = stored_row(out, r);
        continue;
      }
      if (errors && weights.format() == Format::int8) errors[r] = weights.error(quantized);
      add_row(block, place, quantized.scale, output);
    }
    count_rows(weights, block.rows + fallback.size, fallback.size, context.counts);
    if (block.rows) multiply_block(block, weights, context.pool);
    if (fallback.size) {
      multiply(with_index(out, fallback.outputs), with_index(input, fallback.inputs),
               weights.fallback(), fallback.size, context);
    }
  }
}

void multiply(const PackedMatmul& op, Context& context) {
  const int rows = *op.count, *ids = op.input.index;
  if (!ids || op.out.index || !rows) return multiply(op.out, op.input, *op.weights, rows, context);
  auto& [row_of_id, distinct_ids, distinct_rows] = context.repeats;
  grow_to(row_of_id, *std::max_element(ids, ids + rows) + 1);
  distinct_ids.clear();
  distinct_rows.clear();
  for (int r = 0; r < rows; ++r) row_of_id[ids[r]] = r;
  for (int r = 0; r < rows; ++r) {
    if (row_of_id[ids[r]] != r) continue;
    distinct_ids.push_back(ids[r]);
    distinct_rows.push_back(r);
  }
  Matrix out = op.out, input = op.input;
  out.index = distinct_rows.data();
  input.index = distinct_ids.data();
  multiply(out, input, *op.weights, distinct_ids.size(), context);
  for (int r = 0; r < rows; ++r) {
    if (const int done = row_of_id[ids[r]]; done != r)
      std::copy_n(row_of<float>(op.out, done), op.out.columns, row_of<float>(op.out, r));
  }
}

}  // namespace pys2s::cpu
