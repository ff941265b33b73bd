#include "cpu/output.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "common/beam.h"

namespace pys2s::cpu {
namespace {

constexpr int kBlockRows = 60;

// Screening. With errors of standard deviation e, a token is computed exactly if it comes within
// kMargin * e of being chosen, or if its probability times e is above kNormaliserTolerance.
constexpr float kMargin = 8;
constexpr float kNormaliserTolerance = 1e-4f;
// The sentence's whole step is computed exactly if e is above kLargestError, or if an exact logit
// turns out more than kSurprise * e from its estimate.
constexpr float kLargestError = 0.25f;
constexpr float kSurprise = 5;

}  // namespace

void OutputStage::run(const Output& op, Context& context) {
  op_ = &op;
  kernels_ = &op.weights->kernels();
  width_ = op.weights->panels().outputs;
  at_least(found_, width_ + 1);
  const Search& search = op.search;
  const int* sentences = search.current.live_sentences;
  const Counts& counts = *search.current.counts;
  const int blocks = std::max(1, (counts.rows + kBlockRows / 2) / kBlockRows);
  clear_next_rows(search);

  for (int first = 0, last = 0; first < counts.sentences; first = last) {
    const int first_row = search.progress[sentences[first]].first_row;
    int rows = 0;
    while (last < counts.sentences && rows * blocks < counts.rows) {
      rows += search.progress[sentences[last++]].live;
    }
    Matrix features = op.features;
    features.data = row_of<float>(op.features, first_row);
    const Matrix logits{at_least(logits_, size_t{1} * rows * width_), width_, nullptr, width_,
                        Type::float32};
    errors_.assign(rows, 0);
    multiply(logits, features, *op.weights, rows, context, errors_.data());

    for (int slot = first, r = 0; slot < last; ++slot) {
      rows_.resize(search.progress[sentences[slot]].live);
      for (Row& row : rows_) {
        const float total = search.current.total[first_row + r];
        row = {row_of<float>(features, r), row_of<float>(logits, r), total, errors_[r], 0, 0};
        ++r;
      }
      advance(sentences[slot]);
    }
  }
}

void OutputStage::advance(int s) {
  const Search& search = op_->search;
  const Turn turn = turn_of(search, s);
  const int forced = forced_token(search, turn);
  bool ranked = rank_extensions(forced);
  if (!ranked && op_->weights->is_int8()) {
    for (int token = 0; token < op_->vocabulary; ++token) {
      for (Row& row : rows_) row.logits[token] = exact_logit(row, token);
    }
    for (Row& row : rows_) {
      std::fill(row.logits + op_->vocabulary, row.logits + width_, -INFINITY);
      row.error = 0;
    }
    ranked = rank_extensions(forced);
  }
  const int done = advance_beam(search, turn, links_.data(),
                                ranked ? static_cast<int>(links_.size()) : kNotANumber);
  for (int hypothesis = 0; hypothesis < done; ++hypothesis) trace_hypothesis(search, s, hypothesis);
}

// Fills links_ with the best extensions. False if the logits are NaN or too rough to screen with.
bool OutputStage::rank_extensions(int forced) {
  group_totals_.resize(rows_.size() * kGroups);
  float error = 0;
  for (size_t beam = 0; beam < rows_.size(); ++beam) {
    if (!normalise(rows_[beam], &group_totals_[beam * kGroups])) return false;
    error = std::max(error, rows_[beam].error);
  }
  // The n-th best of the groups' leaders is a floor for the n-th best of all.
  const size_t wanted = 2 * op_->search.beam_size;
  float lowest_total = -INFINITY;
  if (forced < 0 && group_totals_.size() >= wanted) {
    const auto nth = group_totals_.begin() + wanted - 1;
    std::nth_element(group_totals_.begin(), nth, group_totals_.end(), std::greater<>());
    lowest_total = *nth - kMargin * error;
  }
  candidates_.clear();
  for (size_t beam = 0; beam < rows_.size(); ++beam) {
    if (!collect(beam, lowest_total, forced)) return false;
  }
  const auto better = [](const Candidate& a, const Candidate& b) { return a.key > b.key; };
  if (candidates_.size() > 4 * wanted) {
    std::nth_element(candidates_.begin(), candidates_.begin() + wanted, candidates_.end(), better);
    candidates_.resize(wanted);
  }
  std::sort(candidates_.begin(), candidates_.end(), better);
  links_.clear();
  for (const Candidate& candidate : candidates_) {
    if (candidate.key && links_.size() < wanted) links_.push_back(candidate.link);
  }
  return true;
}

// Sets the row's shift and sum, and the total that the best allowed token of each group would get.
bool OutputStage::normalise(Row& row, float* group_totals) {
  const Mask mask = mask_at(op_->search, op_->search.current.counts->step);
  float hidden[Mask::kSize];
  for (int i = 0; i < Mask::kSize; ++i) {
    hidden[i] = -INFINITY;
    if (mask.tokens[i] >= 0) std::swap(hidden[i], row.logits[mask.tokens[i]]);
  }
  row.shift = kernels_->group_maxima(row.logits, width_, group_totals);
  for (int i = Mask::kSize - 1; i >= 0; --i) {
    if (mask.tokens[i] >= 0) row.logits[mask.tokens[i]] = hidden[i];
    row.shift = std::max(row.shift, hidden[i]);
  }
  row.sum = kernels_->sum_exp(row.logits, width_, row.shift);
  const float log_sum = std::log(row.sum);
  for (int g = 0; g < kGroups; ++g) {
    group_totals[g] = row.total + ((group_totals[g] - row.shift) - log_sum);
  }
  return std::isfinite(row.sum) && row.error <= kLargestError;
}

// Adds the row's tokens that may reach `lowest_total`, or only the forced one, to candidates_.
bool OutputStage::collect(int beam, float lowest_total, int forced) {
  const Row& row = rows_[beam];
  const Mask mask = mask_at(op_->search, op_->search.current.counts->step);
  const float normaliser = row.shift + std::log(row.sum);
  const float rounding = 1e-6f * (std::abs(lowest_total) + std::abs(normaliser) + 1);
  const float chosen_from =
      forced < 0 ? lowest_total - row.total + normaliser - rounding : INFINITY;
  const float weighty_from = normaliser + std::log(kNormaliserTolerance / row.error);
  const int count = kernels_->find_at_least(row.logits, width_, std::min(chosen_from, weighty_from),
                                            found_.data());

  const size_t first = candidates_.size();
  float sum = row.sum;
  for (int i = 0; i < count && found_[i] < op_->vocabulary; ++i) {
    const int token = found_[i];
    const float estimate = row.logits[token];
    const float logit = row.error > 0 ? exact_logit(row, token) : estimate;
    if (std::abs(logit - estimate) > kSurprise * row.error + 1e-6f * std::abs(logit)) return false;
    if (estimate >= weighty_from)
      sum += std::exp(logit - row.shift) - std::exp(estimate - row.shift);
    if (estimate >= chosen_from && !is_masked(mask, token))
      candidates_.push_back({0, {token, beam, logit, 0}});
  }
  if (forced >= 0) {
    const float logit = row.error > 0 ? exact_logit(row, forced) : row.logits[forced];
    candidates_.push_back({0, {forced, beam, logit, 0}});
  }
  const float log_sum = std::log(sum);
  for (size_t i = first; i < candidates_.size(); ++i) {
    Link& link = candidates_[i].link;
    link.log_prob = std::min(0.f, (link.log_prob - row.shift) - log_sum);
    link.total = row.total + link.log_prob;
    candidates_[i].key = rank_key(link);
  }
  return true;
}

float OutputStage::exact_logit(const Row& row, int token) const {
  const float product =
      kernels_->dot(row.features, row_of<float>(op_->exact, token), op_->exact.columns);
  return product + op_->weights->panels().bias[token];
}

}  // namespace pys2s::cpu
