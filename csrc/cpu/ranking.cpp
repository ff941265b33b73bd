#include "cpu/ranking.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace pys2s::cpu {
namespace {

constexpr float kLowestFinite = -3.4028234e38f;

void prefetch_row(const Matrix& matrix, int row) {
  const float* values = row_of<float>(matrix, row);
  for (int column = 0; column < matrix.columns; column += 16)
    __builtin_prefetch(values + column, 0, 2);
}

}  // namespace

bool Ranking::prepare(int wanted, int uncounted) {
  uncounted_ = uncounted;
  grow_to(found_, source.width + 1);
  if (find_candidates(wanted)) return true;
  if (!source.exact.data && !source.scorer) return false;
  for (Row& row : rows) row.shortlist = nullptr;
  *source.fallbacks +=
      std::count_if(rows.begin(), rows.end(), [](const Row& row) { return row.error > 0; });
  for (int token = 0; token < source.vocabulary; ++token) {
    for (size_t beam = 0; beam < rows.size(); ++beam)
      rows[beam].logits[token] = exact_logit(beam, token);
  }
  for (Row& row : rows) {
    std::fill(row.logits + source.vocabulary, row.logits + source.width, -INFINITY);
    row.error = 0;
  }
  return find_candidates(wanted);
}

Extension Ranking::extend(int beam, int token) const {
  const Row& row = rows[beam];
  const bool is_stored = row.error == 0 && !row.shortlist;
  return make_extension(beam, token, is_stored ? row.logits[token] : exact_logit(beam, token));
}

int Ranking::best_of(int beam, int wanted, Extension* out) {
  candidates_.clear();
  collect(beam, floor_of(beam, 1, wanted), false);
  return take_best(wanted, out);
}

float* Ranking::sampling_weights(float best, float power) {
  const Row& row = rows[0];
  weights_.resize(padded(source.width, kSampleGroups));
  std::fill(weights_.begin() + source.width, weights_.end(), 0.f);
  source.kernels->sampling_weights(
      row.logits, source.width, best - row.total + row.shift + row.log_sum, power, weights_.data());
  return weights_.data();
}

Tally Ranking::tally(float threshold) {
  const int count =
      source.kernels->tally(weights_.data(), weights_.size(), threshold, group_masses_);
  return {std::accumulate(group_masses_, group_masses_ + kSampleGroups, 0.f), count};
}

// Fills candidates_ with a few more than the best. False if the logits are NaN or too rough.
bool Ranking::find_candidates(int wanted) {
  const int beams = rows.size(), panels = source.width / source.kernels->panel;
  // With too few groups, their leaders would set a low floor or none.
  groups_ = kGroups * std::min(panels, 1 + wanted * 3 / 2 / (beams * kGroups));
  group_totals_.resize(beams * groups_);
  for (int beam = 0; beam < beams; ++beam) {
    if (!normalise(rows[beam], &group_totals_[beam * groups_])) return false;
  }
  const float lowest_total = wanted > 0 ? floor_of(0, beams, wanted) : INFINITY;
  candidates_.clear();
  for (int beam = 0; beam < beams; ++beam) {
    if (!collect(beam, lowest_total, true)) return false;
  }
  return true;
}

// Sets the row's normaliser, and the total that the best allowed token of each group would get.
bool Ranking::normalise(Row& row, float* group_totals) {
  if (row.shortlist) {
    scan_shortlist(row, group_totals);
  } else {
    scan_logits(row, group_totals);
  }
  const bool is_too_large = row.error > 0 && std::abs(row.shift) >= kLargestScreenedLogit;
  row.log_sum = std::log(row.sum);
  row.best_total = row.total + (source.normalise ? -row.log_sum : row.shift);
  if (!source.normalise) row.shift = row.log_sum = 0;
  for (int g = 0; g < groups_; ++g) {
    group_totals[g] = row.total + ((group_totals[g] - row.shift) - row.log_sum);
  }
  return std::isfinite(row.sum) && row.error <= kLargestScreeningError && !is_too_large;
}

