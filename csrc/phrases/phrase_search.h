// The decoder of the phrase-based statistical baseline.
#pragma once

#include <array>
#include <functional>

#include "ngrams/ngrams.h"

namespace pys2s {

// A phrase-based decoder: beam search over the source's phrases, in any order within a limit.
class PhraseSearch {
 public:
  static constexpr int kFeatures = 4, kLongestPhrase = 16;

  // The weights of the log-linear model. `jump` is the distortion penalty.
  struct Weights {
    std::array<float, kFeatures> phrase;
    float lm, jump, word, phrase_count;
  };

  struct Result {
    std::vector<int> ids;
    float score;
  };

  // `words` has the language model's word for each token.
  PhraseSearch(const Ngrams& lm, std::vector<int> words) : lm_(lm), words_(std::move(words)) {}

  int vocabulary() const { return words_.size(); }

  // Adds an entry to the phrase table. The entries of one source phrase must be added
  // consecutively.
  void add(const std::vector<int>& source, const std::vector<int>& target, const float* features);

  // Returns the best translation. Gives up, with an empty result, once `cancelled` returns true.
  Result translate(const std::vector<int>& source, const Weights& weights, int beam_size,
                   const std::function<bool()>& cancelled) const;

 private:
  // The target side of an entry in the phrase table.
  struct Phrase {
    int first, size;  // among targets_
    std::array<float, kFeatures> features;
  };

  // A translation option: `size` target ids for `covers` source tokens of one sentence. `estimate`
  // is `score` plus the language model's score without context.
  struct Option {
    const int* ids;
    int size, covers;
    float score, estimate;
  };

  struct Hypothesis;

  // The best options for each source span that begins at `start`. A token without an entry of its
  // own is copied.
  std::vector<Option> options_at(const std::vector<int>& source, int start,
                                 const Weights& weights) const;
  // The language model's log-probability of an option's tokens. Moves the state past them.
  float lm_score(int& state, const Option& option) const;

  const Ngrams& lm_;
  const std::vector<int> words_;
  Edges sources_;
  std::vector<std::pair<int, int>> ranges_{1};  // of phrases_, for each node of sources_
  std::vector<Phrase> phrases_;
  std::vector<int> targets_;
};

}  // namespace pys2s
