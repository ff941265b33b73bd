// Weight matrices in the layout and the number format that the CPU's matmul reads.
#pragma once

#include <atomic>
#include <functional>

#include "cpu/aligned.h"
#include "cpu/kernels.h"

namespace pys2s::cpu {

enum class Format { float32, int16, int8 };

// Copies the weights of `count` outputs of one panel, from `output` on, into their columns, four
// bytes at a time. Their rows are `row_bytes` apart. Several at once fill whole cache lines.
void place_in_panels(const void* rows, int64_t row_bytes, int count, int steps, int output,
                     int panel, float* panels);

// A weight matrix [outputs, inputs], laid out for one instruction set's matrix product.
class PackedWeights {
 public:
  // Makes the same weights in a more precise format, and keeps them alive. Few models ever need
  // them.
  using MakeFallback = std::function<const PackedWeights*()>;

  struct Traits {
    // Whether only the error of the products relative to their size counts, as before a norm.
    bool relative_error;
    // A Transformer's inputs have outliers, so rows are balanced and rotated before they become
    // bytes. Its weights do not stay in cache, so they are always prefetched. They run on AMX.
    bool of_transformer;
  };

  // With a bias, the outputs are padded to whole panels with minus infinity, as logits need.
  PackedWeights(const Kernels& kernels, const Matrix& weights, int outputs, const float* bias,
                Format format, MakeFallback make_fallback, Traits traits);
  PackedWeights(const PackedWeights&) = delete;

  const Kernels& kernels() const { return kernels_; }
  const Panels& panels() const { return panels_; }
  Format format() const { return format_; }
  bool relative_error() const { return relative_error_; }
  // A Transformer's int8 logits are those of its weights less this mean row, which the softmax
  // ignores. It is null for all other weights.
  const float* centre() const { return centre_.empty() ? nullptr : centre_.data(); }
  // Fewer rows than a multiple of this take just as long.
  int row_unit() const { return tiled_ ? 16 : 1; }
  int inputs() const { return inputs_; }
  int panel_count() const { return padded(panels_.outputs, kernels_.panel) / kernels_.panel; }
  int64_t bytes() const { return data_.size() * sizeof(float); }

  // Multiplies the block's rows by the panels from `first` up to `last`. The block's outputs begin
  // with those of the panel `origin`.
  void multiply(const RowBlock& block, int origin, int first, int last) const;

  // The fallback is for the rows that this format would round too far. It is made on first use.
  bool has_fallback() const { return static_cast<bool>(make_fallback_); }
  const PackedWeights& fallback() const {
    if (!fallback_) fallback_ = make_fallback_();
    return *fallback_;
  }

  // Turns a row of inputs into integers of this format. `out` has room for the row in int16,
  // padded to a multiple of kRotation.
  Quantized quantize(const float* row, void* out) const;

  // Estimates the standard deviation of the worst output's error for a row, taking the rounding
  // errors to be uniform and independent.
  float error(const Quantized& row) const;

 private:
  // A row as it is rounded to bytes: rotated, in this thread's scratch space, if the weights are.
  struct Source {
    const float* values;
    int size;
    Extent extent;
  };
  Source source_of(const float* row, const AlignedVector<float>& factors) const;
  void balance_columns(const Matrix& weights, int outputs, bool centres);
  Quantized quantize_to_int8(const float* row, int output, int8_t* out);
  Quantized quantize_to_int16(const float* row, const AlignedVector<float>& factors,
                              void* out) const;

  const Kernels& kernels_;
  const Format format_;
  const bool relative_error_;
  const bool tiled_;  // for AMX
  const bool rotated_;
  const int inputs_;
  Panels panels_{};
  AlignedVector<float> data_, scales_, bias_;
  // Before a rotation, each column of the inputs is multiplied by what that of the weights is
  // divided by.
  AlignedVector<float> input_factors_, weight_factors_;
  AlignedVector<float> centre_;
  AlignedVector<int> sums_;
  const MakeFallback make_fallback_;
  mutable std::atomic<const PackedWeights*> fallback_{nullptr};
  float largest_scale_ = 0, largest_squared_norm_ = 0;
};

}  // namespace pys2s::cpu
