// The gradients of the cells and of attention, in float32.
#include "common/attention_rows.h"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 256;

// Computes a Cell's gradients. A thread takes one unit of one row.
template <CellKind kind>
__global__ void __launch_bounds__(kThreads, 2) cell_backward_kernel(const CellBackward op) {
  await_previous_kernel();
  constexpr int kGates = gate_count(kind);
  const int size = op.d_previous.columns;
  const int64_t item = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int row = item / size, unit = item % size;
  if (row >= *op.cell.count) return;
  const auto input_sum = row_sum<float>(op.cell.input, row);
  const auto hidden_sum = row_sum<float, Cell::kHiddenTerms>(op.cell.hidden, row);
  float input[kGates], hidden[kGates];
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) {
    input[gate] = input_sum.at<1>(gate * size + unit)[0];
    hidden[gate] = hidden_sum.at<1>(gate * size + unit)[0];
  }
  float d_previous = op.d_c.data ? row_of<float>(op.d_c, row)[unit] : 0;
  cell_gradients<Math, kind>(input, hidden, row_of<float>(op.cell.previous, row)[unit],
                             row_sum<float>(op.d_h, row).at<1>(unit)[0], d_previous);
  row_of<float>(op.d_previous, row)[unit] = d_previous;
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) {
    row_of<float>(op.d_input, row)[gate * size + unit] = input[gate];
    row_of<float>(op.d_hidden, row)[gate * size + unit] = hidden[gate];
  }
}

// Backpropagates one row through the weighted sum and the softmax: adds to d_values, and leaves the
// scores' gradient in `d_scores`. A warp takes each source position.
__device__ __forceinline__ void score_gradients(const AttendBackward& op, const AttentionRows& at,
                                                const float* d_out, const float* weights,
                                                float* d_scores) {
  const int lane = threadIdx.x % kWarp;
  float mean = 0;
  for (int t = threadIdx.x / kWarp; t < at.length; t += kThreads / kWarp) {
    if (weights[t] == 0) continue;
    const float* value = row_of<float>(op.attend.values, at.first_position + t);
    float* d_value = row_of<float>(op.d_values, at.first_position + t);
    float sum = 0;
    for (int i = lane; i < op.d_out.columns; i += kWarp) {
      sum += d_out[i] * value[i];
      d_value[i] += weights[t] * d_out[i];
    }
    sum = lane_sum(sum);
    if (lane == 0) mean += weights[t] * (d_scores[t] += sum);
  }
  mean = block_sum(mean, shared_memory<float>());
  for (int t = threadIdx.x; t < at.length; t += kThreads)
    d_scores[t] = weights[t] * (d_scores[t] - mean);
  __syncthreads();
}

// Computes an Attend's gradients. A thread block takes one sentence, so its sums need no atomics.
__global__ void __launch_bounds__(kThreads, 2) attend_backward_kernel(const AttendBackward op) {
  await_previous_kernel();
  const Attend& attend = op.attend;
  const AttentionRows at = attention_rows(attend, blockIdx.x);
  for (int r = 0; r < at.rows; ++r) {
    const int row = at.first_row + r;
    const float* weights = attend.weights + at.weights_offset + int64_t{r} * at.length;
    float* d_scores = op.d_scores + at.weights_offset + int64_t{r} * at.length;
    score_gradients(op, at, row_of<float>(op.d_out, row), weights, d_scores);
    const auto queries = row_sum<float, Attend::kQueryTerms>(attend.query, row);
    for (int i = threadIdx.x; i < attend.keys.columns; i += kThreads) {
      const float query = queries.at<1>(i)[0], energy = attend.energy ? attend.energy[i] : 0;
      float d_query = 0, d_energy = 0;
      for (int t = 0; t < at.length; ++t) {
        if (weights[t] == 0) continue;
        score_backward<Math>(attend.score, d_scores[t], query,
                             row_of<float>(attend.keys, at.first_position + t)[i], energy, d_query,
                             row_of<float>(op.d_keys, at.first_position + t)[i], d_energy);
      }
      row_of<float>(op.d_query, row)[i] = d_query;
      if (attend.energy) row_of<float>(op.d_energy, blockIdx.x)[i] += d_energy;
    }
  }
}

}  // namespace

void enqueue(const CellBackward& op, const Launch& at) {
  launch(op.cell.kind == CellKind::gru ? cell_backward_kernel<CellKind::gru>
                                       : cell_backward_kernel<CellKind::lstm>,
         dim3(blocks_for(int64_t{at.rows} * op.d_previous.columns, kThreads)), kThreads, 0,
         at.stream, op);
}

void enqueue(const AttendBackward& op, const Launch& at) {
  launch(attend_backward_kernel, dim3(op.attend.grid.sentences), kThreads,
         kThreads / kWarp * sizeof(float), at.stream, op);
}

}  // namespace pys2s::cuda
