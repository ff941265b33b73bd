// Raw views of the buffers that kernels read and write.
#pragma once

#include <stdint.h>

#include "common/portable.h"

namespace pys2s {

enum class Type { float32, float16, bfloat16, int32 };

// A strided view of rows. A stride of 0 repeats one row, as for a bias. With an index, row i is
// stored at index[i].
struct Matrix {
  void* data;
  int64_t stride;
  const int* index;
  int columns;
  Type type;
};

template <class T>
PYS2S_INLINE T* row_of(const Matrix& matrix, int row) {
  return static_cast<T*>(matrix.data) + matrix.stride * (matrix.index ? matrix.index[row] : row);
}

constexpr int kMaxTerms = 4;

// Matrices that a kernel adds up as it reads them. No terms means zero.
struct Sum {
  Matrix terms[kMaxTerms];
  int size;
};

}  // namespace pys2s
