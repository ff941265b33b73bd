// Element-wise kernels: the GRU and LSTM cells, sums with an activation, and the split into
// bfloat16 parts. A thread takes N columns of one row: 16 bytes or more if alignment allows, or
// else one column.
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kThreads = 128;
// Left to itself, the compiler spills registers to fit more blocks.
constexpr int kBlocksPerSm = 4;

struct Place {
  int row, column;
};

// This thread's row and first column. `row` is past the end for the spare threads of the last
// block.
template <int N>
__device__ __forceinline__ Place place_of_thread(int columns) {
  const uint64_t item = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  const unsigned per_row = columns / N;
  return {static_cast<int>(item / per_row), static_cast<int>(item % per_row) * N};
}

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

// Runs a Cell. In this file, `bound` is the number of rows that the grid was sized for.
template <class T, int N, CellKind kind>
__global__ void __launch_bounds__(kThreads, kBlocksPerSm) cell_kernel(const Cell op, int bound) {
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
__global__ void __launch_bounds__(kThreads)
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

template <class In, class Out, int N>
__global__ void __launch_bounds__(kThreads) add_kernel(const Add op, int bound) {
  await_previous_kernel();
  const auto [row, column] = place_of_thread<N>(op.out.columns);
  if (row >= bound) return;
  const int count = *op.count;
  const auto sum = row_sum<In>(op.sum, row);
  if (row >= count) return;
  Floats<N> out;
  if (op.activation == Activation::maxout) {
    const Floats<N> halves[2] = {sum.template at<N>(2 * column),
                                 sum.template at<N>(2 * column + N)};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      out.values[i] = fmaxf(halves[2 * i / N][2 * i % N], halves[(2 * i + 1) / N][(2 * i + 1) % N]);
    }
  } else {
    out = sum.template at<N>(column);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (op.activation == Activation::tanh) out.values[i] = Math::tanh(out[i]);
      if (op.activation == Activation::relu && out[i] < 0) out.values[i] = 0;
    }
  }
  store(row_of<Out>(op.out, row) + column, out);
}

template <int N>
__global__ void __launch_bounds__(kThreads) split_kernel(const SplitBfloat16 op, int bound) {
  await_previous_kernel();
  const auto [row, column] = place_of_thread<N>(op.input.columns);
  if (row >= bound || row >= *op.count) return;
  const Floats<N> x = load<N>(row_of<float>(op.input, row) + column);
  Floats<N> rest;
#pragma unroll
  for (int i = 0; i < N; ++i)
    rest.values[i] = x[i] - static_cast<float>(static_cast<__nv_bfloat16>(x[i]));
  __nv_bfloat16* out = row_of<__nv_bfloat16>(op.out, row) + column;
  store(out, x);
  store(out + op.input.columns, rest);
  store(out + 2 * op.input.columns, x);
}

dim3 grid_for(int rows, int columns, int width) {
  return dim3(blocks_for(int64_t{rows} * (columns / width), kThreads));
}

}  // namespace

void enqueue(const Cell& op, const Launch& at) {
  const Alignment alignment({op.h, op.c, op.previous}, {op.input, op.hidden}, 0);
  with_layout(op.h.type, alignment, [&](auto layout) {
    using L = decltype(layout);
    const auto kernel = op.kind == CellKind::gru ? cell_kernel<typename L::T, L::N, CellKind::gru>
                                                 : cell_kernel<typename L::T, L::N, CellKind::lstm>;
    launch(kernel, grid_for(at.rows, op.h.columns, L::N), kThreads, 0, at.stream, op, at.rows);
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
    launch(kernel, grid_for(at.rows, op.h.columns, L::N), kThreads, 0, at.stream, op, at.rows,
           at.step);
  });
}

void enqueue(const SplitBfloat16& op, const Launch& at) {
  const int width = Alignment({op.out, op.input}, {}, 0).allows(8) ? 8 : 1;
  launch(width == 8 ? split_kernel<8> : split_kernel<1>, grid_for(at.rows, op.input.columns, width),
         kThreads, 0, at.stream, op, at.rows);
}

// Either the terms or the output may be float32 while the other is not, to convert an LSTM's c.
void enqueue(const Add& op, const Launch& at) {
  const Type in = op.sum.size ? op.sum.terms[0].type : op.out.type;
  with_layout(
      in == Type::float32 ? op.out.type : in, Alignment({op.out}, {op.sum}, 0), [&](auto layout) {
        using T = typename decltype(layout)::T;
        constexpr int N = decltype(layout)::N;
        auto kernel = add_kernel<T, T, N>;
        if (in != op.out.type)
          kernel = in == Type::float32 ? add_kernel<float, T, N> : add_kernel<T, float, N>;
        launch(kernel, grid_for(at.rows, op.out.columns, N), kThreads, 0, at.stream, op, at.rows);
      });
}

}  // namespace pys2s::cuda
