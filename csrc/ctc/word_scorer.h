// The word-level scores of the CTC search.
#pragma once

#include <cmath>

#include "ctc/labels.h"
#include "ctc/lexicon.h"
#include "ngrams/ngrams.h"

namespace pys2s {

// Scores words as CTC's labels spell them: by a language model, a bonus for each, and hot words.
// An unfinished word is credited with the most that it could score, so that it competes fairly in
// the beam. Its end replaces that estimate by its real score.
class WordScorer {
 public:
  // The language model's weight, the bonus for each word, and the bonus for each hot word.
  struct Weights {
    float lm, word, hot;
  };
  // How far a prefix's text has been read.
  struct State {
    Lexicon::Cursor word, hot_word;
    int context;  // the language model's state
    Utf8Decoder decoder;
  };

  // `lm` may be null.
  WordScorer(const Labels& labels, const Ngrams* lm, const std::vector<std::string>& hot,
             Weights weights);

  int labels() const { return labels_.size(); }
  State start() const { return {{}, {}, lm_ ? lm_->start() : 0, {}}; }
  // Reads one label, and returns the change of the score.
  float advance(State& state, int label) const;
  // Returns the change of the score if the text ends here.
  float finish(State state) const;
  // An upper bound on what `advance` returns from this state, unless the model's back-offs are
  // above zero.
  float max_gain(const State& state) const;

 private:
  // What is known of a node of `words_`.
  struct Prefix {
    float likeliest = -INFINITY;  // the log-probability of the likeliest word that begins so
    int word = Ngrams::kUnknown;
  };

  void add_word(const std::u32string& text, int word, float log_prob);
  void add_hot_word(const std::u32string& text);
  // Reads some text, and returns the change of the score.
  float read(State& state, const std::string& text) const;
  // Scores a finished word, and moves the language model's `context` past it.
  float score_word(Lexicon::Cursor word, int& context) const;
  // The provisional score of the unfinished word.
  float estimate(const State& state) const;

  const std::vector<std::string> labels_;
  const Ngrams* const lm_;
  const Weights weights_;
  Lexicon words_, hot_words_;
  std::vector<Prefix> prefixes_{2};
  std::vector<float> hot_shares_{0, 0};  // for each node of `hot_words_`: how much of one it is
  float unknown_ = 0;                    // the log-probability of <unk> without a context
  int most_words_in_label_ = 0;
};

}  // namespace pys2s
