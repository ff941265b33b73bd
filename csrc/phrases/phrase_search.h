#pragma once

#include <array>
#include <functional>

#include "ngrams/ngrams.h"

namespace pys2s {

// A phrase-based decoder: beam search over the source's phrases, in any order within a limit.
class PhraseSearch {
 public:
  static constexpr int kFeatures = 4, kLongestPhrase = 16;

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

  // The phrases of one source must be added in a row.
  void add(const std::vector<int>& source, const std::vector<int>& target, const float* features);

  // Gives up, with an empty result, once `cancelled` returns true.
  Result translate(const std::vector<int>& source, const Weights& weights, int beam_size,
                   const std::function<bool()>& cancelled) const;

 private:
  struct Phrase {
    int first, size;  // among targets_
    std::array<float, kFeatures> features;
  };

  // A phrase as it could stand in one sentence. `estimate` has the language model too, in no
  // context.
  struct Option {
    const int* ids;
    int size, covers;
    float score, estimate;
  };

  struct Hypothesis;

  std::vector<Option> options_at(const std::vector<int>& source, int start,
                                 const Weights& weights) const;
  float fluency(int& state, const Option& option) const;

  const Ngrams& lm_;
  const std::vector<int> words_;
  Edges sources_;
  std::vector<std::pair<int, int>> ranges_{1};  // of phrases_, for each node of sources_
  std::vector<Phrase> phrases_;
  std::vector<int> targets_;
};

}  // namespace pys2s
