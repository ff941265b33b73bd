#pragma once

#include "cpu/aligned.h"
#include "cpu/kernels.h"
#include "cpu/thread_pool.h"

namespace pys2s::cpu {

// What ops need while they run, besides their own buffers.
struct Context {
  const Kernels& kernels;
  ThreadPool* pool = nullptr;
  AlignedVector<int16_t> rounded{};
  struct {
    std::vector<int> row_of_id, distinct_ids, distinct_rows;
  } repeats{};
};

}  // namespace pys2s::cpu
