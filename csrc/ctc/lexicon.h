// Splits a CTC prefix's text into words.
#pragma once

#include <string>
#include <vector>

#include "ngrams/edges.h"

namespace pys2s {

// A trie of words, which finds them in a text that arrives letter by letter.
//
// A space always ends a word. Scripts such as Chinese have no spaces, so a word may also end on
// either side of any of their letters; there, the longest word in the trie is taken.
class Lexicon {
 public:
  static constexpr int kRoot = 0, kUnknown = 1;  // the second is any spelling outside the trie

  // The word that is being read: its node in the trie, and its length as `length_of` counts it.
  struct Cursor {
    int node = kRoot, length = 0;
  };

  // With `never_spaced`, every letter counts as one of a script without spaces.
  explicit Lexicon(bool never_spaced) : never_spaced_(never_spaced) {}

  int size() const { return nodes_.size(); }
  bool is_word(int node) const { return nodes_[node].is_word; }
  // Whether a letter is from a script that is written without spaces.
  bool is_unspaced(char32_t letter) const;

  // Adds a word, and returns the nodes of its first letter, its first two letters, and so on.
  std::vector<int> add(const std::u32string& word);

  // The most words that a cursor may still hold.
  int most_words(Cursor cursor) const {
    if (nodes_[cursor.node].has_unspaced) return cursor.length;
    return cursor.length > 0 ? 1 : 0;
  }

  // Reads a letter or a space, and calls on_word(cursor) for each word that this ends.
  template <class OnWord>
  void read(Cursor& cursor, char32_t letter, const OnWord& on_word) const {
    if (letter == ' ') {
      while (cursor.node != kRoot) end_first_word(cursor, on_word);
      return;
    }
    const bool unspaced = is_unspaced(letter);
    int next = edges_.find(cursor.node, letter);
    while (next == Edges::kNone && cursor.node != kRoot &&
           (unspaced || nodes_[cursor.node].has_unspaced)) {
      end_first_word(cursor, on_word);
      next = edges_.find(cursor.node, letter);
    }
    cursor = {next == Edges::kNone ? kUnknown : next, cursor.length + length_of(letter)};
    if (next == Edges::kNone && unspaced) end_first_word(cursor, on_word);
  }

 private:
  // A prefix of some word. `letter` is its last, and `has_unspaced` is true if any is unspaced.
  struct Node {
    int parent;
    char32_t letter;
    bool is_word, has_unspaced;
  };

  // What a letter adds to a word's length. An ideograph or a Hangul syllable says about as much as
  // three letters of an alphabet.
  static int length_of(char32_t letter) { return letter >= 0x3400 ? 3 : 1; }

  // The longest known word that the cursor's letters begin with, or else the shortest possible one.
  Cursor first_word(Cursor cursor) const;

  // Ends the cursor's first word, and reads the letters after it again.
  template <class OnWord>
  void end_first_word(Cursor& cursor, const OnWord& on_word) const {
    const Cursor word = nodes_[cursor.node].has_unspaced ? first_word(cursor) : cursor;
    std::u32string rest;
    for (int node = cursor.node; node != word.node; node = nodes_[node].parent)
      rest.insert(rest.begin(), nodes_[node].letter);
    on_word(word);
    cursor = {};
    for (const char32_t letter : rest) read(cursor, letter, on_word);
  }

  const bool never_spaced_;
  std::vector<Node> nodes_{2};
  Edges edges_;
};

}  // namespace pys2s
