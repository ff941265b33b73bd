// Attention in one kernel. A block takes a group of one sentence's rows: it holds their queries
// and scores in shared memory, and loads each key once for them all.
#include <algorithm>

#include "common/beam.h"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarp;
constexpr int kMostRows = 8;
// With fewer rows than this in all, one block a row is what fills the GPU.
constexpr int kFewRows = 256;

struct Group {
  int first_beam, first_row, rows;
  Sentence sentence;
  float* queries;  // [rows][key width]
  float* scores;   // [rows][source length]
};

template <class T, int N>
__device__ __forceinline__ void load_queries(const Attend& op, const Group& group) {
  const int per_row = op.keys.columns / N;
  for (int item = threadIdx.x; item < group.rows * per_row; item += kThreads) {
    const auto query = row_sum<T, Attend::kQueryTerms>(op.query, group.first_row + item / per_row);
    store(group.queries + item * N, query.template at<N>(item % per_row * N));
  }
}

// A warp takes one source position at a time.
template <class T, int N, Score score>
__device__ __forceinline__ void score_keys(const Attend& op, const Group& group) {
  const int lane = threadIdx.x % kWarp, width = op.keys.columns,
            length = group.sentence.source_length;
  for (int t = threadIdx.x / kWarp; t < length; t += kWarps) {
    const T* keys = row_of<T>(op.keys, group.sentence.source_offset + t);
    float sums[kMostRows] = {};
    for (int column = lane * N; column < width; column += kWarp * N) {
      const Floats<N> key = widen(load<N>(keys + column));
      const Floats<N> energy = score == Score::additive ? load<N>(op.energy + column) : Floats<N>{};
#pragma unroll
      for (int r = 0; r < kMostRows; ++r) {
        if (r >= group.rows) break;
        const Floats<N> query = load<N>(group.queries + r * width + column);
#pragma unroll
        for (int i = 0; i < N; ++i) {
          sums[r] +=
              score == Score::dot ? query[i] * key[i] : energy[i] * Math::tanh(query[i] + key[i]);
        }
      }
    }
#pragma unroll
    for (int r = 0; r < kMostRows; ++r) {
      if (r >= group.rows) break;
      const float sum = lane_sum(sums[r]);
      if (lane == 0) group.scores[r * length + t] = sum;
    }
  }
}

// A warp takes one row.
__device__ __forceinline__ void softmax(const Attend& op, const Group& group) {
  static_assert(kMostRows <= kWarps);
  const int lane = threadIdx.x % kWarp, r = threadIdx.x / kWarp,
            length = group.sentence.source_length;
  if (r >= group.rows) return;
  float* scores = group.scores + r * length;
  float peak = -INFINITY, sum = 0;
  for (int t = lane; t < length; t += kWarp) peak = fmaxf(peak, scores[t]);
  peak = lane_max(peak);
  for (int t = lane; t < length; t += kWarp) sum += scores[t] = __expf(scores[t] - peak);
  const float inverse = __fdividef(1.f, lane_sum(sum));
  for (int t = lane; t < length; t += kWarp) scores[t] *= inverse;
  if (!op.weights) return;
  float* kept = op.weights + attention_offset(op.search, group.sentence,
                                              op.search.current.counts->step, group.first_beam + r);
  for (int t = lane; t < length; t += kWarp) kept[t] = scores[t];
}

// A thread takes 16 bytes of one row's output.
template <class T, int N>
__device__ __forceinline__ void mix_values(const Attend& op, const Group& group) {
  constexpr int kInFlight = 4;
  const int per_row = op.out.columns / N, length = group.sentence.source_length;
  for (int item = threadIdx.x; item < group.rows * per_row; item += kThreads) {
    const int r = item / per_row, column = item % per_row * N;
    const T* values = row_of<T>(op.values, group.sentence.source_offset) + column;
    Floats<N> out = row_sum<T>(op.addends, group.first_row + r).template at<N>(column);
    for (int first = 0; first < length; first += kInFlight) {
      Pack<T, N> packs[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j)
        packs[j] = load<N>(values + min(first + j, length - 1) * op.values.stride);
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const float weight = first + j < length ? group.scores[r * length + first + j] : 0.f;
#pragma unroll
        for (int i = 0; i < N; ++i) out.values[i] += weight * packs[j][i];
      }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (op.activation == Activation::tanh) out.values[i] = Math::tanh(out[i]);
    }
    store(row_of<T>(op.out, group.first_row + r) + column, out);
  }
}

template <class T, int N>
__global__ void __launch_bounds__(kThreads) attend_kernel(const Attend op, int group_rows) {
  await_previous_kernel();
  const Search& search = op.search;
  const int s = search.current.live_sentences[blockIdx.x];
  if (static_cast<int>(blockIdx.x) >= search.current.counts->sentences) return;
  const Progress progress = search.progress[s];
  const int first_beam = blockIdx.y * group_rows;
  float* shared = shared_memory<float>();
  const Group group{first_beam,
                    progress.first_row + first_beam,
                    min(group_rows, progress.live - first_beam),
                    search.inputs.sentences[s],
                    shared,
                    shared + group_rows * op.keys.columns};
  if (group.rows <= 0) return;

  if (op.score == Score::uniform) {
    for (int i = threadIdx.x; i < group.rows * group.sentence.source_length; i += kThreads)
      group.scores[i] = 0;
  } else {
    load_queries<T, N>(op, group);
    __syncthreads();
    if (op.score == Score::dot) score_keys<T, N, Score::dot>(op, group);
    if (op.score == Score::additive) score_keys<T, N, Score::additive>(op, group);
  }
  __syncthreads();
  softmax(op, group);
  __syncthreads();
  mix_values<T, N>(op, group);
}

}  // namespace

void enqueue(const Attend& op, const Launch& at) {
  const int row_bytes = (op.keys.columns + op.search.longest_source) * sizeof(float);
  if (row_bytes > kSharedLimit) {
    throw std::invalid_argument(
        "on CUDA, the attention size plus the source length may be at most 12288");
  }
  const int beams = blocks_for(at.rows, at.sentences);
  const int groups =
      blocks_for(beams, at.rows < kFewRows ? 1 : std::min(kMostRows, kSharedLimit / row_bytes));
  const int group_rows = blocks_for(beams, groups);
  const Matrix energy{const_cast<float*>(op.energy), 0, nullptr, 0, Type::float32};
  const Alignment alignment({op.out, op.keys, op.values, energy}, {op.query, op.addends}, 0);
  with_layout(op.out.type, alignment, [&](auto layout) {
    using L = decltype(layout);
    launch(attend_kernel<typename L::T, L::N>, dim3(at.sentences, groups), kThreads,
           group_rows * row_bytes, at.stream, op, group_rows);
  });
}

}  // namespace pys2s::cuda
