// How element-wise kernels share out their work. A thread takes N columns of one row: 16 bytes or
// more if alignment allows, or else one column. Their `bound` is the number of rows that the grid
// was sized for.
#pragma once

#include "cuda/vectors.cuh"

namespace pys2s::cuda {

constexpr int kElementThreads = 128;

struct Place {
  int row, column;
};

// This thread's row and first column. `row` is past the end for the spare threads of the last
// block.
template <int N>
__device__ __forceinline__ Place place_of_thread(int columns) {
  const uint64_t item = uint64_t{blockIdx.x} * kElementThreads + threadIdx.x;
  const unsigned per_row = columns / N;
  return {static_cast<int>(item / per_row), static_cast<int>(item % per_row) * N};
}

inline dim3 grid_for(int rows, int columns, int width) {
  return dim3(blocks_for(int64_t{rows} * (columns / width), kElementThreads));
}

}  // namespace pys2s::cuda
