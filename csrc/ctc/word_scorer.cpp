// Scores finished words, and estimates unfinished ones from the lexicon.
#include "ctc/word_scorer.h"

#include <algorithm>

namespace pys2s {
namespace {

// A word that the model lacks has the log-probability of <unk> plus that of its spelling. A flat
// cost would make it pay to run unknown words together, and a high one to respell them. These were
// tuned on wav2vec2's output for AN4's training clips and for synthesised English sentences.
constexpr float kLeastUnknown = -4;
constexpr float kFirstLetter = -3, kLaterLetter = -1.5;
constexpr int kFirstLetters = 3;

// The log-probability of an unknown word's spelling, from its length.
float spelling_log_prob(int length) {
  const int first = std::min(length, kFirstLetters);
  return first * kFirstLetter + (length - first) * kLaterLetter;
}

bool has_no_spaces(const Labels& labels) {
  return std::all_of(labels.texts.begin(), labels.texts.end(),
                     [](const std::string& text) { return text.find(' ') == text.npos; });
}

// Decodes UTF-8 into code points.
std::u32string letters_of(const std::string& text) {
  std::u32string letters;
  Utf8Decoder decoder{};
  for (const char byte : text) {
    if (const char32_t letter = decoder.push(byte)) letters += letter;
  }
  return letters;
}

}  // namespace

WordScorer::WordScorer(const Labels& labels, const Ngrams* lm, const std::vector<std::string>& hot,
                       Weights weights)
    : labels_(labels.texts),
      lm_(lm),
      weights_{weights.lm, weights.word, hot.empty() ? 0 : weights.hot},
      words_(has_no_spaces(labels)),
      hot_words_(has_no_spaces(labels)) {
  if (lm) {
    const auto unigram = [&](int word) {
      int no_context = 0;
      return lm->score(no_context, word);
    };
    unknown_ = std::max(unigram(Ngrams::kUnknown), kLeastUnknown);
    for (const auto& [text, word] : lm->words()) {
      if (word != Ngrams::kUnknown) add_word(letters_of(text), word, unigram(word));
    }
  }
  for (const std::string& text : hot) add_hot_word(letters_of(text));
  for (const std::string& text : labels_) {
    const std::u32string letters = letters_of(text);
    const auto ends_word = [&](char32_t each) { return each == ' ' || words_.is_unspaced(each); };
    // A label that completes a letter has none of its own.
    const int words = std::count_if(letters.begin(), letters.end(), ends_word);
    most_words_in_label_ = std::max({most_words_in_label_, words, 1});
  }
}

void WordScorer::add_word(const std::u32string& text, int word, float log_prob) {
  const std::vector<int> path = words_.add(text);
  prefixes_.resize(words_.size());
  for (const int node : path)
    prefixes_[node].likeliest = std::max(prefixes_[node].likeliest, log_prob);
  if (word != Ngrams::kUnknown && !path.empty()) prefixes_[path.back()].word = word;
}

void WordScorer::add_hot_word(const std::u32string& text) {
  const std::vector<int> path = hot_words_.add(text);
  hot_shares_.resize(hot_words_.size());
  for (size_t i = 0; i < path.size(); ++i)
    hot_shares_[path[i]] = std::max(hot_shares_[path[i]], (i + 1.f) / path.size());
  // Its spelling then costs nothing. Without spaces, the model's own words say where words end.
  const auto is_unspaced = [&](char32_t letter) { return words_.is_unspaced(letter); };
  if (std::none_of(text.begin(), text.end(), is_unspaced))
    add_word(text, Ngrams::kUnknown, unknown_);
}

float WordScorer::score_word(Lexicon::Cursor word, int& context) const {
  if (!lm_) return weights_.word;
  const int id = prefixes_[word.node].word;
  float log_prob = lm_->score(context, id);
  if (id == Ngrams::kUnknown) {
    log_prob = std::max(log_prob, kLeastUnknown);
    if (!words_.is_word(word.node)) log_prob += spelling_log_prob(word.length);
  }
  return weights_.word + weights_.lm * log_prob;
}

float WordScorer::estimate(const State& state) const {
  const float hot = weights_.hot * hot_shares_[state.hot_word.node];
  if (!lm_ || state.word.length == 0) return hot;
  const float as_unknown = unknown_ + spelling_log_prob(state.word.length);
  return hot + weights_.lm * std::max(prefixes_[state.word.node].likeliest, as_unknown);
}

float WordScorer::read(State& state, const std::string& text) const {
  float gain = -estimate(state);
  const auto on_word = [&](Lexicon::Cursor word) { gain += score_word(word, state.context); };
  const auto on_hot_word = [&](Lexicon::Cursor word) {
    if (hot_words_.is_word(word.node)) gain += weights_.hot;
  };
  for (const char byte : text) {
    const char32_t letter = state.decoder.push(byte);
    if (!letter) continue;
    words_.read(state.word, letter, on_word);
    if (weights_.hot != 0) hot_words_.read(state.hot_word, letter, on_hot_word);
  }
  return gain + estimate(state);
}

float WordScorer::advance(State& state, int label) const { return read(state, labels_[label]); }

float WordScorer::finish(State state) const {
  const float gain = read(state, " ");
  return lm_ ? gain + weights_.lm * lm_->score_end(state.context) : gain;
}

float WordScorer::max_gain(const State& state) const {
  // A label may end the words that are waiting and those inside it, and begin a hot word.
  const int waiting =
      std::max(words_.most_words(state.word), hot_words_.most_words(state.hot_word));
  const int words = waiting + most_words_in_label_;
  return words * (std::max(0.f, weights_.word) + weights_.hot) + weights_.hot - estimate(state);
}

}  // namespace pys2s
