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
    float* h = row_of<float>(op.h, row);
    float* c = kind == CellKind::lstm ? row_of<float>(op.c, row) : nullptr;
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          Vec input[kGates], hidden[kGates];
          input_sum.gates(input, size, offset, lanes);
          hidden_sum.gates(hidden, size, offset, lanes);
          Vec previous = load(old + offset, lanes);
          store(h + offset, cell_forward<Math, kind>(input, hidden, previous), lanes);
          if constexpr (kind == CellKind::lstm) store(c + offset, previous, lanes);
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

static void add(const Add& op, int rows) {
  for (int row = 0; row < rows; ++row) {
    const RowSum sum(op.sum, row);
    float* out = row_of<float>(op.out, row);
    if (op.activation == Activation::maxout) {
      maxout_row(sum, out, op.out.columns);
      continue;
    }
    for_each_vector(
        op.out.columns, PYS2S_VECTOR_BODY(offset, lanes) {
          store(out + offset, activate(op.activation, sum.at(offset, lanes)), lanes);
        });
  }
}

static void normalize(const LayerNorm& op, int rows) {
  const int size = op.values.columns / op.groups;
  for (int item = 0; item < rows * op.groups; ++item) {
    const int first = item % op.groups * size;
    float* values = row_of<float>(op.values, item / op.groups) + first;
    Vec sum{}, squares{};
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) { sum += load(values + offset, lanes); });
    const float mean = lane_sum(sum) / size;
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec centred = first_lanes(load(values + offset, lanes) - mean, lanes, 0);
          squares = fma(centred, centred, squares);
        });
    const float scale = 1 / __builtin_sqrtf(lane_sum(squares) / size + LayerNorm::kEpsilon);
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) {
          const Vec gain = load(op.gain + first + offset, lanes) * scale;
          store(values + offset, (load(values + offset, lanes) - mean) * gain, lanes);
        });
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
