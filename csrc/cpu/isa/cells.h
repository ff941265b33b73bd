// Kernels over single rows: the recurrent cells, sums with an activation, and layer normalisation.
#pragma once

#include "common/ops.h"
#include "cpu/isa/vector_math.h"

namespace pys2s::cpu::PYS2S_ISA {

template <CellKind kind>
static void cell_rows(const Cell& op, int first, int last) {
  constexpr int kGates = gate_count(kind);
  const int size = op.h.columns;
  for (int row = first; row < last; ++row) {
    const RowSum input_sum(op.input, row), hidden_sum(op.hidden, row);
    const float* old = row_of<float>(op.previous, row);
    // The first term is often a token's row of a table, which is too large for the cache.
    const float* ahead = row_of<float>(op.input.terms[0], smaller(row + 1, last - 1));
    float* h = row_of<float>(op.h, row);
    float* c = kind == CellKind::lstm ? row_of<float>(op.c, row) : nullptr;
    for_each_span(
        size, PYS2S_SPAN_BODY(span) {
          PYS2S_UNROLL for (int gate = 0; gate < kGates; ++gate) span.prefetch(ahead + gate * size);
          auto previous = span.load(old);
          decltype(previous) input[kGates], hidden[kGates];
          input_sum.gates(input, size, span);
          hidden_sum.gates(hidden, size, span);
          span.store(h, cell_forward<Math, kind>(input, hidden, previous));
          if constexpr (kind == CellKind::lstm) span.store(c, previous);
        });
  }
}

static void cell(const Cell& op, int first, int last) {
  if (op.kind == CellKind::gru) {
    cell_rows<CellKind::gru>(op, first, last);
  } else {
    cell_rows<CellKind::lstm>(op, first, last);
  }
}

// Writes the larger of each neighbouring pair of the sum's 2 * `size` columns.
static void maxout_row(const RowSum& sum, float* out, int size) {
  for_each_vector(
      2 * size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec units = sum.at(offset, lanes);
        for (int i = 0; i < lanes; i += 2) {
          out[(offset + i) / 2] = units[i] > units[i + 1] ? units[i] : units[i + 1];
        }
      });
}

// Writes one row of an Add. The activation is a constant, so that the loop has no choice to make.
template <Activation kActivation>
static void add_row(const Add& op, int row) {
  const RowSum sum(op.sum, row);
  float* out = row_of<float>(op.out, row);
  if (kActivation == Activation::maxout) return maxout_row(sum, out, op.out.columns);
  const float* gate = op.gate.data ? row_of<float>(op.gate, row) : nullptr;
  for_each_span(
      op.out.columns, PYS2S_SPAN_BODY(span) {
        const auto value = activate(kActivation, sum.at(span));
        span.store(out, gate ? value * span.load(gate) : value);
      });
}

static void add(const Add& op, int rows) {
  constexpr int kActivations = static_cast<int>(Activation::silu) + 1;
  with_constant<kActivations>(static_cast<int>(op.activation) + 1, [&](auto number) {
    for (int row = 0; row < rows; ++row)
      add_row<static_cast<Activation>(number.value - 1)>(op, row);
  });
}

static void normalize(const LayerNorm& op, int rows) {
  const int size = op.values.columns / op.groups;
  for (int item = 0; item < rows * op.groups; ++item) {
    const int row = item / op.groups, first = item % op.groups * size;
    const RowSum input(op.input, row);
    float* values = row_of<float>(op.values, row) + first;
    Vec sum{}, squares{};
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          if (input.size) store(values + offset, input.at(first + offset, lanes), lanes);
          sum += load(values + offset, lanes);
        });
    const float mean = op.centres ? lane_sum(sum) / size : 0;
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec centred = first_lanes(load(values + offset, lanes) - mean, lanes, 0);
          squares = fma(centred, centred, squares);
        });
    const float scale = 1 / __builtin_sqrtf(lane_sum(squares) / size + op.epsilon);
    const float *gains = op.gain + first, *biases = op.bias ? op.bias + first : nullptr;
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec gain = load(gains + offset, lanes) * scale;
          const Vec value = (load(values + offset, lanes) - mean) * gain;
          store(values + offset, biases ? value + load(biases + offset, lanes) : value, lanes);
        });
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
