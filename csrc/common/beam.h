// The rules of beam search (docs/definitions.md), for the CPU and for CUDA. On CUDA, different
// sentences advance concurrently.
#pragma once

#include <math.h>

#include "common/portable.h"
#include "common/search.h"

namespace pys2s {

// Adds to a counter and returns its old value. It is atomic only on CUDA.
PYS2S_INLINE int fetch_add(int* counter, int amount) {
#ifdef __CUDA_ARCH__
  return atomicAdd(counter, amount);
#else
  return (*counter += amount) - amount;
#endif
}

// Copies sentence `s` from the staged inputs, and gives it its first row. `lanes` threads share the
// copying, and `lane` is this one's index.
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

// Empties the next step's rows. Call once a step, before any sentence advances.
PYS2S_INLINE void clear_next_rows(const Search& search) {
  *search.next.counts = {0, 0, 0, search.current.counts->step + 1};
}

PYS2S_INLINE bool is_eos(const Search& search, int token) {
  bool found = false;
  for (int i = 0; i < kMostEos && search.eos[i] >= 0; ++i) found |= token == search.eos[i];
  return found;
}

// The tokens that no row may choose at one step; -1 where unused.
struct Mask {
  static constexpr int kSize = kMostBanned + 1;
  int tokens[kSize];
};

PYS2S_INLINE Mask no_mask() { return {{-1, -1, -1, -1}}; }

// Masks the banned tokens, and EOS before the minimum length. With edits the mask is empty, since
// each row's excluded tokens include these.
PYS2S_INLINE Mask mask_at(const Search& search, int step) {
  if (search.edits.excluded) return no_mask();
  const bool too_short = step < search.inputs.header->settings.min_length;
  return {{search.banned[0], search.banned[1], search.banned[2], too_short ? search.eos[0] : -1}};
}

PYS2S_INLINE bool is_masked(const Mask& mask, int token) {
  return token == mask.tokens[0] || token == mask.tokens[1] || token == mask.tokens[2] ||
         token == mask.tokens[3];
}

// A row's bit mask of the tokens that are excluded from the ranking.
PYS2S_INLINE uint32_t* excluded_of(const Edits& edits, int row) {
  return edits.excluded + int64_t{row} * edits.excluded_ints;
}

PYS2S_INLINE bool is_excluded(const uint32_t* excluded, int token) {
  return excluded[token / 32] >> token % 32 & 1;
}

// Packs an extension into a sort key, where greater is better: by total, then by the lower beam,
// then by the lower token. A total of minus infinity or NaN gives zero, which means no candidate.
PYS2S_INLINE uint64_t rank_key(const Extension& extension) {
  uint32_t bits;
  __builtin_memcpy(&bits, &extension.total, sizeof bits);
  // Maps floats to unsigned integers that have the same order.
  bits ^= bits >> 31 ? ~0u : 1u << 31;
  const uint32_t place = extension.beam << kTokenBits | extension.token;
  return extension.total > -INFINITY ? uint64_t{bits} << 32 | ~place : 0;
}

PYS2S_INLINE int beam_of(uint64_t key) { return ~static_cast<uint32_t>(key) >> kTokenBits; }
PYS2S_INLINE int token_of(uint64_t key) { return ~key & ((1 << kTokenBits) - 1); }

// Inserts a finished hypothesis into a sorted list of the best `size`, and returns the new count.
// On a tie the earlier stays ahead.
PYS2S_INLINE int insert_ending(Finished* endings, int count, int size, const Finished& ending) {
  int place = count;
  for (; place > 0 && ending.score > endings[place - 1].score; --place) {
    if (place < size) endings[place] = endings[place - 1];
  }
  if (place < size) endings[place] = ending;
  return count < size ? count + 1 : size;
}

// Appends `live` extensions of sentence `s` to the next step's rows, and returns the first row.
PYS2S_INLINE int append_rows(const Search& search, int s, int first_parent,
                             const Extension* extensions, int live) {
  const Rows& next = search.next;
  const int first = fetch_add(&next.counts->rows, live);
  next.live_sentences[fetch_add(&next.counts->sentences, 1)] = s;
  for (int i = 0; i < live; ++i) {
    const Extension extension = extensions[i];
    next.token[first + i] = extension.token;
    next.parent[first + i] = first_parent + extension.beam;
    next.sentence[first + i] = s;
    next.total[first + i] = extension.total;
    if (!next.distinct_parents) continue;
    bool seen = false;
    for (int j = 0; j < i; ++j) seen |= extensions[j].beam == extension.beam;
    if (!seen)
      next.distinct_parents[fetch_add(&next.counts->parents, 1)] = first_parent + extension.beam;
  }
  return first;
}

// How many of a sentence's first steps do not count in its length.
PYS2S_INLINE int uncounted_steps(const Settings& settings, const Sentence& sentence) {
  return settings.counts_prompt ? 0 : sentence.prompt;
}

// Whether the sentence's last allowed token is EOS, at no cost to its score.
PYS2S_INLINE bool has_forced_eos(const Settings& settings, const Sentence& sentence) {
  return settings.forces_eos && sentence.forced < sentence.limit &&
         sentence.phrase_end == sentence.phrase_offset;
}

// The state of sentence `s` at the current step. It is a copy, so that a GPU can load it early and
// rank the extensions meanwhile.
struct SentenceStep {
  int s, step;
  Sentence sentence;
  BeamState progress;
  float length_penalty;
  Stopping stopping;
  int uncounted_steps;
  bool forces_eos;
};

PYS2S_INLINE SentenceStep sentence_step(const Search& search, int s) {
  const Settings& settings = search.inputs.header->settings;
  const Sentence sentence = search.inputs.sentences[s];
  const bool has_phrases = sentence.phrase_end > sentence.phrase_offset;
  return {s,
          search.current.counts->step,
          sentence,
          search.progress[s],
          has_phrases ? settings.phrase_length_penalty : settings.length_penalty,
          settings.stopping,
          uncounted_steps(settings, sentence),
          has_forced_eos(settings, sentence)};
}

// The token that the sentence must take at this step, or -1 if it is free to choose.
PYS2S_INLINE int forced_token(const Search& search, const SentenceStep& state) {
  const Sentence& sentence = state.sentence;
  return state.step < sentence.forced ? search.inputs.forced_ids[sentence.step_offset + state.step]
                                      : -1;
}

// The length-normalised score of a hypothesis that is `steps` long, its prompt included.
PYS2S_INLINE float score_of(const SentenceStep& state, float total, int steps) {
  return total / powf(steps - state.uncounted_steps, state.length_penalty);
}

// Whether the stopping rule lets the best live hypothesis go on against `score_to_beat`.
PYS2S_INLINE bool could_win(const SentenceStep& state, float live_total, float score_to_beat) {
  const bool may_grow = state.stopping == Stopping::never && state.length_penalty > 0;
  return state.stopping != Stopping::early &&
         score_of(state, live_total, may_grow ? state.sentence.limit : state.step + 1) >
             score_to_beat;
}

// Takes one step of beam search for a sentence: each candidate finishes, becomes a row of the next
// step, or is dropped. `candidates` are in rank order and are overwritten; `count` may be
// kNotANumber. Returns how many hypotheses to trace: none until the sentence is done.
PYS2S_INLINE int advance_beam(const Search& search, const SentenceStep& state,
                              Extension* candidates, int count) {
  const int s = state.s, step = state.step, beam_size = search.beam_size;
  const Sentence& sentence = state.sentence;
  const BeamState& progress = state.progress;
  Finished* endings = search.endings + int64_t{s} * search.kept_endings;
  Extension* history = search.history + int64_t{sentence.step_offset + step} * beam_size;
  if (step < sentence.prompt && count != kNotANumber) {
    candidates[0] = {forced_token(search, state), 0, 0, 0};
    count = 1;
  } else if (state.forces_eos && step + 1 == sentence.limit && count != kNotANumber) {
    for (count = 0; count < progress.live; ++count)
      candidates[count] = {search.eos[0], count, 0,
                           search.current.total[progress.first_row + count]};
  }

  int live = 0, finished = progress.finished;
  float live_total = -INFINITY;
  for (int rank = 0; rank < count; ++rank) {
    Extension extension = candidates[rank];
    if (step + 1 == sentence.limit ||
        (is_eos(search, extension.token) && step >= sentence.forced)) {
      if (rank >= beam_size) continue;
      if (search.current.coverage)
        extension.total += search.edits.rows[progress.first_row + extension.beam].ending_penalty;
      finished = insert_ending(endings, finished, search.kept_endings,
                               {extension, score_of(state, extension.total, step + 1), step + 1});
    } else if (live < beam_size) {
      history[live] = candidates[live] = extension;
      live_total = fmaxf(live_total, extension.total);
      ++live;
    }
  }
  if (live > 0 && (finished < search.patience ||
                   could_win(state, live_total, endings[search.patience - 1].score))) {
    const int first_row = append_rows(search, s, progress.first_row, candidates, live);
    search.progress[s] = {first_row, live, finished};
    return 0;
  }
  const int kept = finished < search.num_hypotheses ? finished : search.num_hypotheses;
  search.progress[s].live = 0;
  search.outcomes[s] = {step + 1, count == kNotANumber ? kNotANumber : kept};
  return kept;
}

// Where the tokens of one of a sentence's results are stored.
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
  Extension extension = ending.last;
  for (int step = ending.length - 1; step > 0; --step) {
    path[step] = extension;
    extension =
        search
            .history[int64_t{sentence.step_offset + step - 1} * search.beam_size + extension.beam];
  }
  path[0] = extension;
}

// Where the attention weights of one row go, in a ragged [sentence][step][beam][source] buffer.
PYS2S_INLINE int64_t attention_offset(const Search& search, const Sentence& sentence, int step,
                                      int beam) {
  return sentence.attention_offset +
         (int64_t{step} * search.beam_size + beam) * sentence.source_length;
}

}  // namespace pys2s
