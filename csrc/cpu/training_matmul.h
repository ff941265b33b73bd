// The CPU's matmul for training, where the weights change with every batch.
#pragma once

#include "cpu/aligned.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace pys2s::cpu {

// A matmul that holds its right operand, [outputs, depth], as float32 or int16. The operand is
// packed anew for every batch, in slices of the depth that stay in cache. Results do not depend on
// the thread pool, which may be null.
class TrainingMatmul {
 public:
  TrainingMatmul(const Kernels& kernels, bool int16) : kernels_(kernels), int16_(int16) {}

  int outputs() const { return outputs_; }
  int depth() const { return depth_; }

  // Packs the right operand. The matrix's rows are the outputs, or with `by_columns` its columns
  // are. `bias` may be null.
  void pack(const Matrix& matrix, int rows, bool by_columns, const float* bias, ThreadPool* pool);

  // out = input * operand' + bias. With `adds`, that is added to `out`.
  void multiply(const Matrix& out, const Matrix& input, int rows, bool adds,
                ThreadPool* pool) const;

  // The same for the transpose of `input`, whose column sums are added to `sums` if there are any.
  void multiply_columns(const Matrix& out, const Matrix& input, float* sums, bool adds,
                        ThreadPool* pool) const;

 private:
  static constexpr int kSlice = 256;

  int slice_depth(int start) const { return std::min(kSlice, depth_ - start); }
  // How many four-byte units hold that many values.
  int steps(int depth) const { return int16_ ? (depth + 1) / 2 : depth; }
  int width() const { return padded(outputs_, kernels_.panel); }
  // The packed slice that begins at depth `start`.
  Panels slice(int start) const;
  // Packs that slice for one group of outputs.
  void pack_group(const Matrix& matrix, bool by_columns, int start, int first_output);

  const Kernels& kernels_;
  const bool int16_;
  int outputs_ = 0, depth_ = 0;
  AlignedVector<float> packed_, scales_, bias_;
};

}  // namespace pys2s::cpu
