// The Attend op in one kernel. A thread block takes a group of one sentence's rows: it holds their
// queries and scores in shared memory, and loads each key once for them all.
#include <algorithm>

#include "common/attention_rows.h"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

// With fewer rows than this in all, time goes to waiting for loads, so each row gets a large block.
constexpr int kFewRows = 128;

// The size of a thread block and of its work, for fewer than kFewRows rows or for more.
template <bool kFew>
struct BlockShape {
  static constexpr int kThreads = kFew ? 1024 : 256;
  static constexpr int kWarps = kThreads / kWarp;
  static constexpr int kBlocksPerSm = kFew ? 1 : 2;
  static constexpr int kRows = kFew ? 1 : 8;
  // A warp has this many positions times this many vectors of keys in flight.
  static constexpr int kPositions = kFew ? 1 : 2;
  static constexpr int kVectors = kFew ? 4 : 2;
};

// The rows that one thread block takes, and its shared memory.
struct RowGroup {
  int first_beam, first_row, rows;
  AttentionRows at;
  float* queries;  // [the energy, then the rows][key width]
  float* scores;   // [rows][source length]
};

// A row of floats in shared memory, accessed N at a time. Vectors of 8 floats are kept as two
// planes of 4, so that a warp's reads meet no bank conflict.
template <int N>
struct SharedRow {
  static constexpr int kPart = N < 4 ? N : 4;
  float* data;
  int vectors;

  __device__ __forceinline__ void put(int vector, const Floats<N>& values) const {
#pragma unroll
    for (int plane = 0; plane < N / kPart; ++plane) {
      Floats<kPart> part;
#pragma unroll
      for (int i = 0; i < kPart; ++i) part.values[i] = values[plane * kPart + i];
      store(data + (plane * vectors + vector) * kPart, part);
    }
  }

  __device__ __forceinline__ Floats<N> get(int vector) const {
    Floats<N> values;
#pragma unroll
    for (int plane = 0; plane < N / kPart; ++plane) {
      const Floats<kPart> part = load<kPart>(data + (plane * vectors + vector) * kPart);
#pragma unroll
      for (int i = 0; i < kPart; ++i) values.values[plane * kPart + i] = part[i];
    }
    return values;
  }
};

// The group's query `r` in shared memory. Row -1 is the energy vector.
template <int N>
__device__ __forceinline__ SharedRow<N> query_row(const Attend& op, const RowGroup& group, int r) {
  return {group.queries + (r + 1) * op.keys.columns, op.keys.columns / N};
}

// Fills shared memory with the energy vector and the group's queries.
template <class T, int N>
__device__ __forceinline__ void load_queries(const Attend& op, const RowGroup& group) {
  const int vectors = op.keys.columns / N;
  for (int item = threadIdx.x; item < (group.rows + 1) * vectors; item += blockDim.x) {
    const int r = item / vectors - 1, vector = item % vectors;
    if (r >= 0) {
      const auto query = row_sum<T, Attend::kQueryTerms>(op.query, group.first_row + r);
      query_row<N>(op, group, r).put(vector, query.template at<N>(vector * N));
    } else if (op.energy) {
      query_row<N>(op, group, r).put(vector, load<N>(op.energy + vector * N));
    }
  }
}

// Adds N columns' terms to a dot-product or additive score.
template <class T, Score score, int N>
__device__ __forceinline__ void add_terms(float& sum, const Floats<N>& query, const Floats<N>& key,
                                          const Floats<N>& energy) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    sum += score == Score::dot ? query[i] * key[i] : energy[i] * stored_tanh<T>(query[i] + key[i]);
  }
}

