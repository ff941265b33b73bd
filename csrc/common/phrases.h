// Finds phrases in what a hypothesis has produced. A phrase is its length, then its ids.
#pragma once

#include "common/portable.h"
#include "common/search.h"

namespace pys2s {

// A view of a sequence of token ids.
struct Tokens {
  const int* ids;
  int size;
};

// The tokens of a row's hypothesis, from step `from` up to `step`.
PYS2S_INLINE Tokens past_of(const Search& search, int row, int step, int from = 0) {
  return {search.current.past + int64_t{row} * search.longest_limit + from, step - from};
}

PYS2S_INLINE bool ends_with(const Tokens& tokens, const int* ids, int size) {
  if (size > tokens.size) return false;
  for (int i = size - 1; i >= 0; --i) {
    if (tokens.ids[tokens.size - size + i] != ids[i]) return false;
  }
  return true;
}

PYS2S_INLINE bool contains(const Tokens& tokens, const int* ids, int size) {
  for (int end = size; end <= tokens.size; ++end) {
    if (ends_with({tokens.ids, end}, ids, size)) return true;
  }
  return false;
}

// The length of the longest prefix of the phrase that ends `tokens` followed by `next`.
PYS2S_INLINE int matched_after(const Tokens& tokens, int next, const int* phrase) {
  int size = phrase[0];
  while (size > 0 && !(phrase[size] == next && ends_with(tokens, phrase + 1, size - 1))) --size;
  return size;
}

// Counts the tokens of required phrases that a hypothesis has once `next` is appended: all those of
// complete phrases, plus the longest partial match. `met` has a bit for each phrase that was
// already complete.
PYS2S_INLINE int phrase_progress(const Search& search, const Sentence& sentence,
                                 const Tokens& tokens, uint64_t met, int next) {
  const int* phrases = search.inputs.phrases;
  int complete = 0, partial = 0;
  for (int at = sentence.phrase_offset; at < sentence.phrase_end;
       at += phrases[at] + 1, met >>= 1) {
    const int matched = met & 1 ? phrases[at] : matched_after(tokens, next, phrases + at);
    if (matched == phrases[at]) {
      complete += matched;
    } else if (matched > partial) {
      partial = matched;
    }
  }
  return complete + partial;
}

}  // namespace pys2s
