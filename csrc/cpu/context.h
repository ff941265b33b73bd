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

// What ops need while they run, besides their own buffers.
struct Context {
  const Kernels& kernels;
  ThreadPool* pool = nullptr;
  RowCounts counts{};
  AlignedVector<int16_t> quantized{};
  struct {
    std::vector<int> row_of_id, distinct_ids, distinct_rows;
  } repeats{};
};

}  // namespace pys2s::cpu
