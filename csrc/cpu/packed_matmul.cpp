#include "cpu/packed_matmul.h"

#include <algorithm>

namespace pys2s::cpu {
namespace {

// A helper's share must take longer than handing it over.
constexpr int64_t kLeastBytesPerPart = 48 << 10;

// A row whose int16 product would have a larger standard error is multiplied in float32.
constexpr float kLargestInt16Error = 1e-3f;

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

}  // namespace

void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors) {
  // An odd number of cache lines, so that a tile's rows do not evict each other.
  const size_t stride = padded(input.columns, 64) + 32;
  int16_t* integers = at_least(context.rounded, stride * RowBlock::kCapacity);
  int blocks = padded(rows, RowBlock::kCapacity) / RowBlock::kCapacity;
  for (int r = 0; r < rows; --blocks) {
    RowBlock block, rough;
    block.rows = rough.rows = 0;
    for (const int last = r + (rows - r + blocks - 1) / blocks; r < last; ++r) {
      const float* row = row_of<float>(input, r);
      float* output = row_of<float>(out, r);
      if (weights.format() == Format::float32) {
        add_row(block, row, 1, output);
        continue;
      }
      int16_t* place = integers + block.rows * stride;
      const Quantized rounded = weights.round(row, place);
      const float error = weights.error(rounded);
      if (errors && weights.format() == Format::int8) errors[r] = error;
      if (weights.has_exact() && !(error <= kLargestInt16Error)) {
        add_row(rough, row, 1, output);
      } else {
        add_row(block, place, rounded.scale, output);
      }
    }
    if (block.rows) multiply_block(block, weights, context.pool);
    if (rough.rows) multiply_block(rough, weights.exact(), context.pool);
  }
}

void multiply(const PackedMatmul& op, Context& context) {
  const int rows = *op.count, *ids = op.input.index;
  if (!ids || op.out.index || !rows) return multiply(op.out, op.input, *op.weights, rows, context);
  auto& [row_of_id, distinct_ids, distinct_rows] = context.repeats;
  at_least(row_of_id, *std::max_element(ids, ids + rows) + 1);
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
