// What the CPU's ops need while they run, besides their own buffers.
#pragma once

#include "cpu/aligned.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace pys2s::cpu {

// How many rows were to be multiplied in integers, and how many of those had to fall back to a more
// precise format. Screened rows are those of an output layer in int8.
struct RowCounts {
  int64_t int16, int16_fallbacks, screened, screening_fallbacks;
};

struct Context {
  const Kernels& kernels;
  // How many times more than usual the model magnifies rounding errors; see graph/sensitivity.py.
  float error_magnification = 1;
  ThreadPool* pool = nullptr;
  RowCounts counts{};
  AlignedVector<int16_t> quantized{};
  // Scratch space for finding the inputs that a matmul gathers more than once.
  struct {
    std::vector<int> row_of_id, distinct_ids, distinct_rows;
  } repeats{};
};

}  // namespace pys2s::cpu
