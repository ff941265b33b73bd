// Begins a batch: a warp fetches each sentence straight from the host's pinned memory.
#include "common/beam.h"
#include "cuda/launch.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kWarps = 4;

__global__ void __launch_bounds__(kWarps* kWarp) start_kernel(const Start op, int bound) {
  await_previous_kernel();
  const int s = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (s < bound) start_sentence(op.search, s, threadIdx.x % kWarp, kWarp);
}

}  // namespace

void enqueue(const Start& op, const Launch& at) {
  launch(start_kernel, dim3(blocks_for(at.sentences, kWarps)), kWarps * kWarp, 0, at.stream, op,
         at.sentences);
}

}  // namespace pys2s::cuda
