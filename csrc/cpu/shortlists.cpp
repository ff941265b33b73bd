#include "cpu/shortlists.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <functional>

#include "common/beam.h"

namespace pys2s::cpu {
namespace {

// A chunk's weights and its logits for one block of rows stay in the second-level cache.
constexpr int kChunk = 1024;
constexpr int kSmallestVocabulary = 16 * kChunk;

// Counts the tokens that a row may not choose at this step.
int count_banned(const Search& search, int row) {
  int count = 0;
  for (const int token : mask_at(search, search.current.counts->step).tokens) count += token >= 0;
  for (int i = 0; search.edits.excluded && i < search.edits.excluded_ints; ++i) {
    if (const uint32_t bits = excluded_of(search.edits, row)[i]) count += __builtin_popcount(bits);
  }
  return count;
}

}  // namespace

bool Shortlists::suits(const Search& search) {
  return search.vocabulary >= kSmallestVocabulary && !search.edits.sampling;
}

void Shortlists::build(const Matrix& features, const PackedWeights& weights, const Search& search,
                       Context& context) {
  const int rows = search.current.counts->rows, width = weights.panels().outputs;
  features_.load(features, rows, weights);
  grow_to(rows_, rows);
  grow_to(found_, kChunk);
  for (int r = 0; r < rows; ++r) {
    Row& row = rows_[r];
    row.list.error = features_.error(r);
    row.list.shift = row.threshold = -FLT_MAX;
    row.list.sum = 0;
    row.list.tokens.clear();
    row.list.logits.clear();
    row.leaders.clear();
    row.wanted = search.candidates + count_banned(search, r);
  }
  constexpr int kStride = kChunk + kPadding;
  float* logits = grow_to(logits_, RowBlock::kCapacity * kStride);
  for (int token = 0; token < width; token += kChunk) {
    const Matrix out{logits, kStride, nullptr, std::min(kChunk, width - token), Type::float32};
    for (int first = 0, count; first < rows; first += count) {
      count = block_rows(rows - first, weights);
      features_.multiply(out, first, count, token / context.kernels.panel, context.pool);
      for (int r = 0; r < count; ++r) {
        Row& row = rows_[first + r];
        if (row.list.error <= kLargestScreeningError)
          add_chunk(row, logits + r * kStride, token, out.columns, context.kernels);
      }
    }
  }
}

void Shortlists::add_chunk(Row& row, const float* logits, int first_token, int size,
                           const Kernels& kernels) {
  Shortlist& list = row.list;
  // The first chunk must have more groups than logits are wanted, or all of it would be kept.
  const int panels = size / kernels.panel;
  const int parts = first_token ? 1 : std::min(panels, 1 + row.wanted * 3 / kGroups);
  float* maxima = grow_to(maxima_, parts * kGroups);
  float peak = -FLT_MAX;
  for (int part = 0, first = 0, last; part < parts; ++part, first = last) {
    last = panels * (part + 1) / parts * kernels.panel;
    peak =
        std::max(peak, kernels.group_maxima(logits + first, last - first, maxima + part * kGroups));
  }
  if (peak > list.shift) {
    list.sum *= std::exp(list.shift - peak);
    list.shift = peak;
  }
  const auto sum_exp = list.error > 0 ? kernels.rough_sum_exp : kernels.sum_exp;
  list.sum += sum_exp(logits, size, list.shift, logits);
  if (peak < row.threshold) return;

  // The n-th best leader is a floor for the n-th best logit, and the sum so far for the whole sum.
  std::copy_if(maxima, maxima + parts * kGroups, std::back_inserter(row.leaders),
               [&](float leader) { return leader >= row.threshold; });
  if (static_cast<int>(row.leaders.size()) >= row.wanted) {
    const auto last = row.leaders.begin() + row.wanted - 1;
    std::nth_element(row.leaders.begin(), last, row.leaders.end(), std::greater<>());
    const float candidate_threshold = *last - kMargin * list.error;
    const float refine_threshold =
        list.shift + std::log(list.sum * kNormaliserTolerance / list.error);
    row.threshold = std::max(row.threshold, std::min(candidate_threshold, refine_threshold));
    row.leaders.resize(row.wanted);
  }
  const int count = kernels.find_at_least(logits, size, row.threshold, found_.data());
  for (int i = 0; i < count; ++i) {
    list.tokens.push_back(first_token + found_[i]);
    list.logits.push_back(logits[found_[i]]);
  }
}

}  // namespace pys2s::cpu
