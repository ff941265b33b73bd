// The kernels of the Start, Edit and Arrange ops, whose logic is in common/.
#include "common/arrange.h"
#include "common/edits.h"
#include "cuda/launch.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kEditThreads = 64;
constexpr int kArrangeThreads = 512;

// Starts each sentence with one warp, which reads it straight from the host's pinned memory.
__global__ void __launch_bounds__(kWarps* kWarp, 4) start_kernel(const Start op, int bound) {
  await_previous_kernel();
  const int s = blockIdx.x * kWarps + threadIdx.x / kWarp;
  if (s < bound) start_sentence(op.search, s, threadIdx.x % kWarp, kWarp);
}

__global__ void __launch_bounds__(kEditThreads, 4) edit_kernel(const Edit op) {
  await_previous_kernel();
  const int row = blockIdx.x;
  if (row < op.search.current.counts->rows) edit_row<Block>(op, row);
}

__global__ void __launch_bounds__(kArrangeThreads, 1) arrange_kernel(const Arrange op) {
  await_previous_kernel();
  arrange_rows<Block>(op);
}

}  // namespace

void enqueue(const Start& op, const Launch& at) {
  launch(start_kernel, dim3(blocks_for(at.sentences, kWarps)), kWarps * kWarp, 0, at.stream, op,
         at.sentences);
}

void enqueue(const Edit& op, const Launch& at) {
  launch(edit_kernel, dim3(at.rows), kEditThreads, 0, at.stream, op);
}

void enqueue(const Arrange& op, const Launch& at) {
  launch(arrange_kernel, dim3(1), kArrangeThreads, 0, at.stream, op);
}

}  // namespace pys2s::cuda
