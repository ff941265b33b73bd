// Layer normalisation and ensemble blending. Both reduce over a whole row, so a thread block takes
// each row, or each of its groups.
#include <algorithm>

#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 256;
constexpr size_t kScratchBytes = kThreads / kWarp * sizeof(float);

// Normalises group blockIdx.y of a row. Each thread keeps its first N columns in registers, which
// is all of them at the usual widths, and reads any others again in each pass.
template <class In, class Out, int N>
__global__ void __launch_bounds__(kThreads, 2) normalize_kernel(const LayerNorm op) {
  await_previous_kernel();
  const int row = blockIdx.x, size = op.values.columns / op.groups;
  const int first = blockIdx.y * size + threadIdx.x * N, end = (blockIdx.y + 1) * size;
  const int stride = blockDim.x * N;
  if (row >= *op.count) return;
  const auto input = row_sum<In>(op.input, row);
  const Floats<N> kept = first < end ? input.template at<N>(first) : Floats<N>{};
  const auto read = [&](int column) {
    return column == first ? kept : input.template at<N>(column);
  };
  const auto mean_of = [&](auto function) {
    float sum = 0;
    for (int column = first; column < end; column += stride) {
      const Floats<N> x = read(column);
#pragma unroll
      for (int i = 0; i < N; ++i) sum += function(x[i]);
    }
    return block_sum(sum, shared_memory<float>()) / size;
  };
  const float mean = op.centres ? mean_of([](float x) { return x; }) : 0;
  const float variance = mean_of([&](float x) { return (x - mean) * (x - mean); });
  const float scale = 1 / sqrtf(variance + op.epsilon);

  for (int column = first; column < end; column += stride) {
    Floats<N> x = read(column);
    const Floats<N> gain = load<N>(op.gain + column);
    const Floats<N> bias = op.bias ? load<N>(op.bias + column) : Floats<N>{};
    if (op.sum.data) store(row_of<float>(op.sum, row) + column, x);
#pragma unroll
    for (int i = 0; i < N; ++i) x.values[i] = (x[i] - mean) * scale * gain[i] + bias[i];
    store(row_of<Out>(op.values, row) + column, x);
    if (op.unrounded.data) store(row_of<float>(op.unrounded, row) + column, x);
  }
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

void enqueue(const LayerNorm& given, const Launch& at) {
  LayerNorm op = given;
  if (op.input.size == 0) op.input = {{op.values}, 1};
  const int size = op.values.columns / op.groups;
  const Matrix gain{const_cast<float*>(op.gain)}, bias{const_cast<float*>(op.bias)};
  const Alignment alignment({op.values, op.sum, op.unrounded, gain, bias}, {op.input}, size);
  with_layout(op.values.type, alignment, [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr int N = decltype(layout)::N;
    const auto kernel = op.input.terms[0].type == Type::float32 ? normalize_kernel<float, T, N>
                                                                : normalize_kernel<T, T, N>;
    const int threads = std::min(kThreads, kWarp * blocks_for(size, kWarp * N));
    launch(kernel, dim3(at.rows, op.groups), threads, kScratchBytes, at.stream, op);
  });
}

void enqueue(const Blend& op, const Launch& at) {
  launch(blend_kernel, dim3(at.rows), kThreads, kScratchBytes, at.stream, op);
}

}  // namespace pys2s::cuda