// Sets the row's shift and sum, and writes the best allowed logit of each group.
void Ranking::scan_logits(Row& row, float* leaders) {
  if (row.given) {
    std::fill(std::copy_n(row.given, source.vocabulary, row.logits), row.logits + source.width,
              -INFINITY);
  }
  set_aside_.clear();
  const auto set_aside = [&](int token) {
    set_aside_.emplace_back(token, std::exchange(row.logits[token], -INFINITY));
  };
  for (const int token : source.mask.tokens) {
    if (token >= 0) set_aside(token);
  }
  if (uncounted_ >= 0) set_aside(uncounted_);
  for (int first = 0; row.excluded && first < source.vocabulary; first += 32) {
    for (uint32_t bits = row.excluded[first / 32]; bits; bits &= bits - 1)
      set_aside(first + __builtin_ctz(bits));
  }
  row.shift = kLowestFinite;
  const int64_t panel = source.kernels->panel, panels = source.width / panel;
  for (int g = 0, first = 0; g < groups_; g += kGroups) {
    const int last = panels * (g + kGroups) / groups_ * panel;
    row.shift = std::max(
        row.shift, source.kernels->group_maxima(row.logits + first, last - first, leaders + g));
    first = last;
  }
  for (auto entry = set_aside_.rbegin(); entry != set_aside_.rend(); ++entry) {
    row.logits[entry->first] = entry->second;
    row.shift = std::max(row.shift, entry->second);
  }
  if (source.scorer) {
    row.sum = 1;  // A blend is not normalised, and its members have been checked for NaN.
    return;
  }
  const auto sum_exp = row.error > 0 ? source.kernels->rough_sum_exp : source.kernels->sum_exp;
  row.sum = sum_exp(row.logits, source.width, row.shift, row.ahead ? row.ahead : row.logits);
}

// The same for a row with a shortlist.
void Ranking::scan_shortlist(Row& row, float* leaders) {
  const Shortlist& list = *row.shortlist;
  row.shift = list.shift;
  row.sum = list.sum;
  std::fill_n(leaders, groups_, -INFINITY);
  for (size_t i = 0, group = 0; i < list.tokens.size(); ++i) {
    if (is_allowed(row, list.tokens[i]) && list.tokens[i] != uncounted_)
      leaders[group] = std::max(leaders[group], list.logits[i]);
    if (++group == static_cast<size_t>(groups_)) group = 0;
  }
}

// Fills found_ with the indices of the logits that reach the threshold, and returns their number.
int Ranking::find_at_least(const Row& row, float threshold) {
  int count = 0;
  if (!row.shortlist) {
    count = source.kernels->find_at_least(row.logits, source.width, threshold, found_.data());
    while (count > 0 && found_[count - 1] >= source.vocabulary) --count;
    return count;
  }
  const std::vector<float>& logits = row.shortlist->logits;
  for (size_t i = 0; i < logits.size(); ++i) {
    if (logits[i] >= threshold) found_[count++] = i;
  }
  return count;
}

bool Ranking::is_allowed(const Row& row, int token) const {
  return !is_masked(source.mask, token) && !(row.excluded && is_excluded(row.excluded, token));
}

// The n-th best of the groups' leaders is a floor for the n-th best of all.
float Ranking::floor_of(int first_beam, int beams, int wanted) {
  if (beams * groups_ < wanted) return -INFINITY;
  const auto first = group_totals_.begin() + first_beam * groups_;
  leaders_.assign(first, first + beams * groups_);
  std::partial_sort(leaders_.begin(), leaders_.begin() + wanted, leaders_.end(), std::greater<>());
  float error = 0;
  for (int beam = 0; beam < beams; ++beam) error = std::max(error, rows[first_beam + beam].error);
  return leaders_[wanted - 1] - kMargin * error;
}

