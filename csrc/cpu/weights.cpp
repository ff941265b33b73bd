#include "cpu/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace pys2s::cpu {
namespace {

// Shorter slices keep more bits, but their sums leave the registers more often.
constexpr int kInt16Slice = 64;

// Returns the int8 value that a row's largest weight becomes, chosen such that no input can
// overflow a 16-bit sum.
int byte_levels(const Int8Format& format, const float* row, int size, float peak) {
  if (!format.short_steps) return 127;
  const int run = 4 * format.short_steps;
  float heaviest = peak;
  for (int start = 0; start < size; start += run) {
    float sums[2][2] = {};  // by half of the lane, and by sign
    for (int i = start; i < std::min(size, start + run); ++i) {
      sums[i / 2 % 2][0] += std::max(row[i], 0.f);
      sums[i / 2 % 2][1] += std::max(-row[i], 0.f);
    }
    heaviest = std::max({heaviest, sums[0][0], sums[0][1], sums[1][0], sums[1][1]});
  }
  // Each of a sum's weights may be rounded up by a half.
  const int room = INT16_MAX / (format.offset + format.levels) - format.short_steps;
  return std::min(127.f, room * (peak / heaviest));
}

}  // namespace

void place_in_panels(const void* row, int steps, int output, int panel, float* panels) {
  float* to = panels + size_t{1} * (output / panel * panel) * steps + output % panel;
  for (size_t step = 0; step < size_t{1} * steps; ++step)
    std::memcpy(to + step * panel, static_cast<const char*>(row) + 4 * step, 4);
}

PackedWeights::PackedWeights(const Kernels& kernels, const Matrix& weights, int outputs,
                             const float* bias, Format format, MakeFallback make_fallback,
                             bool normalized)
    : kernels_(kernels),
      format_(format),
      normalized_(normalized),
      inputs_(weights.columns),
      make_fallback_(std::move(make_fallback)) {
  const int width = padded(outputs, kernels.panel), per_step = 1 << static_cast<int>(format);
  panels_.depth = padded(inputs_, format == Format::int8 ? kPadding : per_step);
  panels_.outputs = bias ? width : outputs;
  panels_.slice = kInt16Slice;
  if (bias) {
    bias_.assign(bias, bias + outputs);
    bias_.resize(width, -INFINITY);
    panels_.bias = bias_.data();
  }
  const int steps = panels_.depth / per_step;
  panels_.data = grow_to(data_, size_t{1} * width * steps);
  if (format != Format::float32) panels_.scales = grow_to(scales_, width);
  if (format == Format::int8) panels_.sums = grow_to(sums_, width);

  std::vector<int16_t> integers(padded(inputs_, kPadding));
  for (int output = 0; output < outputs; ++output) {
    const float* row = row_of<float>(weights, output);
    const void* packed = row;
    if (format != Format::float32) {
      const Quantized quantized =
          format == Format::int8
              ? quantize_to_int8(row, output, reinterpret_cast<int8_t*>(integers.data()))
              : quantize(row, integers.data());
      scales_[output] = quantized.scale;
      largest_scale_ = std::max(largest_scale_, quantized.scale);
      largest_squared_norm_ = std::max(largest_squared_norm_, quantized.squared_norm);
      packed = integers.data();
    }
    place_in_panels(packed, steps, output, kernels.panel, data_.data());
  }
}

Quantized PackedWeights::quantize_to_int8(const float* row, int output, int8_t* out) {
  float peak = 1e-30f;
  for (int i = 0; i < inputs_; ++i) peak = std::max(peak, std::abs(row[i]));
  const int levels = byte_levels(kernels_.bytes, row, inputs_, peak);
  const float inverse = levels / peak;
  int sum = 0;
  for (int i = 0, size = inputs_; i < size; ++i)
    sum += out[i] = static_cast<int>(row[i] * inverse + std::copysign(0.5f, row[i]));
  sums_[output] = sum;
  return {peak / levels, kernels_.dot(row, row, inputs_)};
}

Quantized PackedWeights::quantize(const float* row, void* out) const {
  return format_ == Format::int8
             ? kernels_.quantize(row, inputs_, static_cast<int8_t*>(out))
             : kernels_.quantize_int16(row, inputs_, kInt16Slice, static_cast<int16_t*>(out));
}

float PackedWeights::error(const Quantized& row) const {
  const float from_row = row.scale * row.scale * largest_squared_norm_;
  const float from_weights = largest_scale_ * largest_scale_ * row.squared_norm;
  return std::sqrt((from_row + from_weights) / 12);
}

}  // namespace pys2s::cpu
