#include "cpu/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace pys2s::cpu {
namespace {

// Shorter slices keep more bits, but their sums leave the registers more often.
constexpr int kInt16Slice = 64;
constexpr int kBalancingRows = 128;
constexpr double kSmallestFactor = 1e-3;
// The largest value that AMX's two signed bytes hold, and the variance of its low byte.
constexpr int kLargestBytePair = 127 * 256 + 127;
constexpr float kLowByteVariance = 256.f * 256 / 12;

// Returns the int8 value that a row's largest weight becomes, chosen such that no input can
// overflow a 16-bit sum over a run of the depth.
int byte_levels(const Int8Format& format, int run, const float* row, int size, float peak) {
  if (!run) return 127;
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
  const int room = INT16_MAX / (format.offset + format.levels) - run / 4;
  return std::min(127.f, room * (peak / heaviest));
}

// Describes a row whose largest magnitude became `levels`. Bytes cannot hold NaN, so the scale
// carries it.
Quantized with_levels(const Extent& extent, int levels) {
  return {std::isnan(extent.squared_norm) ? NAN : extent.peak / levels, extent.squared_norm};
}

}  // namespace

void place_in_panels(const void* rows, int64_t row_bytes, int count, int steps, int output,
                     int panel, float* panels) {
  float* to = panels + size_t{1} * (output / panel * panel) * steps + output % panel;
  const char* from = static_cast<const char*>(rows);
  int done = 0;
  // Squares of four by four are transposed in registers.
  using Four = int32_t __attribute__((vector_size(16)));
  for (; count % 4 == 0 && done + 4 <= steps; done += 4) {
    for (int row = 0; row < count; row += 4) {
      Four square[4];
      for (int i = 0; i < 4; ++i)
        std::memcpy(&square[i], from + (row + i) * row_bytes + 4 * done, 16);
      for (int i = 0; i < 4; ++i) {
        const Four column{square[0][i], square[1][i], square[2][i], square[3][i]};
        std::memcpy(to + size_t{1} * (done + i) * panel + row, &column, 16);
      }
    }
  }
  for (int row = 0; row < count; ++row) {
    for (size_t step = done; step < size_t{1} * steps; ++step)
      std::memcpy(to + step * panel + row, from + row * row_bytes + 4 * step, 4);
  }
}

PackedWeights::PackedWeights(const Kernels& kernels, const Matrix& weights, int outputs,
                             const float* bias, Format format, MakeFallback make_fallback,
                             Traits traits)
    : kernels_(kernels),
      format_(format),
      relative_error_(traits.relative_error),
      tiled_(traits.of_transformer && kernels.multiply_tiled && format != Format::float32),
      rotated_(tiled_ || (traits.of_transformer && format == Format::int8)),
      inputs_(weights.columns),
      make_fallback_(std::move(make_fallback)) {
  const int width = padded(outputs, kernels.panel);
  // A step is four bytes, which hold 1, 2 or 4 values in the order of the formats.
  const int per_step = 1 << static_cast<int>(format);
  panels_.slice = kInt16Slice;
  panels_.depth = padded(inputs_, per_step);
  if (format == Format::int8) {
    // Longer runs are faster but leave the weights fewer levels. Screening makes up for that,
    // unless its errors are as large as a Transformer's.
    const bool long_runs = bias && !traits.of_transformer;
    panels_.slice = (long_runs ? 8 : 4) * kernels.bytes.short_steps;
    panels_.depth = padded(inputs_, std::max(kPadding, panels_.slice));
  }
  if (rotated_) panels_.depth = padded(inputs_, kRotation);
  panels_.outputs = bias ? width : outputs;
  panels_.streamed = traits.of_transformer;
  if (rotated_) balance_columns(weights, outputs, bias && format == Format::int8);
  if (bias) {
    bias_.assign(bias, bias + outputs);
    bias_.resize(width, -INFINITY);
    panels_.bias = bias_.data();
  }
  const int steps = panels_.depth / per_step;
  panels_.data = grow_to(data_, size_t{1} * width * steps);
  if (format != Format::float32) panels_.scales = grow_to(scales_, width);
  if (format == Format::int8) panels_.sums = grow_to(sums_, width);

  std::vector<int16_t> integers(padded(inputs_, kRotation));
  std::vector<float> centred(centre_.size());
  for (int output = 0; output < outputs; ++output) {
    const float* row = row_of<float>(weights, output);
    if (centre()) {
      std::transform(row, row + inputs_, centre(), centred.begin(), std::minus<>());
      row = centred.data();
    }
    const void* packed = row;
    if (format != Format::float32) {
      const Quantized quantized =
          format == Format::int8
              ? quantize_to_int8(row, output, reinterpret_cast<int8_t*>(integers.data()))
              : quantize_to_int16(row, weight_factors_, integers.data());
      scales_[output] = quantized.scale;
      largest_scale_ = std::max(largest_scale_, quantized.scale);
      largest_squared_norm_ = std::max(largest_squared_norm_, quantized.squared_norm);
      packed = integers.data();
    }
    place_in_panels(packed, 0, 1, steps, output, tiled_ ? kStrip : kernels.panel, data_.data());
  }
}

