// The parts of attention that both devices share: which rows attend to which source positions, and
// the gradient of a score.
#pragma once

#include "common/beam.h"
#include "common/ops.h"

namespace pys2s {

// One sentence's query rows, and the source positions that they attend to.
struct AttentionRows {
  int first_row, rows;
  int first_position, length;
  int64_t weights_offset;  // of the first row; the others follow
  const float* bias;       // added to each position's score; may be null
};

PYS2S_INLINE int attending_sentences(const Attend& op) {
  return op.grid.sentences ? op.grid.sentences : op.search.current.counts->sentences;
}

// The most source positions that any row attends to.
PYS2S_INLINE int longest_attention(const Attend& op) {
  return op.grid.sentences ? op.grid.time : op.search.longest_source;
}

// Returns the rows and positions of the `slot`-th sentence, of the grid or of the search's live
// sentences. A slot past the last sentence has no rows.
PYS2S_INLINE AttentionRows attention_rows(const Attend& op, int slot) {
  if (const Grid& grid = op.grid; grid.sentences) {
    return {slot * grid.queries,
            slot < grid.sentences ? grid.queries : 0,
            slot * grid.time,
            grid.time,
            int64_t{slot} * grid.queries * grid.time,
            grid.bias ? grid.bias + int64_t{slot} * grid.time : nullptr};
  }
  const Search& search = op.search;
  const int s = search.current.live_sentences[slot];
  const Counts counts = *search.current.counts;
  if (slot >= counts.sentences) return {};
  const Sentence& sentence = search.inputs.sentences[s];
  const BeamState progress = search.progress[s];
  return {progress.first_row,
          progress.live,
          sentence.source_offset,
          sentence.source_length,
          attention_offset(search, sentence, counts.step, 0),
          nullptr};
}

// Backpropagates one score's gradient, adding to the gradients of a column of its query, of its key
// and of the energy vector.
template <class Math, class V>
PYS2S_INLINE void score_backward(Score score, V d_score, V query, V key, V energy, V& d_query,
                                 V& d_key, V& d_energy) {
  if (score == Score::dot) {
    d_query += d_score * key;
    d_key += d_score * query;
    return;
  }
  const V activated = Math::tanh(query + key),
          d_sum = d_score * energy * (1.f - activated * activated);
  d_query += d_sum;
  d_key += d_sum;
  d_energy += d_score * activated;
}

}  // namespace pys2s
