// Amends a sentence's ranked extensions by its edits. Each device brings a Ranker, which is a crew
// with these, the first for one lane and the rest for all:
//
//   Extension extend(beam, token)    one extension, hidden or not
//   int best_of(beam, wanted, out)   a row's best extensions that are not hidden
//   ... and what common/sampling.h asks for
#pragma once

#include "common/sampling.h"

namespace pys2s {

// Besides the best of all, each row brings this many to the banks; one of them may be EOS.
constexpr int kBestOfRow = 2;

PYS2S_INLINE const Extension& link_of(const Extension& link) { return link; }
PYS2S_INLINE const Extension& link_of(const Pooled& pooled) { return pooled.link; }

// Inserts into a ranked list of at most `room`, unless it is there. Returns the new count.
template <class Entry>
PYS2S_INLINE int insert_ranked(Entry* list, int count, int room, const Entry& entry) {
  const uint64_t key = rank_key(link_of(entry));
  int place = count;
  while (place > 0 && key > rank_key(link_of(list[place - 1]))) --place;
  if (!key || place == room || (place > 0 && key == rank_key(link_of(list[place - 1]))))
    return count;
  count += count < room;
  for (int i = count - 1; i > place; --i) list[i] = list[i - 1];
  list[place] = entry;
  return count;
}

// Extensions that are equally far with the required phrases form a bank, and the banks take turns
// at the beam, the furthest first. So one hypothesis gains a token of the phrases at every step.
PYS2S_INLINE int deal_from_banks(const Search& search, const SentenceStep& turn, Pooled* pool,
                                 int size, Extension* candidates) {
  const Sentence& sentence = turn.sentence;
  int furthest = 0, whole = 0;
  for (int at = sentence.phrase_offset; at < sentence.phrase_end;) {
    whole += search.inputs.phrases[at];
    at += search.inputs.phrases[at] + 1;
  }
  for (int i = 0; i < size; ++i) {
    const int row = turn.progress.first_row + pool[i].link.beam;
    const int progress =
        phrase_progress(search, sentence, past_of(search, row, turn.step, sentence.prompt),
                        search.edits.rows[row].met, pool[i].link.token);
    int earlier = i - 1;
    while (earlier >= 0 && pool[earlier].progress != progress) --earlier;
    pool[i].progress = progress;
    pool[i].round = earlier < 0 ? 0 : pool[earlier].round + 1;
    if (progress > furthest) furthest = progress;
  }
  // At the limit, a hypothesis that lacks a phrase finishes only if nothing else does.
  const bool only_whole =
      turn.step + 1 == sentence.limit && (furthest == whole || turn.progress.finished);
  int count = 0;
  for (int pass = 0; pass < 2 * search.candidates; ++pass) {
    for (int i = 0; i < size && count < search.candidates; ++i) {
      const Pooled& entry = pool[i];
      if (2 * entry.round + (entry.progress != furthest) == pass &&
          (!only_whole || entry.progress == whole))
        candidates[count++] = entry.link;
    }
  }
  return count;
}

template <class Ranker>
PYS2S_DEVICE int keep_phrases_alive(Ranker& ranker, const Search& search, const SentenceStep& turn,
                                    Extension* candidates, int count) {
  const Edits& edits = search.edits;
  Pooled* pool = edits.pool + int64_t{turn.s} * edits.pool_room;
  const bool leader = ranker.lane() == 0;
  int size = 0;
  for (; leader && size < count; ++size) pool[size] = {candidates[size], 0, 0};
  for (int beam = 0; beam < turn.progress.live; ++beam) {
    ranker.sync();
    const int found = ranker.best_of(beam, kBestOfRow, candidates);
    if (!leader) continue;
    const int row = turn.progress.first_row + beam;
    const Offer* offers = offers_of(edits, row);
    for (int i = 0; i < found; ++i)
      size = insert_ranked(pool, size, edits.pool_room, {candidates[i], 0, 0});
    for (int i = 0; i < edits.rows[row].offers && offers[i].required; ++i)
      size = insert_ranked(pool, size, edits.pool_room, {offers[i].link, 0, 0});
  }
  return leader ? deal_from_banks(search, turn, pool, size, candidates) : 0;
}

// Takes the best extensions that are not hidden. Only lane 0 gets the new count.
template <class Ranker>
PYS2S_DEVICE int apply_edits(Ranker& ranker, const Search& search, const SentenceStep& turn,
                             const Matrix& own, Extension* candidates, int count) {
  const Edits& edits = search.edits;
  const int first_row = turn.progress.first_row;
  for (int beam = 0; beam < turn.progress.live; ++beam) {
    Offer* offers = offers_of(edits, first_row + beam);
    for (int i = ranker.lane(); i < edits.rows[first_row + beam].offers; i += ranker.lanes()) {
      Extension link = ranker.extend(beam, offers[i].link.token);
      const float log_prob =
          own.data ? row_of<float>(own, first_row + beam)[link.token] : link.log_prob;
      // Scores that are taken as given may be positive, and a penalty must lower those too.
      link.total += ((log_prob < 0 ? offers[i].scale : 1 / offers[i].scale) - 1) * log_prob;
      offers[i].link = link;
    }
  }
  ranker.sync();
  for (int beam = 0; ranker.lane() == 0 && beam < turn.progress.live; ++beam) {
    const Offer* offers = offers_of(edits, first_row + beam);
    for (int i = 0; i < edits.rows[first_row + beam].offers; ++i)
      count = insert_ranked(candidates, count, search.candidates, offers[i].link);
  }
  if (edits.sampling) return draw_extension(ranker, search, turn, candidates, count);
  if (turn.sentence.phrase_end == turn.sentence.phrase_offset) return count;
  return keep_phrases_alive(ranker, search, turn, candidates, count);
}

// After fusion, a token's log-probability is still the model's own.
PYS2S_INLINE void restore_log_probs(const Matrix& own, const SentenceStep& turn, Extension* links,
                                    int count) {
  for (int i = 0; own.data && i < count; ++i)
    links[i].log_prob = row_of<float>(own, turn.progress.first_row + links[i].beam)[links[i].token];
}

}  // namespace pys2s
