// Samples a sentence's next token, with temperature, top-k and top-p. A sampled sentence has one
// row. The Ranker (common/candidates.h) supplies:
//
//   float* weigh(best, power)   each token's exp((total - best) * power), padded with zeros
//   Tally tally(threshold)      sums the weights that reach the threshold
//   float* group_masses()       the last tally's sum over each group of tokens
#pragma once

#include "common/edits.h"

namespace pys2s {

// Tokens fall into this many groups, by id modulo the same number. A draw picks a group, and then a
// token in it.
constexpr int kSampleGroups = 128;
// Tokens of lower weight are never drawn. This is above what any device's exp gives for minus
// infinity.
constexpr float kLeastWeight = 1e-25f;

// The sum and the number of the weights that reach a threshold.
struct Tally {
  float mass;
  int count;
};

PYS2S_INLINE Offer* offers_of(const Edits& edits, int row) {
  return edits.offers + int64_t{row} * edits.offer_room;
}

// SplitMix64: a counter in, 64 well-mixed bits out.
PYS2S_INLINE uint64_t mix_bits(uint64_t seed, uint64_t counter) {
  uint64_t bits = seed + (counter + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

// Draws an index with probability proportional to its value, among every `stride`-th value that
// reaches `least`. `mass` is the sum of those values; the low 24 bits of `random` decide.
PYS2S_INLINE int sample_index(const float* values, int size, int stride, float least, float mass,
                              uint64_t random) {
  float left = mass * ((random & 0xffffff) * 0x1p-24f);
  int picked = 0;
  for (int i = 0; i < size && left >= 0; i += stride) {
    if (values[i] < least) continue;
    left -= values[i];
    picked = i;
  }
  return picked;
}

// Raises `threshold`, by bisection, for as long as the tokens that reach it are `enough`. `kept` is
// their tally. This gives top-k and top-p without sorting.
template <class Ranker, class Enough>
PYS2S_DEVICE void raise_threshold(Ranker& ranker, float& threshold, Tally& kept, Enough enough) {
  float above = 1e30f;
  for (int too_few = 0; kept.count > too_few + 1;) {
    const float middle = above > 2 && threshold < 1 ? 1 : sqrtf(threshold) * sqrtf(above);
    if (middle <= threshold || middle >= above) break;
    const Tally tally = ranker.tally(middle);
    if (tally.count > 0 && enough(tally)) {
      threshold = middle;
      kept = tally;
    } else {
      above = middle;
      too_few = tally.count;
    }
  }
}

// Samples one extension into candidates[0], which holds the best extension on entry. Returns 1 on
// lane 0, or 0 if no token is allowed.
template <class Ranker>
PYS2S_DEVICE int draw_extension(Ranker& ranker, const Search& search, const SentenceStep& state,
                                Extension* candidates, int count) {
  if (ranker.lane() == 0 && count == 0) candidates[0].total = -INFINITY;
  ranker.sync();
  const float best = candidates[0].total;
  if (best == -INFINITY) return 0;
  const Settings settings = search.inputs.header->settings;
  const int row = state.progress.first_row, offered = search.edits.rows[row].offers;
  const Offer* offers = offers_of(search.edits, row);
  const uint32_t* excluded = excluded_of(search.edits, row);

  float* weights = ranker.sampling_weights(best, 1 / settings.temperature);
  for (int word = ranker.lane(); word < search.edits.excluded_ints; word += ranker.lanes()) {
    for (int bit = 0; bit < 32 && excluded[word] >> bit; ++bit) {
      if (excluded[word] >> bit & 1) weights[word * 32 + bit] = 0;
    }
  }
  ranker.sync();
  for (int i = ranker.lane(); i < offered; i += ranker.lanes()) {
    const Extension extension = offers[i].extension;
    if (rank_key(extension))
      weights[extension.token] = expf((extension.total - best) / settings.temperature);
  }
  ranker.sync();

  float threshold = kLeastWeight;
  Tally kept = ranker.tally(threshold);
  if (settings.top_k > 0 && kept.count > settings.top_k)
    raise_threshold(ranker, threshold, kept,
                    [&](const Tally& t) { return t.count >= settings.top_k; });
  if (const float mass = settings.top_p * kept.mass; settings.top_p < 1)
    raise_threshold(ranker, threshold, kept, [&](const Tally& t) { return t.mass >= mass; });
  if (settings.top_k > 0 || settings.top_p < 1) ranker.tally(threshold);
  if (ranker.lane() != 0) return 0;

  const uint64_t random = mix_bits(state.sentence.seed, state.step - state.sentence.prompt);
  const float* masses = ranker.group_masses();
  const int group = sample_index(masses, kSampleGroups, 1, threshold, kept.mass, random);
  const int token = group + sample_index(weights + group, search.vocabulary - group, kSampleGroups,
                                         threshold, masses[group], random >> 32);
  candidates[0] = ranker.extend(0, token);
  for (int i = 0; i < offered; ++i) {
    if (offers[i].extension.token == token) candidates[0] = offers[i].extension;
  }
  return 1;
}

}  // namespace pys2s
