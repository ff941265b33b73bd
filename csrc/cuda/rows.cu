// Layer normalisation and ensemble blending. Both reduce over a whole row, so a thread block takes
// each row, or each of its groups.
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 256;
constexpr size_t kScratchBytes = kThreads / kWarp * sizeof(float);

template <class T>
__global__ void __launch_bounds__(kThreads, 2) normalize_kernel(const LayerNorm op) {
  await_previous_kernel();
  if (static_cast<int>(blockIdx.x) >= *op.count) return;
  const int size = op.values.columns / op.groups, first = blockIdx.y * size;
  T* values = row_of<T>(op.values, blockIdx.x) + first;
  float sum = 0, squares = 0;
  for (int i = threadIdx.x; i < size; i += kThreads) sum += static_cast<float>(values[i]);
  const float mean = block_sum(sum, shared_memory<float>()) / size;
  for (int i = threadIdx.x; i < size; i += kThreads) {
    const float centred = static_cast<float>(values[i]) - mean;
    squares += centred * centred;
  }
  const float scale =
      1 / sqrtf(block_sum(squares, shared_memory<float>()) / size + LayerNorm::kEpsilon);
  for (int i = threadIdx.x; i < size; i += kThreads)
    values[i] = static_cast<T>((static_cast<float>(values[i]) - mean) * scale * op.gain[first + i]);
}

__global__ void __launch_bounds__(kThreads, 2) blend_kernel(const Blend op) {
  await_previous_kernel();
  const int row = blockIdx.x, size = op.logits.columns;
  if (row >= *op.count) return;
  const float* logits = row_of<float>(op.logits, row);
  const float* base = op.base.data ? row_of<float>(op.base, row) : nullptr;
  const auto biased = [&](int i) { return logits[i] + (op.bias ? op.bias[i] : 0); };
  // Both stay finite for a row of nothing but minus infinity.
  float peak = -3e38f, sum = 1e-30f;
  for (int i = threadIdx.x; i < size; i += kThreads) peak = fmaxf(peak, biased(i));
  peak = block_max(peak, shared_memory<float>());
  for (int i = threadIdx.x; i < size; i += kThreads) sum += __expf(biased(i) - peak);
  const float log_sum = logf(block_sum(sum, shared_memory<float>()));
  float* out = row_of<float>(op.out, row);
  for (int i = threadIdx.x; i < size; i += kThreads)
    out[i] = blend_scores<Math>(op, base ? base[i] : 0.f, (biased(i) - peak) - log_sum);
}

}  // namespace

void enqueue(const LayerNorm& op, const Launch& at) {
  with_layout(op.values.type, Alignment({}, {}, 0), [&](auto layout) {
    launch(normalize_kernel<typename decltype(layout)::T>, dim3(at.rows, op.groups), kThreads,
           kScratchBytes, at.stream, op);
  });
}

void enqueue(const Blend& op, const Launch& at) {
  launch(blend_kernel, dim3(at.rows), kThreads, kScratchBytes, at.stream, op);
}

}  // namespace pys2s::cuda
