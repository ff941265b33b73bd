// Applies a sentence's edits (common/edits.h) to its ranked extensions: the repetition penalty,
// required phrases and sampling.
//
// Each device supplies a Ranker. It is a thread group (common/portable.h) with the methods below.
// One thread may call the first on its own; all must call the others together.
//
//   Extension extend(beam, token)    one extension, excluded or not
//   int best_of(beam, wanted, out)   a row's best extensions that are not excluded
//   ... and what common/sampling.h asks for
#pragma once

#include "common/sampling.h"

namespace pys2s {

// With required phrases, each row adds this many of its best extensions to the pool of candidates,
// since one of them may be EOS.
constexpr int kBestOfRow = 2;

PYS2S_INLINE const Extension& extension_of(const Extension& extension) { return extension; }
PYS2S_INLINE const Extension& extension_of(const Pooled& pooled) { return pooled.extension; }

// Inserts an entry into a ranked list of at most `room`, and returns the new count. An entry that
// is already there, or whose rank key is zero, is left out.
template <class Entry>
PYS2S_INLINE int insert_ranked(Entry* list, int count, int room, const Entry& entry) {
  const uint64_t key = rank_key(extension_of(entry));
  int place = count;
  while (place > 0 && key > rank_key(extension_of(list[place - 1]))) --place;
  if (!key || place == room || (place > 0 && key == rank_key(extension_of(list[place - 1]))))
    return count;
  if (count < room) ++count;
  for (int i = count - 1; i > place; --i) list[i] = list[i - 1];
  list[place] = entry;
  return count;
}

// Dynamic beam allocation: picks `candidates` from the ranked pool, and returns their number.
// Extensions that are equally far with the required phrases form a bank. The banks give one
// extension each in rounds, the furthest bank first, so one hypothesis gains a token of the phrases
// at every step.
PYS2S_INLINE int allocate_beam(const Search& search, const SentenceStep& state, Pooled* pool,
                               int size, Extension* candidates) {
  const Sentence& sentence = state.sentence;
  int furthest = 0, required = 0;
  for (int at = sentence.phrase_offset; at < sentence.phrase_end;) {
    required += search.inputs.phrases[at];
    at += search.inputs.phrases[at] + 1;
  }
  for (int i = 0; i < size; ++i) {
    const int row = state.progress.first_row + pool[i].extension.beam;
    const int progress =
        phrase_progress(search, sentence, past_of(search, row, state.step, sentence.prompt),
                        search.edits.rows[row].met, pool[i].extension.token);
    int earlier = i - 1;
    while (earlier >= 0 && pool[earlier].progress != progress) --earlier;
    pool[i].progress = progress;
    pool[i].round = earlier < 0 ? 0 : pool[earlier].round + 1;
    if (progress > furthest) furthest = progress;
  }
  // At the limit, a hypothesis that lacks a phrase finishes only if nothing else does.
  const bool only_complete =
      state.step + 1 == sentence.limit && (furthest == required || state.progress.finished);
  int count = 0;
  for (int pass = 0; pass < 2 * search.candidates; ++pass) {
    for (int i = 0; i < size && count < search.candidates; ++i) {
      const Pooled& entry = pool[i];
      // Each round has two passes: the furthest bank's, then the other banks'.
      const int own_pass = 2 * entry.round + (entry.progress == furthest ? 0 : 1);
      if (own_pass == pass && (!only_complete || entry.progress == required))
        candidates[count++] = entry.extension;
    }
  }
  return count;
}

// Chooses the candidates of a sentence with required phrases. It pools the best extensions overall,
// each row's best, and those that continue a phrase, then allocates the beam among them. Only lane
// 0 gets the new count.
template <class Ranker>
PYS2S_DEVICE int rank_with_phrases(Ranker& ranker, const Search& search, const SentenceStep& state,
                                   Extension* candidates, int count) {
  const Edits& edits = search.edits;
  Pooled* pool = edits.pool + int64_t{state.s} * edits.pool_room;
  const bool leader = ranker.lane() == 0;
  int size = 0;
  for (; leader && size < count; ++size) pool[size] = {candidates[size], 0, 0};
  for (int beam = 0; beam < state.progress.live; ++beam) {
    ranker.sync();
    const int found = ranker.best_of(beam, kBestOfRow, candidates);
    if (!leader) continue;
    const int row = state.progress.first_row + beam;
    const Offer* offers = offers_of(edits, row);
    for (int i = 0; i < found; ++i)
      size = insert_ranked(pool, size, edits.pool_room, {candidates[i], 0, 0});
    for (int i = 0; i < edits.rows[row].offers && offers[i].required; ++i)
      size = insert_ranked(pool, size, edits.pool_room, {offers[i].extension, 0, 0});
  }
  return leader ? allocate_beam(search, state, pool, size, candidates) : 0;
}

// Scores each row's offers and merges them into `candidates`, the best extensions that are not
// excluded. Then it samples, or enforces the required phrases. Only lane 0 gets the new count.
template <class Ranker>
PYS2S_DEVICE int apply_edits(Ranker& ranker, const Search& search, const SentenceStep& state,
                             const Matrix& own, Extension* candidates, int count) {
  const Edits& edits = search.edits;
  const int first_row = state.progress.first_row;
  for (int beam = 0; beam < state.progress.live; ++beam) {
    Offer* offers = offers_of(edits, first_row + beam);
    for (int i = ranker.lane(); i < edits.rows[first_row + beam].offers; i += ranker.lanes()) {
      Extension extension = ranker.extend(beam, offers[i].extension.token);
      const float log_prob =
          own.data ? row_of<float>(own, first_row + beam)[extension.token] : extension.log_prob;
      // Scores that are taken as given may be positive, and a penalty must lower those too.
      extension.total += ((log_prob < 0 ? offers[i].scale : 1 / offers[i].scale) - 1) * log_prob;
      offers[i].extension = extension;
    }
  }
  ranker.sync();
  for (int beam = 0; ranker.lane() == 0 && beam < state.progress.live; ++beam) {
    const Offer* offers = offers_of(edits, first_row + beam);
    for (int i = 0; i < edits.rows[first_row + beam].offers; ++i)
      count = insert_ranked(candidates, count, search.candidates, offers[i].extension);
  }
  if (edits.sampling) return draw_extension(ranker, search, state, candidates, count);
  if (state.sentence.phrase_end == state.sentence.phrase_offset) return count;
  return rank_with_phrases(ranker, search, state, candidates, count);
}

// Replaces the extensions' log-probabilities by the model's own, if a language model was fused with
// it. Their totals keep the fused scores.
PYS2S_INLINE void restore_log_probs(const Matrix& own, const SentenceStep& state,
                                    Extension* extensions, int count) {
  for (int i = 0; own.data && i < count; ++i)
    extensions[i].log_prob =
        row_of<float>(own, state.progress.first_row + extensions[i].beam)[extensions[i].token];
}

}  // namespace pys2s
