// The rules of beam search (docs/definitions.md), for the CPU and for CUDA. Sentences may advance
// at the same time.
#pragma once

#include <math.h>

#include "common/portable.h"
#include "common/search.h"

namespace pys2s {

PYS2S_INLINE int reserve(int* counter, int amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd(counter, amount);
#else
  return (*counter += amount) - amount;
#endif
}

// Gives sentence `s` its one first row. `lanes` workers share the copying.
PYS2S_INLINE void start_sentence(const Search& search, int s, int lane, int lanes) {
  const Inputs &from = search.staged, &to = search.inputs;
  const Header header = *from.header;
  const Sentence sentence = from.sentences[s];
  if (s >= header.sentences) return;
  for (int i = lane; to.source_ids && i < sentence.source_length; i += lanes) {
    to.source_ids[sentence.source_offset + i] = from.source_ids[sentence.source_offset + i];
  }
  for (int i = lane; i < sentence.forced; i += lanes) {
    to.forced_ids[sentence.step_offset + i] = from.forced_ids[sentence.step_offset + i];
  }
  for (int i = lane + (s ? sentence.phrase_offset : 0); i < sentence.phrase_end; i += lanes) {
    to.phrases[i] = from.phrases[i];
  }
  if (lane != 0) return;
  const Rows& rows = search.current;
  if (s == 0) {
    *to.header = header;
    *rows.counts = {header.sentences, header.sentences, header.sentences, 0};
  }
  to.sentences[s] = sentence;
  search.progress[s] = {s, 1, 0};
  rows.token[s] = search.first_token;
  rows.parent[s] = rows.sentence[s] = rows.live_sentences[s] = s;
  rows.total[s] = 0;
  if (rows.distinct_parents) rows.distinct_parents[s] = s;
}

// Call once a step, before any sentence advances.
PYS2S_INLINE void clear_next_rows(const Search& search) {
  *search.next.counts = {0, 0, 0, search.current.counts->step + 1};
}

PYS2S_INLINE bool is_eos(const Search& search, int token) {
  bool found = false;
  for (int i = 0; i < kMostEos && search.eos[i] >= 0; ++i) found |= token == search.eos[i];
  return found;
}

// The tokens that no row may choose at one step; -1 where unused. Edits take its place.
struct Mask {
  static constexpr int kSize = kMostBanned + 1;
  int tokens[kSize];
};

PYS2S_INLINE Mask no_mask() { return {{-1, -1, -1, -1}}; }

PYS2S_INLINE Mask mask_at(const Search& search, int step) {
  if (search.edits.hidden) return no_mask();
  const bool too_short = step < search.inputs.header->settings.min_length;
  return {{search.banned[0], search.banned[1], search.banned[2], too_short ? search.eos[0] : -1}};
}

PYS2S_INLINE bool is_masked(const Mask& mask, int token) {
  return token == mask.tokens[0] || token == mask.tokens[1] || token == mask.tokens[2] ||
         token == mask.tokens[3];
}

PYS2S_INLINE uint32_t* hidden_of(const Edits& edits, int row) {
  return edits.hidden + int64_t{row} * edits.hidden_words;
}

PYS2S_INLINE bool is_hidden(const uint32_t* hidden, int token) {
  return hidden[token / 32] >> token % 32 & 1;
}

// Orders a sentence's extensions, the greatest first: by total, then by the lower beam, then by the
// lower token. Zero is no candidate.
PYS2S_INLINE uint64_t rank_key(const Extension& link) {
  uint32_t bits;
  __builtin_memcpy(&bits, &link.total, sizeof bits);
  bits ^= bits >> 31 ? ~0u : 1u << 31;
  const uint32_t place = link.beam << kTokenBits | link.token;
  return link.total > -INFINITY ? uint64_t{bits} << 32 | ~place : 0;
}

PYS2S_INLINE int beam_of(uint64_t key) { return ~static_cast<uint32_t>(key) >> kTokenBits; }
PYS2S_INLINE int token_of(uint64_t key) { return ~key & ((1 << kTokenBits) - 1); }

// Inserts into a list of the best `size`; on a tie the earlier stays ahead. Returns the new count.
PYS2S_INLINE int insert_ending(Finished* endings, int count, int size, const Finished& ending) {
  int place = count;
  for (; place > 0 && ending.score > endings[place - 1].score; --place) {
    if (place < size) endings[place] = endings[place - 1];
  }
  if (place < size) endings[place] = ending;
  return count < size ? count + 1 : size;
}

// Makes rows of the next step for `live` extensions, and returns the first.
PYS2S_INLINE int append_rows(const Search& search, int s, int first_parent, const Extension* links,
                             int live) {
  const Rows& next = search.next;
  const int first = reserve(&next.counts->rows, live);
  next.live_sentences[reserve(&next.counts->sentences, 1)] = s;
  for (int i = 0; i < live; ++i) {
    const Extension link = links[i];
    next.token[first + i] = link.token;
    next.parent[first + i] = first_parent + link.beam;
    next.sentence[first + i] = s;
    next.total[first + i] = link.total;
    if (!next.distinct_parents) continue;
    bool seen = false;
    for (int j = 0; j < i; ++j) seen |= links[j].beam == link.beam;
    if (!seen) next.distinct_parents[reserve(&next.counts->parents, 1)] = first_parent + link.beam;
  }
  return first;
}

// What a sentence's step depends on. A GPU fetches it early, and ranks the extensions meanwhile.
struct SentenceStep {
  int s, step;
  Sentence sentence;
  Progress progress;
  float length_penalty;
  Stopping stopping;
};

PYS2S_INLINE SentenceStep step_of(const Search& search, int s) {
  const Settings& settings = search.inputs.header->settings;
  const Sentence sentence = search.inputs.sentences[s];
  const bool has_phrases = sentence.phrase_end > sentence.phrase_offset;
  return {s,
          search.current.counts->step,
          sentence,
          search.progress[s],
          has_phrases ? settings.phrase_length_penalty : settings.length_penalty,
          settings.stopping};
}

// The token that this turn must take, or -1 when searching.
PYS2S_INLINE int forced_token(const Search& search, const SentenceStep& turn) {
  const Sentence& sentence = turn.sentence;
  return turn.step < sentence.forced ? search.inputs.forced_ids[sentence.step_offset + turn.step]
                                     : -1;
}

// The score of a hypothesis that is `steps` long, its prompt included.
PYS2S_INLINE float score_of(const SentenceStep& turn, float total, int steps) {
  return total / powf(steps - turn.sentence.prompt, turn.length_penalty);
}

PYS2S_INLINE bool could_win(const SentenceStep& turn, float live_total, float score_to_beat) {
  const bool may_grow = turn.stopping == Stopping::never && turn.length_penalty > 0;
  return turn.stopping != Stopping::early &&
         score_of(turn, live_total, may_grow ? turn.sentence.limit : turn.step + 1) > score_to_beat;
}

// Takes a sentence's best extensions in rank order, or a `count` of kNotANumber. Returns how many
// hypotheses to trace: none until the sentence is done.
PYS2S_INLINE int advance_beam(const Search& search, const SentenceStep& turn, Extension* candidates,
                              int count) {
  const int s = turn.s, step = turn.step, beam_size = search.beam_size;
  const Sentence& sentence = turn.sentence;
  const Progress& progress = turn.progress;
  Finished* endings = search.endings + int64_t{s} * search.kept_endings;
  Extension* history = search.history + int64_t{sentence.step_offset + step} * beam_size;
  if (step < sentence.prompt && count != kNotANumber) {
    candidates[0] = {forced_token(search, turn), 0, 0, 0};
    count = 1;
  }

  int live = 0, finished = progress.finished;
  float live_total = -INFINITY;
  for (int rank = 0; rank < count; ++rank) {
    Extension link = candidates[rank];
    if (step + 1 == sentence.limit || (is_eos(search, link.token) && step >= sentence.forced)) {
      if (rank >= beam_size) continue;
      if (search.current.coverage)
        link.total += search.edits.rows[progress.first_row + link.beam].ending_penalty;
      finished = insert_ending(endings, finished, search.kept_endings,
                               {link, score_of(turn, link.total, step + 1), step + 1});
    } else if (live < beam_size) {
      history[live] = candidates[live] = link;
      live_total = fmaxf(live_total, link.total);
      ++live;
    }
  }
  if (live > 0 && (finished < search.patience ||
                   could_win(turn, live_total, endings[search.patience - 1].score))) {
    const int first_row = append_rows(search, s, progress.first_row, candidates, live);
    search.progress[s] = {first_row, live, finished};
    return 0;
  }
  const int kept = finished < search.num_hypotheses ? finished : search.num_hypotheses;
  search.progress[s].live = 0;
  search.outcomes[s] = {step + 1, count == kNotANumber ? kNotANumber : kept};
  return kept;
}

PYS2S_INLINE Extension* path_of(const Search& search, const Sentence& sentence, int hypothesis) {
  return search.paths + int64_t{sentence.step_offset} * search.num_hypotheses +
         int64_t{hypothesis} * sentence.limit;
}

// Follows the back-pointers of a finished hypothesis and writes it out for the host.
PYS2S_INLINE void trace_hypothesis(const Search& search, int s, int hypothesis) {
  const Sentence sentence = search.inputs.sentences[s];
  const Finished ending = search.endings[int64_t{s} * search.kept_endings + hypothesis];
  search.best[int64_t{s} * search.num_hypotheses + hypothesis] = ending;
  Extension* path = path_of(search, sentence, hypothesis);
  Extension link = ending.last;
  for (int step = ending.length - 1; step > 0; --step) {
    path[step] = link;
    link = search.history[int64_t{sentence.step_offset + step - 1} * search.beam_size + link.beam];
  }
  path[0] = link;
}

// Where the attention weights of one row go, in a ragged [sentence][step][beam][source] buffer.
PYS2S_INLINE int64_t attention_offset(const Search& search, const Sentence& sentence, int step,
                                      int beam) {
  return sentence.attention_offset +
         (int64_t{step} * search.beam_size + beam) * sentence.source_length;
}

}  // namespace pys2s