// Adds the row's tokens that may reach `lowest_total` to candidates_. To `refine` is also to put
// exact logits into the normaliser.
bool Ranking::collect(int beam, float lowest_total, bool refine) {
  Row& row = rows[beam];
  // Edits, forced tokens and ensembles read single scores, which need the exact normaliser.
  const bool needs_normaliser = row.error > 0 && (row.excluded || lowest_total == INFINITY);
  const bool too_low = !needs_normaliser && row.best_total < lowest_total;
  if (row.total == -INFINITY || too_low) return true;
  const float normaliser = row.shift + row.log_sum;
  const float rounding =
      1e-6f * (std::abs(lowest_total) + std::abs(row.total) + std::abs(normaliser) + 1);
  const float candidate_threshold =
      lowest_total == INFINITY
          ? INFINITY
          : std::max(kLowestFinite, lowest_total - row.total + normaliser - rounding);
  const float refine_threshold = refine && source.normalise && row.error > 0
                                     ? normaliser + std::log(kNormaliserTolerance / row.error)
                                     : INFINITY;
  const int count = find_at_least(row, std::min(candidate_threshold, refine_threshold));
  float* logits = row.shortlist ? row.shortlist->logits.data() : row.logits;

  const auto token_at = [&](int i) {
    return row.shortlist ? row.shortlist->tokens[found_[i]] : found_[i];
  };

  // This has a loop of its own so that the weights of several tokens load at once.
  const int room = padded(count, source.kernels->panel);
  float *exact = grow_to(exact_, room), *estimates = grow_to(estimates_, room);
  for (int i = 0; i < count; ++i) {
    estimates[i] = exact[i] = logits[found_[i]];
    if (row.error == 0) continue;
    if (source.exact.data && i + 2 < count) prefetch_row(source.exact, token_at(i + 2));
    exact[i] = exact_logit(beam, token_at(i));
  }

  const size_t first = candidates_.size();
  int refined = 0;
  for (int i = 0; i < count; ++i) {
    const float logit = exact[i], estimate = estimates[i];
    if (refine && std::abs(logit - estimate) > kSurprise * row.error + 1e-6f * std::abs(logit))
      return false;
    logits[found_[i]] = logit;
    if (estimate >= candidate_threshold && is_allowed(row, token_at(i)))
      candidates_.push_back({0, {token_at(i), beam, logit, 0}});
    exact[refined] = logit;
    estimates[refined] = estimate;
    refined += estimate >= refine_threshold;
  }
  if (refined) replace_terms(row, refined);
  for (size_t i = first; i < candidates_.size(); ++i) {
    auto& [key, extension] = candidates_[i];
    extension = make_extension(beam, extension.token, extension.log_prob);
    key = rank_key(extension);
  }
  return true;
}

// In the row's normaliser, puts the first `count` of exact_ in place of their estimates_.
void Ranking::replace_terms(Row& row, int count) {
  const Kernels& kernels = *source.kernels;
  const int size = padded(count, kernels.panel);
  std::fill(exact_.begin() + count, exact_.begin() + size, -INFINITY);
  std::fill(estimates_.begin() + count, estimates_.begin() + size, -INFINITY);
  row.sum -= kernels.rough_sum_exp(estimates_.data(), size, row.shift, estimates_.data());
  row.sum += kernels.sum_exp(exact_.data(), size, row.shift, exact_.data());
  row.log_sum = std::log(row.sum);
}

Extension Ranking::make_extension(int beam, int token, float logit) const {
  const Row& row = rows[beam];
  const float log_prob =
      source.normalise ? std::min(0.f, (logit - row.shift) - row.log_sum) : logit;
  return {token, beam, log_prob, row.total + log_prob};
}

int Ranking::take_best(int wanted, Extension* out) {
  const auto better = [](const Candidate& a, const Candidate& b) { return a.key > b.key; };
  if (static_cast<int>(candidates_.size()) > 4 * wanted) {
    std::nth_element(candidates_.begin(), candidates_.begin() + wanted, candidates_.end(), better);
    candidates_.resize(wanted);
  }
  std::sort(candidates_.begin(), candidates_.end(), better);
  int count = 0;
  for (const Candidate& candidate : candidates_) {
    if (candidate.key && count < wanted) out[count++] = candidate.extension;
  }
  return count;
}

float Ranking::exact_logit(int beam, int token) const {
  if (source.scorer) return source.scorer->exact_score(beam, token);
  const Matrix& exact = source.exact;
  return source.kernels->dot(rows[beam].features, row_of<float>(exact, token), exact.columns) +
         source.exact_bias[token] - rows[beam].offset;
}

}  // namespace pys2s::cpu
