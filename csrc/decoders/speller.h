#pragma once

#include "decoders/ngrams.h"

namespace pys2s::decoders {

// Scores words as CTC's labels spell them: by a language model, a bonus for each, and hot words.
// A word in the making is lent the most that it could earn, which its end then settles.
class Speller {
 public:
  struct Weights {
    float lm, word, hot;
  };
  struct State {
    int letters, context;
  };

  // A label that begins with a space begins a word, and has no other. `lm` may be null.
  Speller(std::vector<std::string> labels, const Ngrams* lm, const std::vector<std::string>& hot,
          Weights weights);

  int labels() const { return labels_.size(); }
  State start() const { return {0, lm_ ? lm_->start() : 0}; }
  // Each returns the change of the score.
  float advance(State& state, int label) const;
  float finish(State state) const;
  // No label earns more from here, unless the model's back-offs are above zero.
  float most(State state) const;

 private:
  struct Prefix {
    float likeliest;  // of the words that begin so
    float hot_share;  // how much of a hot word it is
    int word;
  };

  template <class Visit>
  int add(const std::string& text, const Visit& visit);
  float lent(int letters) const;
  float end_word(State& state) const;

  static constexpr int kMisspelt = 1;

  const std::vector<std::string> labels_;
  const Ngrams* const lm_;
  const Weights weights_;
  std::vector<Prefix> prefixes_;
  Edges edges_;
  float unknown_ = 0;
};

}  // namespace pys2s::decoders
