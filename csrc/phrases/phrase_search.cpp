// Stack decoding with future-score estimates, recombination, and threshold and histogram pruning.
#include "phrases/phrase_search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace pys2s {
namespace {

// The distortion limit: no phrase begins more than this far past the first untranslated token.
constexpr int kLongestJump = 6;
constexpr size_t kOptionsPerSpan = 10;
// A hypothesis this far below the best of its stack is dropped.
constexpr float kMargin = 4;
// Each feature of a token that has no translation, and is copied.
constexpr float kCopied = -5;

}  // namespace

// A partial translation.
struct PhraseSearch::Hypothesis {
  float score, future;  // `future` estimates what is still to be translated
  int gap;              // the first untranslated token
  uint32_t covered;     // a bit for each token from there on
  int end, state;       // the last phrase's source end, and the language model's state
  const Hypothesis* previous;
  const Option* option;

  float total() const { return score + future; }
  // The key for recombination: hypotheses that share it have the same futures, so only the best is
  // kept.
  auto key() const { return std::tie(gap, covered, end, state); }
};

void PhraseSearch::add(const std::vector<int>& source, const std::vector<int>& target,
                       const float* features) {
  int node = 0;
  for (const int token : source) {
    node = sources_.find_or_add(node, token, ranges_.size());
    if (node == static_cast<int>(ranges_.size())) ranges_.emplace_back();
  }
  auto& [first, last] = ranges_[node];
  if (first == last) first = phrases_.size();
  phrases_.push_back({static_cast<int>(targets_.size()), static_cast<int>(target.size()), {}});
  std::copy_n(features, kFeatures, phrases_.back().features.begin());
  targets_.insert(targets_.end(), target.begin(), target.end());
  last = phrases_.size();
}

float PhraseSearch::lm_score(int& state, const Option& option) const {
  float sum = 0;
  for (int i = 0; i < option.size; ++i) sum += lm_.score(state, words_[option.ids[i]]);
  return sum;
}

std::vector<PhraseSearch::Option> PhraseSearch::options_at(const std::vector<int>& source,
                                                           int start,
                                                           const Weights& weights) const {
  std::vector<Option> options;
  const auto offer = [&](const int* ids, int size, int covers,
                         std::array<float, kFeatures> features) {
    const float own = weights.word * size + weights.phrase_count;
    Option option{ids, size, covers,
                  std::inner_product(features.begin(), features.end(), weights.phrase.begin(), own),
                  0};
    int no_context = 0;
    option.estimate = option.score + weights.lm * lm_score(no_context, option);
    options.push_back(option);
  };
  for (int end = start, node = 0; end < static_cast<int>(source.size()) && node != Edges::kNone;) {
    const size_t known = options.size();
    node = sources_.find(node, source[end++]);
    const auto [first, last] = ranges_[std::max(node, 0)];
    for (int i = first; i < last; ++i)
      offer(&targets_[phrases_[i].first], phrases_[i].size, end - start, phrases_[i].features);
    if (options.empty()) offer(&source[start], 1, 1, {kCopied, kCopied, kCopied, kCopied});
    std::stable_sort(options.begin() + known, options.end(),
                     [](const Option& a, const Option& b) { return a.estimate > b.estimate; });
    options.resize(std::min(options.size(), known + kOptionsPerSpan));
  }
  return options;
}

PhraseSearch::Result PhraseSearch::translate(const std::vector<int>& source, const Weights& weights,
                                             int beam_size,
                                             const std::function<bool()>& cancelled) const {
  const int length = source.size();
  std::vector<std::vector<Option>> options;
  // A token is expected to cost its share of the best phrase that covers it.
  std::vector<float> shares(length, -INFINITY), future_from(length + 1);
  for (int start = 0; start < length; ++start) {
    for (const Option& option : options.emplace_back(options_at(source, start, weights))) {
      for (int i = start; i < start + option.covers; ++i)
        shares[i] = std::max(shares[i], option.estimate / option.covers);
    }
  }
  for (int i = length; i-- > 0;) future_from[i] = future_from[i + 1] + shares[i];

  // One stack for each number of translated tokens.
  std::vector<std::vector<Hypothesis>> stacks(length + 1);
  std::vector<float> best(length + 1, -INFINITY);
  stacks[0] = {{0, future_from[0], 0, 0, 0, lm_.start(), nullptr, nullptr}};
  const auto extend = [&](const Hypothesis& from, int done, int start, const Option& option) {
    const int end = start + option.covers, count = done + option.covers;
    const uint32_t bits = ((1u << option.covers) - 1) << (start - from.gap);
    if (from.covered & bits) return;
    Hypothesis next{from.score + option.score - weights.jump * std::abs(start - from.end),
                    from.future - (future_from[start] - future_from[end]),
                    from.gap,
                    from.covered | bits,
                    end,
                    from.state,
                    &from,
                    &option};
    if (next.total() < best[count] - kMargin) return;
    for (; next.covered & 1; next.covered >>= 1) ++next.gap;
    next.score += weights.lm * lm_score(next.state, option);
    if (count == length) next.score += weights.lm * lm_.score_end(next.state);
    if (next.total() < best[count] - kMargin) return;
    best[count] = std::max(best[count], next.total());
    stacks[count].push_back(next);
  };
  for (int done = 0; done <= length; ++done) {
    if (cancelled()) return {};
    std::vector<Hypothesis> kept;
    std::stable_sort(
        stacks[done].begin(), stacks[done].end(),
        [](const Hypothesis& a, const Hypothesis& b) { return a.total() > b.total(); });
    for (const Hypothesis& each : stacks[done]) {
      if (static_cast<int>(kept.size()) == beam_size || each.total() < best[done] - kMargin) break;
      const auto has_same_key = [&](const Hypothesis& other) { return other.key() == each.key(); };
      if (std::none_of(kept.begin(), kept.end(), has_same_key)) kept.push_back(each);
    }
    stacks[done] = std::move(kept);
    for (const Hypothesis& from : stacks[done]) {
      for (int start = from.gap; start < std::min(length, from.gap + kLongestJump + 1); ++start) {
        for (const Option& option : options[start]) extend(from, done, start, option);
      }
    }
  }

  Result result{{}, stacks[length][0].score};
  for (const Hypothesis* at = &stacks[length][0]; at->option; at = at->previous)
    result.ids.insert(result.ids.begin(), at->option->ids, at->option->ids + at->option->size);
  return result;
}

}  // namespace pys2s
