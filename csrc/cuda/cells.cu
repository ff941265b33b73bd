// The GRU and LSTM cells, in a decoder step and along the source.
#include "cuda/elements.cuh"

namespace pys2s::cuda {
namespace {

// Left to itself, the compiler spills registers to fit more blocks.
constexpr int kBlocksPerSm = 4;

// Computes N units of a cell from `column` on, and returns their new h. Gates are `size` apart.
template <CellKind kind, int N, class Inputs, class Hiddens>
__device__ __forceinline__ Floats<N> cell_units(const Inputs& input_sum, const Hiddens& hidden_sum,
                                                int column, int size, Floats<N>& previous) {
  constexpr int kGates = gate_count(kind);
  Floats<N> inputs[kGates], hiddens[kGates], h;
#pragma unroll
  for (int gate = 0; gate < kGates; ++gate) {
    inputs[gate] = input_sum.template at<N>(gate * size + column);
    hiddens[gate] = hidden_sum.template at<N>(gate * size + column);
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    float input[kGates], hidden[kGates];
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      input[gate] = inputs[gate][i];
      hidden[gate] = hiddens[gate][i];
    }
    h.values[i] = cell_forward<Math, kind>(input, hidden, previous.values[i]);
  }
  return h;
}

// The storage type of a cell's `previous`: a GRU's h is T, and an LSTM's c is float32.
template <CellKind kind, class T>
using PreviousType = std::conditional_t<kind == CellKind::gru, T, float>;

template <class T, int N, CellKind kind>
__global__ void __launch_bounds__(kElementThreads, kBlocksPerSm)
    cell_kernel(const Cell op, int bound) {
  await_previous_kernel();
  const auto [row, column] = place_of_thread<N>(op.h.columns);
  if (row >= bound) return;
  // The indices are fetched along with the count, and followed only if the row is live.
  const int count = *op.count;
  const auto input = row_sum<T>(op.input, row);
  const auto hidden = row_sum<T, Cell::kHiddenTerms>(op.hidden, row);
  const auto* old = row_of<PreviousType<kind, T>>(op.previous, row);
  if (row >= count) return;
  Floats<N> previous = widen(load<N>(old + column));
  store(row_of<T>(op.h, row) + column,
        cell_units<kind>(input, hidden, column, op.h.columns, previous));
  if constexpr (kind == CellKind::lstm) store(row_of<float>(op.c, row) + column, previous);
}

// Runs one time step of an encoder layer, for every sentence and direction.
template <class T, int N, CellKind kind>
__global__ void __launch_bounds__(kElementThreads)
    recurrence_kernel(const Recurrence op, int bound, int step) {
  await_previous_kernel();
  const auto [s, column] = place_of_thread<N>(op.h.columns);
  if (s >= bound) return;
  const Sentence sentence = op.inputs.sentences[s];
  if (s >= op.inputs.header->sentences || step >= sentence.source_length) return;
  const int size = op.h.columns / op.directions;
  const bool backward = column >= size;
  const int position =
      sentence.source_offset + (backward ? sentence.source_length - 1 - step : step);
  const int gate_column = column + (backward ? (gate_count(kind) - 1) * size : 0);

  // The first state is zero, so the first step has no recurrent matmul to add.
  const RowSum<T, 2> input{{row_of<T>(op.input, position), row_of<T>(op.input_bias, 0)}};
  const RowSum<T, 2> hidden{
      {step ? row_of<T>(op.hidden, s) : nullptr, row_of<T>(op.hidden_bias, 0)}};
  auto* state = row_of<PreviousType<kind, T>>(kind == CellKind::gru ? op.h : op.c, s) + column;
  Floats<N> previous = step ? widen(load<N>(state)) : Floats<N>{};
  const Floats<N> h = cell_units<kind>(input, hidden, gate_column, size, previous);
  store(row_of<T>(op.h, s) + column, h);
  store(row_of<T>(op.outputs, position) + column, h);
  if constexpr (kind == CellKind::lstm) store(state, previous);
}

}  // namespace

void enqueue(const Cell& op, const Launch& at) {
  const Alignment alignment({op.h, op.c, op.previous}, {op.input, op.hidden}, 0);
  with_layout(op.h.type, alignment, [&](auto layout) {
    using L = decltype(layout);
    const auto kernel = op.kind == CellKind::gru ? cell_kernel<typename L::T, L::N, CellKind::gru>
                                                 : cell_kernel<typename L::T, L::N, CellKind::lstm>;
    launch(kernel, grid_for(at.rows, op.h.columns, L::N), kElementThreads, 0, at.stream, op,
           at.rows);
  });
}

void enqueue(const Recurrence& op, const Launch& at) {
  const Alignment alignment(
      {op.outputs, op.h, op.c, op.input, op.input_bias, op.hidden, op.hidden_bias}, {},
      op.h.columns / op.directions);
  with_layout(op.h.type, alignment, [&](auto layout) {
    using L = decltype(layout);
    const auto kernel = op.kind == CellKind::gru
                            ? recurrence_kernel<typename L::T, L::N, CellKind::gru>
                            : recurrence_kernel<typename L::T, L::N, CellKind::lstm>;
    launch(kernel, grid_for(at.rows, op.h.columns, L::N), kElementThreads, 0, at.stream, op,
           at.rows, at.step);
  });
}

}  // namespace pys2s::cuda
