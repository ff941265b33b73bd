#include "cpu/weights.h"

#include <algorithm>
#include <cmath>

namespace pys2s::cpu {

PackedWeights::PackedWeights(const Kernels& kernels, const Matrix& weights, int outputs,
                             const float* bias, bool int8)
    : kernels_(kernels), inputs_(weights.columns) {
  const int width = padded(outputs, kernels.panel);
  panels_.depth = int8 ? padded(inputs_, 4) : inputs_;
  panels_.outputs = bias ? width : outputs;
  if (bias) {
    bias_.assign(bias, bias + outputs);
    bias_.resize(width, -INFINITY);
    panels_.bias = bias_.data();
  }
  const size_t size = static_cast<size_t>(width) * panels_.depth;
  if (int8) {
    panels_.data = at_least(bytes_, size);
    panels_.scales = at_least(scales_, width);
    panels_.sums = at_least(sums_, width);
  } else {
    panels_.data = at_least(floats_, size);
  }
  for (int output = 0; output < outputs; ++output) {
    const float* row = row_of<float>(weights, output);
    int8 ? pack_bytes(row, output) : pack_floats(row, output);
  }
}

void PackedWeights::pack_floats(const float* row, int output) {
  const size_t panel = kernels_.panel;
  float* to = &floats_[output / panel * panel * panels_.depth + output % panel];
  for (int i = 0; i < inputs_; ++i) to[i * panel] = row[i];
}

void PackedWeights::pack_bytes(const float* row, int output) {
  float peak = 1e-30f;
  for (int i = 0; i < inputs_; ++i) peak = std::max(peak, std::abs(row[i]));
  const size_t panel = kernels_.panel;
  int8_t* to = &bytes_[output / panel * panel * panels_.depth + output % panel * 4];
  const float inverse = 127 / peak;
  int sum = 0;
  for (int i = 0; i < inputs_; ++i) {
    const int value = static_cast<int>(row[i] * inverse + std::copysign(0.5f, row[i]));
    to[i / 4 * panel * 4 + i % 4] = static_cast<int8_t>(value);
    sum += value;
  }
  sums_[output] = sum;
  scales_[output] = peak / 127;
  largest_scale_ = std::max(largest_scale_, scales_[output]);
  largest_squared_norm_ = std::max(largest_squared_norm_, kernels_.dot(row, row, inputs_));
}

float PackedWeights::error(const Quantized& row) const {
  const float from_row = row.scale * row.scale * largest_squared_norm_;
  const float from_weights = largest_scale_ * largest_scale_ * row.squared_norm;
  return std::sqrt((from_row + from_weights) / 12);
}

}  // namespace pys2s::cpu
