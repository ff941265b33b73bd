// The Edit op, which applies the search options to one row's step. It hides tokens from the
// ranking, and lists some of those as offers: tokens that common/candidates.h scores separately,
// because they are penalised or continue a required phrase.
#pragma once

#include "common/beam.h"
#include "common/ops.h"
#include "common/phrases.h"

namespace pys2s {

// The least attention that coverage counts, so that its logarithm is finite.
constexpr float kLeastCoverage = 1e-10f;

// One row's excluded tokens and offers, while they are being written.
struct RowEditor {
  uint32_t* excluded;
  Offer* offers;
  RowEdits edits;
};

PYS2S_INLINE void hide(RowEditor& row, int token) {
  if (token >= 0) row.excluded[token / 32] |= 1u << token % 32;
}

// Moves a token from the ranking to the row's offers. A token that is excluded by now stays banned.
PYS2S_INLINE void offer(RowEditor& row, int token, float scale, bool required) {
  if (is_excluded(row.excluded, token)) return;
  hide(row, token);
  row.offers[row.edits.offers++] = {{token, 0, 0, 0}, scale, required};
}

// Hides each token that would complete a suppressed sequence or repeat an n-gram.
PYS2S_INLINE void ban_sequences(const Search& search, const Tokens& past, RowEditor& row) {
  const Header& header = *search.inputs.header;
  const int* phrases = search.inputs.phrases;
  for (int at = 0; at < header.suppressed_end; at += phrases[at] + 1) {
    if (ends_with(past, phrases + at + 1, phrases[at] - 1)) hide(row, phrases[at + phrases[at]]);
  }
  const int size = header.settings.no_repeat_ngram_size;
  for (int first = 0; size > 0 && first + size <= past.size; ++first) {
    if (ends_with(past, past.ids + first, size - 1)) hide(row, past.ids[first + size - 1]);
  }
}

// Offers the next token of each required phrase that the row lacks. Returns whether it lacks any.
PYS2S_INLINE bool offer_phrases(const Edit& op, const Sentence& sentence, const Tokens& past,
                                RowEditor& row) {
  const Search& search = op.search;
  const Tokens produced{past.ids + sentence.prompt, past.size - sentence.prompt};
  const float penalty = search.inputs.header->settings.repetition_penalty;
  bool lacks = false, just_completed = false;
  uint64_t bit = 1;
  for (int at = sentence.phrase_offset; at < sentence.phrase_end; bit <<= 1) {
    const int size = search.inputs.phrases[at], *ids = search.inputs.phrases + at + 1;
    at += size + 1;
    if (contains(produced, ids, size)) {
      row.edits.met |= bit;
      just_completed |= !contains({produced.ids, produced.size - 1}, ids, size);
      continue;
    }
    int begun = size - 1;
    while (begun > 0 && !ends_with(produced, ids, begun)) --begun;
    offer(row, ids[begun], contains(past, ids + begun, 1) ? penalty : 1, true);
    lacks = true;
  }
  // A phrase must not become the start of a longer word.
  for (int i = 0; just_completed && op.continues_word && i < search.edits.excluded_ints; ++i)
    row.excluded[i] |= op.continues_word[i];
  return lacks;
}

// Sets a row's coverage to its parent's plus this step's attention weights.
template <class Threads>
PYS2S_DEVICE void add_coverage(const Edit& op, const Sentence& sentence, int row, int beam) {
  const Search& search = op.search;
  const int step = search.current.counts->step;
  const float* weights = op.attention.data
                             ? row_of<float>(op.attention, row)
                             : op.weights + attention_offset(search, sentence, step, beam);
  const float least = op.attention.data ? 0 : kLeastCoverage;
  const int64_t stride = search.longest_source;
  const float* before = search.next.coverage + search.current.parent[row] * stride;
  for (int t = Threads::lane(); t < sentence.source_length; t += Threads::lanes()) {
    search.current.coverage[row * stride + t] =
        fmaxf(least, weights[t] + (step > sentence.prompt ? before[t] : 0));
  }
}

// The sum of log(min(coverage, 1)) over the source positions. A zero is padding, and is skipped.
PYS2S_INLINE float log_coverage(const float* coverage, int length) {
  float sum = 0;
  for (int t = 0; t < length; ++t) {
    if (coverage[t] > 0 && coverage[t] < 1) sum += logf(fmaxf(coverage[t], kLeastCoverage));
  }
  return sum;
}

// Updates row `r`'s past tokens and coverage, then works out its excluded tokens, its offers and
// its coverage penalty.
template <class Threads>
PYS2S_DEVICE void edit_row(const Edit& op, int r) {
  const Search& search = op.search;
  const Rows& rows = search.current;
  const Edits& edits = search.edits;
  const int s = rows.sentence[r], step = rows.counts->step;
  const Sentence sentence = search.inputs.sentences[s];
  RowEditor row{excluded_of(edits, r), edits.offers + int64_t{r} * edits.offer_room, {}};

  int* ids = rows.past + int64_t{r} * search.longest_limit;
  const int* inherited = search.next.past + int64_t{rows.parent[r]} * search.longest_limit;
  for (int i = Threads::lane(); i < step; i += Threads::lanes())
    ids[i] = i + 1 < step ? inherited[i] : rows.token[r];
  for (int i = Threads::lane(); i < edits.excluded_ints; i += Threads::lanes()) row.excluded[i] = 0;
  if (rows.coverage) add_coverage<Threads>(op, sentence, r, r - search.progress[s].first_row);
  Threads::sync();
  if (Threads::lane() != 0 || step < sentence.prompt) return;

  const Settings& settings = search.inputs.header->settings;
  const Tokens past{ids, step};
  for (int i = 0; i < kMostBanned; ++i) hide(row, search.banned[i]);
  ban_sequences(search, past, row);
  const bool too_short = step - uncounted_steps(settings, sentence) < settings.min_length;
  if (offer_phrases(op, sentence, past, row) || too_short) {
    for (int i = 0; i < kMostEos && search.eos[i] >= 0; ++i) hide(row, search.eos[i]);
  }
  for (int i = 0; settings.repetition_penalty != 1 && i < step; ++i)
    offer(row, ids[i], settings.repetition_penalty, false);
  if (rows.coverage) {
    row.edits.ending_penalty =
        settings.coverage_penalty *
        log_coverage(rows.coverage + int64_t{r} * search.longest_source, sentence.source_length);
  }
  edits.rows[r] = row.edits;
}

}  // namespace pys2s
