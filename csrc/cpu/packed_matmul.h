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

// With int8 weights, `errors` may receive each row's PackedWeights::error.
void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors = nullptr);

}  // namespace pys2s::cpu
