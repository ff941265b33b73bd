// The GRU and LSTM equations, in PyTorch's gate order, for any number type `V`.
#pragma once

#include "common/portable.h"

namespace pys2s {

enum class CellKind { gru, lstm };

PYS2S_INLINE constexpr int gate_count(CellKind kind) { return kind == CellKind::gru ? 3 : 4; }

// Computes one GRU or LSTM step from each gate's input and hidden terms, and returns the new h.
// `previous` is the old h of a GRU, or an LSTM's c, which is updated. The `first` and `second`
// gates are a GRU's reset and update gates, or an LSTM's input and forget gates.
template <class Math, CellKind kind, class V>
PYS2S_INLINE V cell_forward(const V* input, const V* hidden, V& previous) {
  const V first = Math::sigmoid(input[0] + hidden[0]);
  const V second = Math::sigmoid(input[1] + hidden[1]);
  if constexpr (kind == CellKind::gru) {
    const V candidate = Math::tanh(input[2] + first * hidden[2]);
    return candidate + second * (previous - candidate);
  } else {
    previous = second * previous + first * Math::tanh(input[2] + hidden[2]);
    return Math::sigmoid(input[3] + hidden[3]) * Math::tanh(previous);
  }
}

// The backward pass of `cell_forward`. `input` and `hidden` are overwritten with their gradients.
// `d_previous` holds the gradient of an LSTM's new c on entry, and that of `previous` on return.
template <class Math, CellKind kind, class V>
PYS2S_INLINE void cell_gradients(V* input, V* hidden, V previous, V d_h, V& d_previous) {
  const V first = Math::sigmoid(input[0] + hidden[0]);
  const V second = Math::sigmoid(input[1] + hidden[1]);
  V d_first, d_second;
  if constexpr (kind == CellKind::gru) {
    const V candidate = Math::tanh(input[2] + first * hidden[2]);
    input[2] = d_h * (1.f - second) * (1.f - candidate * candidate);
    d_first = input[2] * hidden[2];
    hidden[2] = input[2] * first;
    d_second = d_h * (previous - candidate);
    d_previous = d_h * second;
  } else {
    const V candidate = Math::tanh(input[2] + hidden[2]);
    const V output_gate = Math::sigmoid(input[3] + hidden[3]);
    const V tanh_c = Math::tanh(second * previous + first * candidate);
    const V d_c = d_previous + d_h * output_gate * (1.f - tanh_c * tanh_c);
    input[2] = hidden[2] = d_c * first * (1.f - candidate * candidate);
    input[3] = hidden[3] = d_h * tanh_c * output_gate * (1.f - output_gate);
    d_first = d_c * candidate;
    d_second = d_c * previous;
    d_previous = d_c * second;
  }
  input[0] = hidden[0] = d_first * first * (1.f - first);
  input[1] = hidden[1] = d_second * second * (1.f - second);
}

}  // namespace pys2s
