// A matrix product for a few rows. A warp streams the weights of two outputs, once for all rows.
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kOutputs = 2;
constexpr int kInFlight = 4;
// Larger weights would push the other kernels' code and data out of the L2 cache at every step.
constexpr int64_t kMostCachedBytes = 16 << 20;

template <class T, int N>
struct WeightTile {
  Pack<T, N> packs[kInFlight][kOutputs];
  bool once;

  __device__ __forceinline__ void fetch(const T* const (&rows)[kOutputs], int first, int depth) {
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
#pragma unroll
      for (int o = 0; o < kOutputs; ++o) {
        if (first + j * kWarp * N < depth)
          packs[j][o] = load<N>(rows[o] + first + j * kWarp * N, once);
      }
    }
  }
};

template <class T, int N, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp) product_kernel(const SmallMatmul op, int bound) {
  const int lane = threadIdx.x % kWarp, depth = op.weights.columns,
            outputs = op.out.columns / op.groups;
  const int first_output = (blockIdx.x * kWarps + threadIdx.x / kWarp) * kOutputs;
  const T* weights[kOutputs];
#pragma unroll
  for (int o = 0; o < kOutputs; ++o)
    weights[o] = row_of<T>(op.weights, blockIdx.y * outputs + min(first_output + o, outputs - 1));
  // No kernel writes weights, so the first of them are fetched during the wait.
  WeightTile<T, N> tile;
  tile.once = int64_t{op.out.columns} * depth * int{sizeof(T)} > kMostCachedBytes;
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

  float mine = 0;
#pragma unroll
  for (int i = 0; i < kRows * kOutputs; ++i) {
    const float sum = lane_sum(sums[i / kOutputs][i % kOutputs]);
    if (lane == i) mine = sum;
  }
  const int row = lane / kOutputs, output = first_output + lane % kOutputs;
  if (row >= rows || output >= outputs) return;
  const int column = blockIdx.y * outputs + output;
  if (op.out.type == Type::float32) {
    row_of<float>(op.out, row)[column] = mine;
  } else {
    row_of<T>(op.out, row)[column] = static_cast<T>(mine);
  }
}

}  // namespace

void enqueue(const SmallMatmul& op, const Launch& at) {
  if (at.rows > SmallMatmul::kMostRows)
    throw std::invalid_argument("too many rows for this product");
  with_layout(op.input.type, Alignment({op.input, op.weights}, {}, 0), [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr int N = decltype(layout)::N;
    const auto kernel = at.rows == 1   ? product_kernel<T, N, 1>
                        : at.rows <= 5 ? product_kernel<T, N, 5>
                                       : product_kernel<T, N, SmallMatmul::kMostRows>;
    const dim3 grid(blocks_for(op.out.columns / op.groups, kWarps * kOutputs), op.groups);
    launch(kernel, grid, kWarps * kWarp, 0, at.stream, op, at.rows);
  });
}

}  // namespace pys2s::cuda
