// Builds the trie of words, and finds word boundaries in scripts without spaces.
#include "ctc/lexicon.h"

#include <algorithm>
#include <utility>

namespace pys2s {
namespace {

// The Unicode blocks of the scripts that are written without spaces.
constexpr std::pair<char32_t, char32_t> kUnspacedBlocks[] = {
    {0x0e00, 0x109f},    // Thai, Lao, Tibetan and Myanmar
    {0x1780, 0x17ff},    // Khmer
    {0x3000, 0x30ff},    // CJK punctuation and kana
    {0x3400, 0x9fff},    // Han
    {0xf900, 0xfaff},    // Han's compatibility forms
    {0xff00, 0xff9f},    // full-width forms and half-width kana
    {0x20000, 0x3ffff},  // rare Han
};

}  // namespace

bool Lexicon::is_unspaced(char32_t letter) const {
  if (never_spaced_) return true;
  if (letter < kUnspacedBlocks[0].first) return false;
  return std::any_of(std::begin(kUnspacedBlocks), std::end(kUnspacedBlocks),
                     [&](auto block) { return block.first <= letter && letter <= block.second; });
}

std::vector<int> Lexicon::add(const std::u32string& word) {
  std::vector<int> path;
  int node = kRoot;
  for (const char32_t letter : word) {
    const int parent = node, fresh = nodes_.size();
    node = edges_.find_or_add(parent, letter, fresh);
    if (node == fresh)
      nodes_.push_back({parent, letter, false, nodes_[parent].has_unspaced || is_unspaced(letter)});
    path.push_back(node);
  }
  nodes_[node].is_word = node != kRoot;
  return path;
}

Lexicon::Cursor Lexicon::first_word(Cursor cursor) const {
  Cursor shortest = cursor;
  bool may_end = true;
  while (cursor.node != kRoot) {
    const Node& node = nodes_[cursor.node];
    if (may_end || is_unspaced(node.letter)) {
      if (node.is_word) return cursor;
      shortest = cursor;
    }
    may_end = is_unspaced(node.letter);
    cursor = {node.parent, cursor.length - length_of(node.letter)};
  }
  return shortest;
}

}  // namespace pys2s
