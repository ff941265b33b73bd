// The CPU's matmul over packed weights, in float32, int16 or int8.
#pragma once

#include "cpu/context.h"
#include "cpu/screening.h"
#include "cpu/weights.h"

namespace pys2s::cpu {

// out = input * weights'.
struct PackedMatmul {
  const int* count;
  Matrix out, input;
  const PackedWeights* weights;
  int repeats = 1;  // the matrices have this many rows for each that is counted
};

// Inputs that are gathered from one row, as a repeated token's are, are multiplied once.
void multiply(const PackedMatmul& op, Context& context);

// Multiplies the first `rows` rows. With int8 weights, `errors` may receive each row's
// PackedWeights::error; it is left alone for a row that fell back to a more precise format.
void multiply(const Matrix& out, const Matrix& input, const PackedWeights& weights, int rows,
              Context& context, float* errors = nullptr);

// Returns how many of the rows that are left go into the next block. The blocks are of nearly equal
// size, since a small last one would be slow.
int block_rows(int left, const PackedWeights& weights);

// Inputs that are put in the weights' format once, to be multiplied by one part of the weights
// after another.
class PreparedRows {
 public:
  void load(const Matrix& input, int rows, const PackedWeights& weights);

  float error(int row) const;

  // Fills `out` with the products of up to RowBlock::kCapacity rows, from the outputs of
  // `first_panel` on. Its width must be a whole number of panels.
  void multiply(const Matrix& out, int first_row, int rows, int first_panel,
                ThreadPool* pool) const;

 private:
  const PackedWeights* weights_ = nullptr;
  Matrix input_{};
  AlignedVector<int16_t> integers_;
  std::vector<Quantized> rows_;
};

}  // namespace pys2s::cpu
