// Draws a sentence's next token. A sampled sentence has one row. The Ranker brings:
//
//   float* weigh(best, power)   each token's exp((total - best) * power), padded with zeros
//   Tally tally(threshold)      sums the weights that reach the threshold
//   float* group_masses()       the last tally's sum over each group of tokens
#pragma once

#include "common/edits.h"

namespace pys2s {

// Tokens fall into this many groups, by id modulo the same number.
constexpr int kSampleGroups = 128;
// Lighter tokens are never drawn. This is above what any device's exp gives for minus infinity.
constexpr float kLeastWeight = 1e-25f;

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

// The index at which the running sum of the values that reach `least` passes `share` of `mass`.
PYS2S_INLINE int pick(const float* values, int size, int stride, float least, float mass,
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

// Raises `threshold` as far as the tokens that reach it are `enough`, by bisection.
template <class Ranker, class Enough>
PYS2S_DEVICE void narrow(Ranker& ranker, float& threshold, Tally& kept, Enough enough) {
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

// Takes the best extensions, and leaves the drawn one.
template <class Ranker>
PYS2S_DEVICE int draw_extension(Ranker& ranker, const Search& search, const SentenceStep& turn,
                                Extension* candidates, int count) {
  if (ranker.lane() == 0 && count == 0) candidates[0].total = -INFINITY;
  ranker.sync();
  const float best = candidates[0].total;
  if (best == -INFINITY) return 0;
  const Settings settings = search.inputs.header->settings;
  const int row = turn.progress.first_row, offered = search.edits.rows[row].offers;
  const Offer* offers = offers_of(search.edits, row);
  const uint32_t* hidden = hidden_of(search.edits, row);

  float* weights = ranker.weigh(best, 1 / settings.temperature);
  for (int word = ranker.lane(); word < search.edits.hidden_words; word += ranker.lanes()) {
    for (int bit = 0; bit < 32 && hidden[word] >> bit; ++bit) {
      if (hidden[word] >> bit & 1) weights[word * 32 + bit] = 0;
    }
  }
  ranker.sync();
  for (int i = ranker.lane(); i < offered; i += ranker.lanes()) {
    const Extension link = offers[i].link;
    if (rank_key(link)) weights[link.token] = expf((link.total - best) / settings.temperature);
  }
  ranker.sync();

  float threshold = kLeastWeight;
  Tally kept = ranker.tally(threshold);
  if (settings.top_k > 0 && kept.count > settings.top_k)
    narrow(ranker, threshold, kept, [&](const Tally& t) { return t.count >= settings.top_k; });
  if (const float mass = settings.top_p * kept.mass; settings.top_p < 1)
    narrow(ranker, threshold, kept, [&](const Tally& t) { return t.mass >= mass; });
  if (settings.top_k > 0 || settings.top_p < 1) ranker.tally(threshold);
  if (ranker.lane() != 0) return 0;

  const uint64_t random = mix_bits(turn.sentence.seed, turn.step - turn.sentence.prompt);
  const float* masses = ranker.group_masses();
  const int group = pick(masses, kSampleGroups, 1, threshold, kept.mass, random);
  const int token = group + pick(weights + group, search.vocabulary - group, kSampleGroups,
                                 threshold, masses[group], random >> 32);
  candidates[0] = ranker.extend(0, token);
  for (int i = 0; i < offered; ++i) {
    if (offers[i].link.token == token) candidates[0] = offers[i].link;
  }
  return 1;
}

}  // namespace pys2s
