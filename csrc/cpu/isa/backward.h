// The gradients of the cells, of attention and of the loss.
#pragma once

#include "common/attention_rows.h"
#include "cpu/isa/matmul.h"

namespace pys2s::cpu::PYS2S_ISA {

template <CellKind kind>
static void cell_backward_rows(const CellBackward& op, int first, int last) {
  constexpr int kGates = gate_count(kind);
  const int size = op.d_previous.columns;
  for (int row = first; row < last; ++row) {
    const RowSum input_sum(op.cell.input, row), hidden_sum(op.cell.hidden, row), d_h(op.d_h, row);
    const float* old = row_of<float>(op.cell.previous, row);
    const float* d_c = op.d_c.data ? row_of<float>(op.d_c, row) : nullptr;
    float *d_input = row_of<float>(op.d_input, row), *d_hidden = row_of<float>(op.d_hidden, row);
    float* d_old = row_of<float>(op.d_previous, row);
    for_each_span(
        size, PYS2S_SPAN_BODY(span) {
          using Values = typename decltype(span)::Values;
          Values input[kGates], hidden[kGates], d_previous = d_c ? span.load(d_c) : Values{};
          input_sum.gates(input, size, span);
          hidden_sum.gates(hidden, size, span);
          cell_gradients<Math, kind>(input, hidden, span.load(old), d_h.at(span), d_previous);
          span.store(d_old, d_previous);
          PYS2S_UNROLL for (int gate = 0; gate < kGates; ++gate) {
            span.store(d_input + gate * size, input[gate]);
            span.store(d_hidden + gate * size, hidden[gate]);
          }
        });
  }
}

static void cell_backward(const CellBackward& op, int first, int last) {
  if (op.cell.kind == CellKind::gru) {
    cell_backward_rows<CellKind::gru>(op, first, last);
  } else {
    cell_backward_rows<CellKind::lstm>(op, first, last);
  }
}

// Backpropagates the score of one query and one key, adding to their gradients and the energy's.
template <Score score>
static void key_backward(const AttendBackward& op, const RowSum queries, int position,
                         float d_score, float* d_queries, float* d_energies) {
  const float *keys = row_of<float>(op.attend.keys, position), *energies = op.attend.energy;
  float* d_keys = row_of<float>(op.d_keys, position);
  constexpr bool kAdditive = score == Score::additive;
  for_each_vector(
      op.attend.keys.columns, PYS2S_VECTOR_BODY(offset, lanes) {
        Vec d_query = load(d_queries + offset, lanes), d_key = load(d_keys + offset, lanes);
        Vec d_energy = kAdditive ? load(d_energies + offset, lanes) : Vec{};
        score_backward<Math>(
            score, splat(d_score), queries.at(offset, lanes), load(keys + offset, lanes),
            kAdditive ? load(energies + offset, lanes) : Vec{}, d_query, d_key, d_energy);
        store(d_queries + offset, d_query, lanes);
        store(d_keys + offset, d_key, lanes);
        if (kAdditive) store(d_energies + offset, d_energy, lanes);
      });
}

// Computes an Attend's gradients for one sentence. Adds to d_keys, d_values and d_energy. Positions
// without weight have no gradient.
static void attend_backward(const AttendBackward& op, int slot) {
  const Attend& attend = op.attend;
  const AttentionRows at = attention_rows(attend, slot);
  float* d_energy = attend.energy ? row_of<float>(op.d_energy, slot) : nullptr;
  for (int r = 0; r < at.rows; ++r) {
    const int row = at.first_row + r;
    const float* weights = attend.weights + at.weights_offset + int64_t{r} * at.length;
    const float* d_out = row_of<float>(op.d_out, row);
    float* d_scores = op.d_scores + at.weights_offset + int64_t{r} * at.length;
    float mean = 0;
    for (int t = 0; t < at.length; ++t) {
      if (weights[t] == 0) continue;
      float* d_value = row_of<float>(op.d_values, at.first_position + t);
      d_scores[t] +=
          dot(d_out, row_of<float>(attend.values, at.first_position + t), op.d_out.columns);
      mean += weights[t] * d_scores[t];
      for_each_vector(
          op.d_out.columns, PYS2S_VECTOR_BODY(offset, lanes) {
            store(
                d_value + offset,
                fma(splat(weights[t]), load(d_out + offset, lanes), load(d_value + offset, lanes)),
                lanes);
          });
    }
    for (int t = 0; t < at.length; ++t) d_scores[t] = weights[t] * (d_scores[t] - mean);

    const RowSum queries(attend.query, row);
    float* d_query = row_of<float>(op.d_query, row);
    __builtin_memset(d_query, 0, attend.keys.columns * sizeof(float));
    for (int t = 0; t < at.length; ++t) {
      if (weights[t] == 0) continue;
      const auto backward = d_energy ? key_backward<Score::additive> : key_backward<Score::dot>;
      backward(op, queries, at.first_position + t, d_scores[t], d_query, d_energy);
    }
  }
}

// Returns one row's label-smoothed cross-entropy, and overwrites the logits with its gradient.
static float cross_entropy(float* logits, int size, int target, float smoothing) {
  Vec peak = splat(-kInfinity), sum{}, total{};
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec x = load(logits + offset, lanes);
        peak = max(peak, first_lanes(x, lanes, -kInfinity));
        sum += x;
      });
  const float shift = lane_max(peak);
  const float target_logit = (1 - smoothing) * logits[target] + smoothing * lane_sum(sum) / size;
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec weight = first_lanes(Math::exp(load(logits + offset, lanes) - shift), lanes, 0);
        store(logits + offset, weight, lanes);
        total += weight;
      });
  const Vec inverse = splat(1 / lane_sum(total)), spread = splat(-smoothing / size);
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        store(logits + offset, fma(load(logits + offset, lanes), inverse, spread), lanes);
      });
  logits[target] -= 1 - smoothing;
  return shift - target_logit + __builtin_logf(lane_sum(total));
}

}  // namespace pys2s::cpu::PYS2S_ISA
