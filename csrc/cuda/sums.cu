// Sums with an activation, embeddings with their positions, and the split into bfloat16 parts.
#include "cuda/elements.cuh"

namespace pys2s::cuda {
namespace {

// Applies any activation but maxout, which is not element-wise.
template <int N>
__device__ __forceinline__ void activate(Activation activation, Floats<N>& xs) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < N; ++i) xs.values[i] = function(xs[i]);
  };
  if (activation == Activation::tanh) apply([](float x) { return Math::tanh(x); });
  if (activation == Activation::relu) apply([](float x) { return x < 0 ? 0 : x; });
  if (activation == Activation::silu) apply([](float x) { return x * Math::sigmoid(x); });
  if (activation == Activation::gelu)
    apply([](float x) { return 0.5f * x * (1 + erff(x * 0.70710678f)); });
  // (1 + tanh(y)) / 2 is sigmoid(2y), which loses no digits where it is small.
  if (activation == Activation::gelu_tanh)
    apply([](float x) { return x * Math::sigmoid(1.59576912f * x * (1 + 0.044715f * x * x)); });
}

template <class In, class Out, int N>
__global__ void __launch_bounds__(kElementThreads, 4) add_kernel(const Add op, int bound) {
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
    activate(op.activation, out);
  }
  if (op.gate.data) {
    const Pack<In, N> gate = load<N>(row_of<In>(op.gate, row) + column);
#pragma unroll
    for (int i = 0; i < N; ++i) out.values[i] *= gate[i];
  }
  store(row_of<Out>(op.out, row) + column, out);
}

// For the source, the grid has `length` rows for each sentence.
template <class T, int N>
__global__ void __launch_bounds__(kElementThreads, 4)
    embed_kernel(const Embed op, int bound, int length) {
  await_previous_kernel();
  const auto [item, column] = place_of_thread<N>(op.out.columns);
  if (item >= bound) return;
  int row = item, position;
  if (op.of_source) {
    const Inputs& inputs = op.search.inputs;
    const Sentence& sentence = inputs.sentences[item / length];
    position = item % length;
    if (item / length >= inputs.header->sentences || position >= sentence.source_length) return;
    row = sentence.source_offset + position;
  } else {
    const Counts counts = *op.search.current.counts;
    if (row >= counts.rows) return;
    position = counts.step;
  }
  const Pack<T, N> token = load<N>(row_of<T>(op.tokens, row) + column);
  const Pack<T, N> place = load<N>(row_of<T>(op.positions, position) + column);
  const float share = op.tokens.index[row] == op.unplaced_token ? 0 : 1;
  Floats<N> out;
#pragma unroll
  for (int i = 0; i < N; ++i) out.values[i] = op.scale * token[i] + share * place[i];
  store(row_of<T>(op.out, row) + column, out);
}

template <int N>
__global__ void __launch_bounds__(kElementThreads) split_kernel(const SplitBfloat16 op, int bound) {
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

}  // namespace

// Either the terms or the output may be float32 while the other is not, which converts them.
void enqueue(const Add& op, const Launch& at) {
  const Type in = op.sum.size ? op.sum.terms[0].type : op.out.type;
  const Alignment alignment({op.out, op.gate}, {op.sum}, 0);
  with_layout(in == Type::float32 ? op.out.type : in, alignment, [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr int N = decltype(layout)::N;
    auto kernel = add_kernel<T, T, N>;
    if (in != op.out.type)
      kernel = in == Type::float32 ? add_kernel<float, T, N> : add_kernel<T, float, N>;
    launch(kernel, grid_for(at.rows, op.out.columns, N), kElementThreads, 0, at.stream, op,
           at.rows);
  });
}

void enqueue(const Embed& op, const Launch& at) {
  const int bound = op.of_source ? at.sentences * at.length : at.rows;
  with_layout(op.out.type, Alignment({op.out, op.tokens, op.positions}, {}, 0), [&](auto layout) {
    using L = decltype(layout);
    launch(embed_kernel<typename L::T, L::N>, grid_for(bound, op.out.columns, L::N),
           kElementThreads, 0, at.stream, op, bound, at.length);
  });
}

void enqueue(const SplitBfloat16& op, const Launch& at) {
  const int width = Alignment({op.out, op.input}, {}, 0).allows(8) ? 8 : 1;
  launch(width == 8 ? split_kernel<8> : split_kernel<1>, grid_for(at.rows, op.input.columns, width),
         kElementThreads, 0, at.stream, op, at.rows);
}

}  // namespace pys2s::cuda