void PackedWeights::multiply(const RowBlock& block, int origin, int first, int last) const {
  const int skipped = origin * kernels_.panel;
  Panels rest = panels_;
  rest.data = data_.data() + data_.size() / panel_count() * origin;
  rest.outputs -= skipped;
  if (rest.bias) rest.bias += skipped;
  if (rest.scales) rest.scales += skipped;
  if (rest.sums) rest.sums += skipped;
  (tiled_ ? kernels_.multiply_tiled : kernels_.multiply)(block, rest, first - origin,
                                                         last - origin);
}

// Gives the weights' columns the same size. A large input often has small weights, and would
// otherwise set the scale of its row though it counts for no more than the others.
void PackedWeights::balance_columns(const Matrix& weights, int outputs, bool centres) {
  // Any factors give the same products, so a sample of the rows will do.
  const int spacing = std::max(1, outputs / kBalancingRows);
  std::vector<double> sums(inputs_), squares(inputs_);
  int rows = 0;
  for (int output = 0; output < outputs; output += spacing, ++rows) {
    const float* row = row_of<float>(weights, output);
    for (int i = 0; i < inputs_; ++i) {
      sums[i] += row[i];
      squares[i] += double{row[i]} * row[i];
    }
  }
  for (int i = 0; centres && i < inputs_; ++i) {
    centre_.push_back(sums[i] / rows);
    squares[i] = std::max(0., squares[i] - sums[i] * sums[i] / rows);
  }
  const double mean = std::accumulate(squares.begin(), squares.end(), 1e-300) / inputs_;
  input_factors_.resize(panels_.depth);
  weight_factors_.resize(panels_.depth);
  for (int i = 0; i < inputs_; ++i) {
    const float size = std::max(kSmallestFactor, std::sqrt(squares[i] / mean));
    input_factors_[i] = size;
    weight_factors_[i] = 1 / size;
  }
}

PackedWeights::Source PackedWeights::source_of(const float* row,
                                               const AlignedVector<float>& factors) const {
  if (!rotated_) return {row, inputs_, kernels_.measure(row, inputs_)};
  thread_local AlignedVector<float> scratch;
  float* rotated = grow_to(scratch, panels_.depth);
  return {rotated, panels_.depth, kernels_.rotate(row, factors.data(), inputs_, rotated)};
}

Quantized PackedWeights::quantize_to_int8(const float* row, int output, int8_t* out) {
  const auto [values, size, extent] = source_of(row, weight_factors_);
  const int levels = byte_levels(kernels_.bytes, panels_.slice, values, size, extent.peak);
  const int sum = kernels_.round_to_bytes(values, size, levels / extent.peak, 0, out);
  // A NaN makes the sum any integer, which could overflow in the matmul.
  sums_[output] = std::clamp(sum, -128 * size, 128 * size);
  return with_levels(extent, levels);
}

Quantized PackedWeights::quantize_to_int16(const float* row, const AlignedVector<float>& factors,
                                           void* out) const {
  if (!tiled_)
    return kernels_.quantize_int16(row, inputs_, kInt16Slice, static_cast<int16_t*>(out));
  const auto [values, size, extent] = source_of(row, factors);
  kernels_.round_to_byte_pairs(values, size, kLargestBytePair / extent.peak,
                               static_cast<int8_t*>(out));
  return with_levels(extent, kLargestBytePair);
}

Quantized PackedWeights::quantize(const float* row, void* out) const {
  if (format_ == Format::int16) return quantize_to_int16(row, input_factors_, out);
  const auto [values, size, extent] = source_of(row, input_factors_);
  int8_t* bytes = static_cast<int8_t*>(out);
  const Int8Format& format = kernels_.bytes;
  kernels_.round_to_bytes(values, size, format.levels / extent.peak, tiled_ ? 0 : format.offset,
                          bytes);
  return with_levels(extent, format.levels);
}

float PackedWeights::error(const Quantized& row) const {
  const float from_row = row.scale * row.scale * largest_squared_norm_;
  const float from_weights = largest_scale_ * largest_scale_ * row.squared_norm;
  float variance = (from_row + from_weights) / 12;
  if (tiled_ && format_ == Format::int16) {
    const float low_product =
        kLowByteVariance * row.scale * largest_scale_;  // which AMX leaves out
    variance += panels_.depth * low_product * low_product;
  }
  return std::sqrt(variance);
}

}  // namespace pys2s::cpu