// Scores every key against the group's queries. A warp takes S::kPositions keys at a time.
template <class T, int N, class S, Score score>
__device__ __forceinline__ void score_keys(const Attend& op, const RowGroup& group) {
  const int lane = threadIdx.x % kWarp, vectors = op.keys.columns / N;
  const int length = group.at.length;
  const T* keys = row_of<T>(op.keys, group.at.first_position);
  for (int t = threadIdx.x / kWarp * S::kPositions; t < length; t += S::kWarps * S::kPositions) {
    float sums[S::kRows][S::kPositions] = {};
    for (int first = lane; first < vectors; first += S::kVectors * kWarp) {
      Pack<T, N> packs[S::kVectors][S::kPositions];
#pragma unroll
      for (int i = 0; i < S::kVectors * S::kPositions; ++i) {
        const int v = i / S::kPositions, p = i % S::kPositions;
        packs[v][p] = load<N>(keys + min(t + p, length - 1) * op.keys.stride +
                              min(first + v * kWarp, vectors - 1) * N);
      }
#pragma unroll
      for (int v = 0; v < S::kVectors; ++v) {
        const int vector = first + v * kWarp;
        if (vector >= vectors) break;
        const Floats<N> energy =
            score == Score::additive ? query_row<N>(op, group, -1).get(vector) : Floats<N>{};
#pragma unroll
        for (int r = 0; r < S::kRows; ++r) {
          if (r >= group.rows) break;
          const Floats<N> query = query_row<N>(op, group, r).get(vector);
#pragma unroll
          for (int p = 0; p < S::kPositions; ++p)
            add_terms<T, score>(sums[r][p], query, widen(packs[v][p]), energy);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < S::kRows * S::kPositions; ++i) {
      const int r = i / S::kPositions, p = i % S::kPositions;
      if (r >= group.rows) break;
      const float sum = lane_sum(sums[r][p]);
      if (lane == 0 && t + p < length) group.scores[r * length + t + p] = sum;
    }
  }
}

// Turns the scores into attention weights in place, and copies them out if they are kept. A warp
// takes one row.
__device__ __forceinline__ void softmax(const Attend& op, const RowGroup& group) {
  const int lane = threadIdx.x % kWarp, r = threadIdx.x / kWarp, length = group.at.length;
  if (r >= group.rows) return;
  float* scores = group.scores + r * length;
  // Finite, so that a row with no position to attend to gets weights of zero.
  float peak = -3e38f, sum = 0;
  for (int t = lane; group.at.bias && t < length; t += kWarp) scores[t] += group.at.bias[t];
  for (int t = lane; t < length; t += kWarp) peak = fmaxf(peak, scores[t]);
  peak = lane_max(peak);
  for (int t = lane; t < length; t += kWarp) sum += scores[t] = __expf(scores[t] - peak);
  const float inverse = __fdividef(1.f, fmaxf(lane_sum(sum), 1e-30f));
  for (int t = lane; t < length; t += kWarp) scores[t] *= inverse;
  if (!op.weights) return;
  float* kept = op.weights + group.at.weights_offset + int64_t{group.first_beam + r} * length;
  for (int t = lane; t < length; t += kWarp) kept[t] = scores[t];
}

// Writes activation(addends + weights * values). A thread takes 16 bytes of one row's output.
template <class T, int N>
__device__ __forceinline__ void weighted_sum(const Attend& op, const RowGroup& group) {
  constexpr int kInFlight = 6;
  const int per_row = op.out.columns / N, length = group.at.length;
  for (int item = threadIdx.x; item < group.rows * per_row; item += blockDim.x) {
    const int r = item / per_row, column = item % per_row * N;
    const T* values = row_of<T>(op.values, group.at.first_position) + column;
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

// Runs attention for sentence blockIdx.x and its row group blockIdx.y.
template <class T, int N, class S>
__global__ void __launch_bounds__(S::kThreads, S::kBlocksPerSm)
    attend_kernel(const Attend op, int group_rows) {
  static_assert(S::kRows <= S::kWarps);
  await_previous_kernel();
  const AttentionRows at = attention_rows(op, blockIdx.x);
  const int first_beam = blockIdx.y * group_rows;
  float* shared = shared_memory<float>();
  const RowGroup group{first_beam,
                       at.first_row + first_beam,
                       min(group_rows, at.rows - first_beam),
                       at,
                       shared,
                       shared + (group_rows + 1) * op.keys.columns};
  if (group.rows <= 0) return;

  if (op.score == Score::uniform) {
    for (int i = threadIdx.x; i < group.rows * group.at.length; i += S::kThreads)
      group.scores[i] = 0;
  } else {
    load_queries<T, N>(op, group);
    __syncthreads();
    if (op.score == Score::dot) score_keys<T, N, S, Score::dot>(op, group);
    if (op.score == Score::additive) score_keys<T, N, S, Score::additive>(op, group);
  }
  __syncthreads();
  softmax(op, group);
  __syncthreads();
  weighted_sum<T, N>(op, group);
}

}  // namespace

void enqueue(const Attend& op, const Launch& at) {
  const int energy_bytes = op.keys.columns * sizeof(float);
  const int row_bytes = energy_bytes + longest_attention(op) * sizeof(float);
  const int rows_that_fit = (kSharedLimit - energy_bytes) / row_bytes;
  if (rows_that_fit < 1)
    throw std::invalid_argument(
        "on CUDA, twice the attention size plus the source length may be at most 12288");
  const bool few = at.rows < kFewRows;
  const int beams = blocks_for(at.rows, at.sentences);
  const int groups =
      blocks_for(beams, few ? 1 : std::min(+BlockShape<false>::kRows, rows_that_fit));
  const int group_rows = blocks_for(beams, groups);
  const Matrix energy{const_cast<float*>(op.energy), 0, nullptr, 0, Type::float32};
  const Alignment alignment({op.out, op.keys, op.values, energy}, {op.query, op.addends}, 0);
  with_layout(op.out.type, alignment, [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr int N = decltype(layout)::N;
    launch(few ? attend_kernel<T, N, BlockShape<true>> : attend_kernel<T, N, BlockShape<false>>,
           dim3(at.sentences, groups),
           few ? BlockShape<true>::kThreads : BlockShape<false>::kThreads,
           energy_bytes + group_rows * row_bytes, at.stream, op, group_rows);
  });
}

}  // namespace pys2s::cuda
