#include "decoders/speller.h"

#include <algorithm>

namespace pys2s::decoders {
namespace {

// <unk> stands for all unknown words, so one spelling gets only a small part of its probability.
constexpr float kOneSpelling = -10;

}  // namespace

template <class Visit>
int Speller::add(const std::string& text, const Visit& visit) {
  int node = 0, length = 0;
  for (const char letter : text) {
    const int fresh = prefixes_.size();
    node = edges_.find_or_add(node, letter, fresh);
    if (node == fresh) prefixes_.push_back(prefixes_[kMisspelt]);
    visit(prefixes_[node], ++length);
  }
  return node;
}

Speller::Speller(std::vector<std::string> labels, const Ngrams* lm,
                 const std::vector<std::string>& hot, Weights weights)
    : labels_(std::move(labels)),
      lm_(lm),
      weights_{weights.lm, weights.word, hot.empty() ? 0 : weights.hot} {
  const auto alone = [&](int word) {
    int no_context = 0;
    return lm->score(no_context, word);
  };
  unknown_ = lm ? alone(Ngrams::kUnknown) + kOneSpelling : 0;
  prefixes_ = {{0, 0, Ngrams::kUnknown}, {unknown_, 0, Ngrams::kUnknown}};
  if (lm) {
    for (const auto& [text, word] : lm->words()) {
      const float log_prob = word == Ngrams::kUnknown ? unknown_ : alone(word);
      const int node =
          add(text, [&](Prefix& at, int) { at.likeliest = std::max(at.likeliest, log_prob); });
      prefixes_[node].word = word;
    }
  }
  for (const std::string& text : hot) {
    add(text, [&](Prefix& at, int length) {
      at.hot_share = std::max(at.hot_share, 1.f * length / text.size());
      at.likeliest = std::max(at.likeliest, lm ? unknown_ - kOneSpelling : 0);
    });
  }
}

float Speller::lent(int letters) const {
  return weights_.lm * prefixes_[letters].likeliest + weights_.hot * prefixes_[letters].hot_share;
}

float Speller::end_word(State& state) const {
  if (state.letters == 0) return 0;
  const Prefix& spelt = prefixes_[state.letters];
  const bool is_hot = spelt.hot_share == 1;
  float earned = weights_.word + is_hot * weights_.hot - lent(state.letters);
  if (lm_) {
    const bool is_misspelt = spelt.word == Ngrams::kUnknown && !is_hot;
    earned += weights_.lm * (lm_->score(state.context, spelt.word) + is_misspelt * kOneSpelling);
  }
  state.letters = 0;
  return earned;
}

float Speller::advance(State& state, int label) const {
  const std::string& text = labels_[label];
  const bool begins_word = text[0] == ' ';
  const float earned = begins_word ? end_word(state) : 0, before = lent(state.letters);
  for (size_t i = begins_word; i < text.size() && state.letters != kMisspelt; ++i) {
    const int next = edges_.find(state.letters, text[i]);
    state.letters = next == Edges::kNone ? kMisspelt : next;
  }
  return earned + lent(state.letters) - before;
}

float Speller::most(State state) const {
  return std::max(0.f, weights_.word) + 2 * weights_.hot - lent(state.letters);
}

float Speller::finish(State state) const {
  const float earned = end_word(state);
  return lm_ ? earned + weights_.lm * lm_->score_end(state.context) : earned;
}

}  // namespace pys2s::decoders
