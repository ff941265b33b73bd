// The rules of beam search (docs/search.md), for the CPU and for CUDA. Sentences may advance at
// the same time.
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
  for (int i = lane; to.forced_ids && i < sentence.limit; i += lanes) {
    to.forced_ids[sentence.step_offset + i] = from.forced_ids[sentence.step_offset + i];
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

// The tokens that may not be chosen at one step; -1 where unused.
struct Mask {
  static constexpr int kSize = 3;
  int tokens[kSize];
};

PYS2S_INLINE Mask mask_at(const Search& search, int step) {
  return {{search.banned[0], search.banned[1], step == 0 ? search.eos : -1}};
}

PYS2S_INLINE bool is_masked(const Mask& mask, int token) {
  return token == mask.tokens[0] || token == mask.tokens[1] || token == mask.tokens[2];
}

// Orders a sentence's extensions, the greatest first: by total, then by the lower beam, then by the
// lower token. Zero is no candidate.
PYS2S_INLINE uint64_t rank_key(const Link& link) {
  uint32_t bits;
  __builtin_memcpy(&bits, &link.total, sizeof bits);
  bits ^= bits >> 31 ? ~0u : 1u << 31;
  const uint32_t place = link.beam << kTokenBits | link.token;
  return link.total > -INFINITY ? uint64_t{bits} << 32 | ~place : 0;
}

PYS2S_INLINE int beam_of(uint64_t key) { return ~static_cast<uint32_t>(key) >> kTokenBits; }
PYS2S_INLINE int token_of(uint64_t key) { return ~key & ((1 << kTokenBits) - 1); }

// Inserts into a list of the best `size`; on a tie the earlier stays ahead. Returns the new count.
PYS2S_INLINE int insert_ending(Ending* endings, int count, int size, const Ending& ending) {
  int place = count;
  for (; place > 0 && ending.score > endings[place - 1].score; --place) {
    if (place < size) endings[place] = endings[place - 1];
  }
  if (place < size) endings[place] = ending;
  return count < size ? count + 1 : size;
}

// Makes rows of the next step for `live` extensions, and returns the first.
PYS2S_INLINE int append_rows(const Search& search, int s, int first_parent, const Link* links,
                             int live) {
  const Rows& next = search.next;
  const int first = reserve(&next.counts->rows, live);
  next.live_sentences[reserve(&next.counts->sentences, 1)] = s;
  for (int i = 0; i < live; ++i) {
    const Link link = links[i];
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
struct Turn {
  int s, step;
  Sentence sentence;
  Progress progress;
  float length_penalty;
};

PYS2S_INLINE Turn turn_of(const Search& search, int s) {
  return {s, search.current.counts->step, search.inputs.sentences[s], search.progress[s],
          search.inputs.header->length_penalty};
}

// The token that scoring must take at this turn, or -1 when searching.
PYS2S_INLINE int forced_token(const Search& search, const Turn& turn) {
  const int* ids = search.inputs.forced_ids;
  return ids ? ids[turn.sentence.step_offset + turn.step] : -1;
}

// Takes a sentence's best extensions in rank order, or a `count` of kNotANumber. Returns how many
// hypotheses to trace: none until the sentence is done.
PYS2S_INLINE int advance_beam(const Search& search, const Turn& turn, Link* candidates, int count) {
  const auto& [s, step, sentence, progress, length_penalty] = turn;
  const int beam_size = search.beam_size;
  const auto score = [length = step + 1.f, power = length_penalty](const Link& link) {
    return link.total / powf(length, power);
  };
  Ending* endings = search.endings + int64_t{s} * beam_size;
  Link* history = search.history + int64_t{sentence.step_offset + step} * beam_size;

  int live = 0, finished = progress.finished;
  for (int rank = 0; rank < count; ++rank) {
    const Link link = candidates[rank];
    if (step + 1 == sentence.limit || (link.token == search.eos && !search.inputs.forced_ids)) {
      if (rank >= beam_size) continue;
      finished = insert_ending(endings, finished, beam_size, {link, score(link), step + 1});
    } else if (live < beam_size) {
      history[live] = candidates[live] = link;
      ++live;
    }
  }
  if (live > 0 && (finished < beam_size || score(candidates[0]) > endings[beam_size - 1].score)) {
    const int first_row = append_rows(search, s, progress.first_row, candidates, live);
    search.progress[s] = {first_row, live, finished};
    return 0;
  }
  const int kept = finished < search.num_hypotheses ? finished : search.num_hypotheses;
  search.outcomes[s] = {step + 1, count == kNotANumber ? kNotANumber : kept};
  return kept;
}

PYS2S_INLINE Link* path_of(const Search& search, const Sentence& sentence, int hypothesis) {
  return search.paths + int64_t{sentence.step_offset} * search.num_hypotheses +
         int64_t{hypothesis} * sentence.limit;
}

// Follows the back-pointers of a finished hypothesis and writes it out for the host.
PYS2S_INLINE void trace_hypothesis(const Search& search, int s, int hypothesis) {
  const Sentence sentence = search.inputs.sentences[s];
  const Ending ending = search.endings[int64_t{s} * search.beam_size + hypothesis];
  search.best[int64_t{s} * search.num_hypotheses + hypothesis] = ending;
  Link* path = path_of(search, sentence, hypothesis);
  Link link = ending.last;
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
