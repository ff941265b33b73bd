#include "cpu/linear.h"

#include <algorithm>

namespace pys2s::cpu {
namespace {

// A helper's share must take longer than handing it over.
constexpr int64_t kLeastBytesPerPart = 48 << 10;

void multiply_block(const RowBlock& block, const PackedWeights& weights, Team* team) {
  const Panels& panels = weights.panels();
  const int count = weights.panel_count();
  const int64_t bytes = int64_t{panels.depth} * panels.outputs * (weights.is_int8() ? 1 : 4);
  const int parts = team ? std::min<int64_t>({team->size(), count, bytes / kLeastBytesPerPart}) : 1;
  if (parts < 2) return weights.kernels().multiply(block, panels, 0, count);
  team->split(parts, [&](int part) {
    weights.kernels().multiply(block, panels, count * part / parts, count * (part + 1) / parts);
  });
}

}  // namespace

void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors) {
  const size_t stride = padded(input.columns, kPadding);
  int8_t* bytes = at_least(context.quantized, stride * RowBlock::kCapacity);
  RowBlock block;
  block.step_bytes = 4;
  block.adds = false;
  int blocks = padded(rows, RowBlock::kCapacity) / RowBlock::kCapacity;
  for (int first = 0; first < rows; first += block.rows, --blocks) {
    block.rows = (rows - first + blocks - 1) / blocks;
    for (int r = 0; r < block.rows; ++r) {
      const float* row = row_of<float>(input, first + r);
      block.inputs[r] = row;
      block.outputs[r] = row_of<float>(out, first + r);
      block.scales[r] = 1;
      if (!weights.is_int8()) continue;
      const Quantized quantized =
          weights.kernels().quantize(row, input.columns, bytes + r * stride);
      block.inputs[r] = bytes + r * stride;
      block.scales[r] = quantized.scale;
      if (errors) errors[first + r] = weights.error(quantized);
    }
    multiply_block(block, weights, context.team);
  }
}

}  // namespace pys2s::cpu
