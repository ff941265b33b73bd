// The CPU's matmul over packed weights, in float32, int16 or int8.
#pragma once

#include "cpu/context.h"
#include "cpu/weights.h"

namespace pys2s::cpu {

// out = input * weights'.
struct PackedMatmul {
  const int* count;
  Matrix out, input;
  const PackedWeights* weights;
};

// Inputs that are gathered from one row, as a repeated token's are, are multiplied once.
void multiply(const PackedMatmul& op, Context& context);

// Multiplies the first `rows` rows. With int8 weights, `errors` may receive each row's
// PackedWeights::error; it is left alone for a row that fell back to a more precise format.
void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors = nullptr);

}  // namespace pys2s::cpu
