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

  // Takes an ARPA file's lines in turn. Both throw std::invalid_argument, which says what is wrong.
  void read_line(std::string_view line);
  void finish();

  bool finished() const { return finished_; }
  int order() const { return promised_.size(); }
  const std::unordered_map<std::string, int>& words() const { return words_; }
  int word(const std::string& text) const;
  int start() const { return start_; }

  // Moves the state past the word.
  float score(int& state, int word) const;
  float score_end(int state) const { return end_ == kUnknown ? 0 : score(state, end_); }

 private:
  // One that the file lacks, though it has longer ones that begin with it, has NaN.
  struct Gram {
    float log_prob, back_off;
    int context, word, shorter;
    bool is_longest = false;
  };

  void read_gram(const std::vector<std::string_view>& fields);
  int gram(int context, int word);
  void link(int index);

  std::unordered_map<std::string, int> words_;
  std::vector<Gram> grams_;
  Edges edges_;
  std::vector<long> promised_, found_;
  std::vector<std::string_view> fields_;
  int section_ = -1, start_ = 0, end_ = kUnknown;
  bool ended_ = false, finished_ = false;
};

}  // namespace pys2s
