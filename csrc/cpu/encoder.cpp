#include "cpu/encoder.h"

#include <algorithm>
#include <numeric>

namespace pys2s::cpu {
namespace {

void encode_direction(const EncoderLayer& layer, int direction, Context& context) {
  const Recurrence& op = layer.recurrence;
  std::vector<int> running(op.inputs.header->sentences), positions(running.size());
  std::iota(running.begin(), running.end(), 0);
  const auto this_direction = [&](Matrix matrix, const int* index) {
    matrix.columns /= op.directions;
    if (matrix.data) matrix.data = static_cast<float*>(matrix.data) + direction * matrix.columns;
    matrix.index = index;
    return matrix;
  };
  const Matrix h = this_direction(op.h, running.data()), c = this_direction(op.c, running.data());
  const Matrix hidden = this_direction(op.hidden, running.data());
  const Matrix outputs = this_direction(op.outputs, positions.data());
  const Sum input_sum{
      {this_direction(op.input, positions.data()), this_direction(op.input_bias, nullptr)}, 2};
  const Sum hidden_sum{{this_direction(op.hidden_bias, nullptr), hidden}, 1};
  Cell cell{nullptr, op.kind, h, c, input_sum, hidden_sum, op.kind == CellKind::gru ? h : c};

  int rows = running.size();
  // A sum of no terms zeroes the state.
  context.kernels.add({nullptr, cell.previous, {}, Activation::none}, rows);
  for (int step = 0; rows > 0; ++step) {
    for (int r = 0; r < rows; ++r) {
      const Sentence& sentence = op.inputs.sentences[running[r]];
      positions[r] =
          sentence.source_offset + (direction ? sentence.source_length - 1 - step : step);
    }
    // The first state is zero, and so is its product.
    if (step > 0) multiply(hidden, h, *layer.weights[direction], rows, context);
    if (step > 0 && layer.hidden_gain)
      context.kernels.normalize(
          {nullptr, hidden, layer.hidden_gain + direction * hidden.columns, 1}, rows);
    cell.hidden.size = step > 0 ? 2 : 1;
    context.kernels.cell(cell, 0, rows);
    // This copies h to its source positions.
    context.kernels.add({nullptr, outputs, {{h}, 1}, Activation::none}, rows);
    const auto ended = [&](int s) { return op.inputs.sentences[s].source_length <= step + 1; };
    rows = std::remove_if(running.begin(), running.begin() + rows, ended) - running.begin();
  }
}

}  // namespace

void encode(const EncoderLayer& layer, Context& context) {
  // One direction at a time, so that its weights stay in cache.
  for (int direction = 0; direction < layer.recurrence.directions; ++direction) {
    encode_direction(layer, direction, context);
  }
}

}  // namespace pys2s::cpu
