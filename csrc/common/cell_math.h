// The GRU and LSTM equations, in PyTorch's gate order, for any number type `V`.
#pragma once

#include "common/portable.h"

namespace pys2s {

enum class CellKind { gru, lstm };

PYS2S_INLINE constexpr int gate_count(CellKind kind) { return kind == CellKind::gru ? 3 : 4; }

// Returns the new h. `previous` is the old h of a GRU, or an LSTM's c, which is updated.
template <class Math, CellKind kind, class V>
PYS2S_INLINE V cell_forward(const V* input, const V* hidden, V& previous) {
  const V first = Math::sigmoid(input[0] + hidden[0]);
  const V second = Math::sigmoid(input[1] + hidden[1]);
  if constexpr (kind == CellKind::gru) {
    const V proposal = Math::tanh(input[2] + first * hidden[2]);
    return proposal + second * (previous - proposal);
  } else {
    previous = second * previous + first * Math::tanh(input[2] + hidden[2]);
    return Math::sigmoid(input[3] + hidden[3]) * Math::tanh(previous);
  }
}

// The gradients of `cell_forward`. `input` and `hidden` become their own gradients. `d_previous`
// brings the gradient of an LSTM's new c, and takes away that of the old `previous`.
template <class Math, CellKind kind, class V>
PYS2S_INLINE void cell_gradients(V* input, V* hidden, V previous, V d_h, V& d_previous) {
  const V first = Math::sigmoid(input[0] + hidden[0]);
  const V second = Math::sigmoid(input[1] + hidden[1]);
  V d_first, d_second;
  if constexpr (kind == CellKind::gru) {
    const V proposal = Math::tanh(input[2] + first * hidden[2]);
    input[2] = d_h * (1.f - second) * (1.f - proposal * proposal);
    d_first = input[2] * hidden[2];
    hidden[2] = input[2] * first;
    d_second = d_h * (previous - proposal);
    d_previous = d_h * second;
  } else {
    const V proposal = Math::tanh(input[2] + hidden[2]);
    const V gate = Math::sigmoid(input[3] + hidden[3]);
    const V squashed = Math::tanh(second * previous + first * proposal);
    const V d_c = d_previous + d_h * gate * (1.f - squashed * squashed);
    input[2] = hidden[2] = d_c * first * (1.f - proposal * proposal);
    input[3] = hidden[3] = d_h * squashed * gate * (1.f - gate);
    d_first = d_c * proposal;
    d_second = d_c * previous;
    d_previous = d_c * second;
  }
  input[0] = hidden[0] = d_first * first * (1.f - first);
  input[1] = hidden[1] = d_second * second * (1.f - second);
}

}  // namespace pys2s
