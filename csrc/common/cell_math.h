// The GRU and LSTM equations, in PyTorch's gate order, for any number type `V`.
#pragma once

#include "common/portable.h"

namespace pys2s {

enum class CellKind { gru, lstm };

PYS2S_INLINE constexpr int gate_count(CellKind kind) { return kind == CellKind::gru ? 3 : 4; }

// Returns the new h. `carried` is the old h of a GRU, or an LSTM's c, which is updated.
template <class Math, CellKind kind, class V>
PYS2S_INLINE V advance_cell(const V* input, const V* hidden, V& carried) {
  const V first = Math::sigmoid(input[0] + hidden[0]);
  const V second = Math::sigmoid(input[1] + hidden[1]);
  if constexpr (kind == CellKind::gru) {
    const V proposal = Math::tanh(input[2] + first * hidden[2]);
    return proposal + second * (carried - proposal);
  } else {
    carried = second * carried + first * Math::tanh(input[2] + hidden[2]);
    return Math::sigmoid(input[3] + hidden[3]) * Math::tanh(carried);
  }
}

}  // namespace pys2s
