#pragma once

#include "cpu/aligned.h"
#include "cpu/kernels.h"

namespace pys2s::cpu {

// A weight matrix [outputs, inputs], laid out for one instruction set's matrix product.
class PackedWeights {
 public:
  // With a bias, the outputs are padded to whole panels with minus infinity, as logits need.
  PackedWeights(const Kernels& kernels, const Matrix& weights, int outputs, const float* bias,
                bool int8);
  PackedWeights(const PackedWeights&) = delete;

  const Kernels& kernels() const { return kernels_; }
  const Panels& panels() const { return panels_; }
  int inputs() const { return inputs_; }
  int panel_count() const { return padded(panels_.outputs, kernels_.panel) / kernels_.panel; }
  bool is_int8() const { return panels_.scales; }

  // Standard deviation of the worst output's error, if int8 rounding is uniform and independent.
  float error(const Quantized& row) const;

 private:
  void pack_floats(const float* row, int output);
  void pack_bytes(const float* row, int output);

  const Kernels& kernels_;
  const int inputs_;
  Panels panels_{};
  AlignedVector<float> floats_, scales_, bias_;
  AlignedVector<int8_t> bytes_;
  AlignedVector<int> sums_;
  float largest_scale_ = 0, largest_squared_norm_ = 0;
};

}  // namespace pys2s::cpu
