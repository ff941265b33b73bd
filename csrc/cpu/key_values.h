// The keys and values that one attention layer keeps during a search.
#pragma once

#include <memory>

#include "cpu/aligned.h"
#include "cpu/kernels.h"

namespace pys2s::cpu {

// Holds those of the source tokens, or else those of the hypotheses' tokens. It grows as needed.
class KeyValues {
 public:
  KeyValues(int heads, int head_size, bool int16);

  const HeadLayout layout;
  // The bytes of one head's key and value, and of all the heads'.
  const int64_t pair_bytes, token_bytes;

  // Makes room for a batch's source tokens.
  void reserve_source(int tokens);
  // Where a sentence's tokens begin. They are ordered by head, and then by position.
  char* source(const Sentence& sentence) {
    return source_.get() + sentence.source_offset * token_bytes;
  }

  // Gives each live hypothesis its parent's tokens, and room for one more. Nothing is copied but
  // pointers, and the room of tokens that no live hypothesis has is used again.
  void extend_hypotheses(const Search& search);
  // Where each token of a hypothesis is stored, ordered by head.
  char* const* tokens_of(int row) const { return &tokens_[int64_t{row} * length_]; }

 private:
  void add_slots();

  std::unique_ptr<char[]> source_;
  int source_tokens_ = 0;

  // A slot is the room for one token of a hypothesis.
  std::vector<std::unique_ptr<char[]>> blocks_;
  std::vector<char*> slots_;
  std::vector<char> is_used_;
  std::vector<int> paths_, old_paths_;  // [rows][length_]: the slot of each token
  std::vector<char*> tokens_;           // the same, as pointers
  int length_ = 0;
};

}  // namespace pys2s::cpu
