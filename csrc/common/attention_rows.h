// Which rows attend to which positions, in a search or over a grid.
#pragma once

#include "common/beam.h"
#include "common/ops.h"

namespace pys2s {

struct AttentionRows {
  int first_row, rows;
  int first_position, length;
  int64_t weights_offset;  // of the first row; the others follow
  const float* bias;
};

PYS2S_INLINE int attending_sentences(const Attend& op) {
  return op.grid.sentences ? op.grid.sentences : op.search.current.counts->sentences;
}

PYS2S_INLINE int longest_attention(const Attend& op) {
  return op.grid.sentences ? op.grid.time : op.search.longest_source;
}

// A slot past the last sentence has no rows.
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
  const Progress progress = search.progress[s];
  return {progress.first_row,
          progress.live,
          sentence.source_offset,
          sentence.source_length,
          attention_offset(search, sentence, counts.step, 0),
          nullptr};
}

// One score's gradient, passed back to a column of its query, of its key and of the energy.
template <class Math, class V>
PYS2S_INLINE void retreat_score(Score score, V d_score, V query, V key, V energy, V& d_query,
                                V& d_key, V& d_energy) {
  if (score == Score::dot) {
    d_query += d_score * key;
    d_key += d_score * query;
    return;
  }
  const V mixed = Math::tanh(query + key), d_sum = d_score * energy * (1.f - mixed * mixed);
  d_query += d_sum;
  d_key += d_sum;
  d_energy += d_score * mixed;
}

}  // namespace pys2s
