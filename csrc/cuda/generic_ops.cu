// The ops of traced steps: fused formulas with their reductions, indexing, and kept attention.
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 128;
using Reduction = Expression::Reduction;

// A traced step may count on exp(-inf) being 0, and on small results keeping their digits.
struct FullRangeMath {
  static __device__ __forceinline__ float exp(float x) { return expf(x); }
  static __device__ __forceinline__ float log(float x) { return logf(x); }
  static __device__ __forceinline__ float sqrt(float x) { return sqrtf(x); }
  static __device__ __forceinline__ float tanh(float x) { return Math::tanh(x); }
  static __device__ __forceinline__ float sigmoid(float x) { return 1 / (1 + expf(-x)); }
  static __device__ __forceinline__ float gelu(float x) {
    return 0.5f * x * (1 + erff(x * 0.70710678f));
  }
  static __device__ __forceinline__ float floor(float x) { return floorf(x); }
  static __device__ __forceinline__ float sin(float x) { return sinf(x); }
};

__device__ __forceinline__ float* address_of(const Expression::Operand& x, int row,
                                             const int (&point)[Expression::kLoops]) {
  int column = x.offset;
#pragma unroll
  for (int loop = 0; loop < Expression::kLoops; ++loop) column += point[loop] * x.strides[loop];
  return row_of<float>(x.matrix, row) + column;
}

// The formula's value at one point. Its registers are in shared memory, which can be indexed.
__device__ __forceinline__ float evaluate(const Expression& op, int row,
                                          const int (&point)[Expression::kLoops]) {
  float* registers = shared_memory<float>() + threadIdx.x;
  float value = 0;
  // Unrolled, so that all the loads are in flight together.
  float loaded[Expression::kMostOperands];
#pragma unroll
  for (int i = 0; i < Expression::kMostOperands; ++i)
    loaded[i] = i < op.operand_count ? *address_of(op.operands[i], row, point) : 0;
#pragma unroll
  for (int i = 0; i < Expression::kMostOperands; ++i) {
    if (i < op.operand_count) registers[i * kThreads] = value = loaded[i];
  }
  for (int i = 0; i < op.instruction_count; ++i) {
    const Expression::Instruction instruction = op.instructions[i];
    const auto input = [&](int k) { return registers[instruction.registers[k] * kThreads]; };
    value = instruction.function == Function::constant
                ? instruction.constant
                : apply<FullRangeMath>(instruction.function, input(0), input(1), input(2));
    registers[(op.operand_count + i) * kThreads] = value;
  }
  return value;
}

// `lanes` neighbouring threads share each element of the output, and split its reduced loop.
__global__ void __launch_bounds__(kThreads, 4)
    expression_kernel(const Expression op, int outputs, int lanes, int bound) {
  await_previous_kernel();
  const int64_t item = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / lanes;
  const int row = item / outputs, lane = threadIdx.x % lanes;
  // Threads past the end stay, so that whole warps reach the shuffles.
  const bool is_used = row < bound && row < *op.count;
  const int reduced = op.reduction == Reduction::none ? -1 : op.reduced_loop;
  int point[Expression::kLoops], rest = item % outputs, length = 1;
#pragma unroll
  for (int loop = Expression::kLoops - 1; loop >= 0; --loop) {
    const int size = loop == reduced ? 1 : op.sizes[loop];
    if (loop == reduced) length = op.sizes[loop];
    point[loop] = rest % size;
    rest /= size;
  }
  const Function combine = op.reduction == Reduction::max ? Function::maximum : Function::add;
  float total = op.reduction == Reduction::max ? -INFINITY : 0;
  for (int k = lane; is_used && k < length; k += lanes) {
    if (reduced == 2) point[2] = k;
    if (reduced == 3) point[3] = k;
    const float value = evaluate(op, row, point);
    total = reduced < 0 ? value : apply<FullRangeMath>(combine, total, value, value);
  }
  for (int bit = 1; bit < min(lanes, kWarp); bit *= 2)
    total = apply<FullRangeMath>(combine, total, __shfl_xor_sync(kAllLanes, total, bit), 0.f);
  if (lanes == kThreads) {
    float* partial = shared_memory<float>();  // each thread's first register
    partial[threadIdx.x] = total;
    __syncthreads();
    for (int warp = 1; warp < kThreads / kWarp; ++warp)
      total = apply<FullRangeMath>(combine, total, partial[warp * kWarp], 0.f);
  }
  if (is_used && lane == 0) *address_of(op.out, row, point) = total;
}

__global__ void __launch_bounds__(kThreads) indexing_kernel(const Indexing op) {
  await_previous_kernel();
  if (static_cast<int>(blockIdx.x) < *op.count) index_row<Block>(op, blockIdx.x);
}

__global__ void __launch_bounds__(kWarp) keep_attention_kernel(const KeepAttention op) {
  await_previous_kernel();
  if (static_cast<int>(blockIdx.x) < op.search.current.counts->rows)
    keep_attention_row<Block>(op, blockIdx.x);
}

}  // namespace

void enqueue(const Expression& op, const Launch& at) {
  const bool reduces = op.reduction != Reduction::none;
  const int length = reduces ? op.sizes[op.reduced_loop] : 1;
  const int outputs = int64_t{op.sizes[0]} * op.sizes[1] * op.sizes[2] * op.sizes[3] / length;
  // The last loop is the contiguous one, so a warp that reduces it reads whole cache lines.
  int lanes = 1;
  while (reduces && op.reduced_loop == 3 && lanes < kWarp && lanes < length) lanes *= 2;
  if (lanes == kWarp && length >= 8 * kThreads) lanes = kThreads;
  const size_t shared_bytes = (op.operand_count + op.instruction_count) * kThreads * sizeof(float);
  launch(expression_kernel, dim3(blocks_for(int64_t{at.rows} * outputs * lanes, kThreads)),
         kThreads, shared_bytes, at.stream, op, outputs, lanes, at.rows);
}

void enqueue(const Indexing& op, const Launch& at) {
  launch(indexing_kernel, dim3(at.rows), kThreads, 0, at.stream, op);
}

void enqueue(const KeepAttention& op, const Launch& at) {
  launch(keep_attention_kernel, dim3(at.rows), kWarp, 0, at.stream, op);
}

}  // namespace pys2s::cuda
