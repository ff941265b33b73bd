// An n-gram language model, read from an ARPA file.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "ngrams/edges.h"

namespace pys2s {

// A back-off language model, in natural logarithms. A state is the longest n-gram that ends the
// text.
class Ngrams {
 public:
  static constexpr int kUnknown = 0;

  Ngrams();

  // Call `read_line` for each of an ARPA file's lines, then `finish`. Both throw
  // std::invalid_argument, which says what is wrong.
  void read_line(std::string_view line);
  void finish();

  bool finished() const { return finished_; }
  int order() const { return declared_.size(); }
  const std::unordered_map<std::string, int>& words() const { return words_; }
  // A word's id, or kUnknown.
  int word(const std::string& text) const;
  // The state at the start of a sentence.
  int start() const { return start_; }

  // Returns the word's log-probability, and moves the state past it.
  float score(int& state, int word) const;
  // The log-probability of </s>, or 0 if the model lacks it.
  float score_end(int state) const { return end_ == kUnknown ? 0 : score(state, end_); }

 private:
  // An n-gram: its `context` n-gram followed by `word`. `suffix` is the n-gram that it backs off
  // to. If the file has it only as the start of longer ones, its `log_prob` is NaN until `finish`.
  struct Gram {
    float log_prob, back_off;
    int context, word, suffix;
    bool is_longest = false;
  };

  void read_gram(const std::vector<std::string_view>& fields);
  int find_or_add_gram(int context, int word);
  void link_suffix(int index);

  std::unordered_map<std::string, int> words_;
  std::vector<Gram> grams_;
  Edges edges_;
  std::vector<long> declared_, found_;  // n-grams of each order: in the header, and read
  std::vector<std::string_view> fields_;
  int section_ = -1, start_ = 0, end_ = kUnknown;
  bool ended_ = false, finished_ = false;
};

}  // namespace pys2s
