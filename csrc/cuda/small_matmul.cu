// The SmallMatmul op: a matmul for a few rows. A warp streams the weights of two outputs, once for
// all rows.
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kOutputs = 2;   // for each warp
constexpr int kInFlight = 4;  // loads for each output, issued before the first is used
// Larger weights are read with streaming loads, or they would push the other kernels' code and data
// out of the L2 cache at every step.
constexpr int64_t kMostCachedBytes = 16 << 20;

// The weights that one thread holds in registers.
template <class T, int N>
struct WeightTile {
  Pack<T, N> packs[kInFlight][kOutputs];
  bool streaming;

  __device__ __forceinline__ void fetch(const T* const (&rows)[kOutputs], int first, int depth) {
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
        if (first + j * kWarp * N < depth)
          packs[j][o] = load<N>(rows[o] + first + j * kWarp * N, streaming);
      }
    }
  }
};

// Multiplies up to kRows rows by the weights of group blockIdx.y.
template <class T, int N, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp)
    small_matmul_kernel(const SmallMatmul op, int bound) {
  const int lane = threadIdx.x % kWarp, depth = op.weights.columns,
            outputs = op.out.columns / op.groups;
  const int first_output = (blockIdx.x * kWarps + threadIdx.x / kWarp) * kOutputs;
  const T* weights[kOutputs];
#pragma unroll
  for (int o = 0; o < kOutputs; ++o)
    weights[o] = row_of<T>(op.weights, blockIdx.y * outputs + min(first_output + o, outputs - 1));
  // No kernel writes weights, so the first of them are fetched during the wait.
  WeightTile<T, N> tile;
  tile.streaming = int64_t{op.out.columns} * depth * int{sizeof(T)} > kMostCachedBytes;
  tile.fetch(weights, lane * N, depth);
  await_previous_kernel();
  const int rows = min(bound, *op.count);
  if (rows == 0) return;

  float sums[kRows][kOutputs] = {};
  const T* input = static_cast<const T*>(op.input.data) + blockIdx.y * depth;
  for (int first = lane * N; first < depth;
       tile.fetch(weights, first += kInFlight * kWarp * N, depth)) {
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (first + j * kWarp * N >= depth) break;
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const Floats<N> x =
            widen(load<N>(input + min(r, bound - 1) * op.input.stride + first + j * kWarp * N));
#pragma unroll
        for (int i = 0; i < N * kOutputs; ++i)
          sums[r][i / N] += x[i % N] * tile.packs[j][i / N][i % N];
      }
    }
  }

  // Lane i keeps and writes the warp's i-th sum.
  float result = 0;
#pragma unroll
  for (int i = 0; i < kRows * kOutputs; ++i) {
    const float sum = lane_sum(sums[i / kOutputs][i % kOutputs]);
    if (lane == i) result = sum;
  }
  const int row = lane / kOutputs, output = first_output + lane % kOutputs;
  if (row >= rows || output >= outputs) return;
  const int column = blockIdx.y * outputs + output;
  if (op.out.type == Type::float32) {
    row_of<float>(op.out, row)[column] = result;
  } else {
    row_of<T>(op.out, row)[column] = static_cast<T>(result);
  }
}

}  // namespace

void enqueue(const SmallMatmul& op, const Launch& at) {
  if (at.rows > SmallMatmul::kMostRows)
    throw std::invalid_argument("too many rows for this product");
  with_layout(op.input.type, Alignment({op.input, op.weights}, {}, 0), [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr int N = decltype(layout)::N;
    auto kernel = small_matmul_kernel<T, N, SmallMatmul::kMostRows>;
    if (at.rows == 1) {
      kernel = small_matmul_kernel<T, N, 1>;
    } else if (at.rows <= 5) {
      kernel = small_matmul_kernel<T, N, 5>;
    }
    const dim3 grid(blocks_for(op.out.columns / op.groups, kWarps * kOutputs), op.groups);
    launch(kernel, grid, kWarps * kWarp, 0, at.stream, op, at.rows);
  });
}

}  // namespace pys2s::cuda
