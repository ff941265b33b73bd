// Vectorised passes over a row of logits, for log-softmax, top-k, sampling and ensembles.
#pragma once

#include "common/sampling.h"
#include "cpu/isa/matmul.h"

namespace pys2s::cpu::PYS2S_ISA {

// Writes the largest logit of each group, and returns the largest of all.
static float group_maxima(const float* logits, int size, float* maxima) {
  Vec peaks[kPanelVectors];
  PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) peaks[v] = splat(-kInfinity);
  for (int offset = 0; offset < size; offset += kPanel) {
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      peaks[v] = max(peaks[v], load(logits + offset + v * kLanes));
    }
  }
  constexpr int kKept = kGroups / kLanes;
  PYS2S_UNROLL for (int v = kKept; v < kPanelVectors; ++v) {
    peaks[v % kKept] = max(peaks[v % kKept], peaks[v]);
  }
  Vec peak = peaks[0];
  PYS2S_UNROLL for (int v = 0; v < kKept; ++v) {
    store(maxima + v * kLanes, peaks[v]);
    peak = max(peak, peaks[v]);
  }
  return lane_max(peak);
}

// Returns the sum of exp(logit - shift). Meanwhile it prefetches `size` floats from `ahead`.
static float sum_exp(const float* logits, int size, float shift, const float* ahead) {
  Vec sums[kPanelVectors] = {};
  for (int offset = 0; offset < size; offset += kPanel) {
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      if (v * sizeof(Vec) % kCacheLine == 0) __builtin_prefetch(ahead + offset + v * kLanes, 0, 2);
      sums[v] += Math::exp(load(logits + offset + v * kLanes) - shift);
    }
  }
  return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// The same sum for estimated logits, at half the cost: each term is within 0.2%. The shift is
// applied as a whole power of two, so a term's error depends on its logit alone, and the term can
// be taken out of the sum again. The shift's magnitude must be below kLargestScreenedLogit. It
// prefetches as sum_exp does.
static float rough_sum_exp(const float* logits, int size, float shift, const float* ahead) {
  const float whole_shift = __builtin_floorf(shift * kLog2e);
  Vec sums[kPanelVectors] = {};
  for (int offset = 0; offset < size; offset += kPanel) {
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      if (v * sizeof(Vec) % kCacheLine == 0) __builtin_prefetch(ahead + offset + v * kLanes, 0, 2);
      const Vec logit = load(logits + offset + v * kLanes);
      const Vec x = max(splat(-100), fma(logit, splat(kLog2e), splat(-whole_shift)));
      const Vec rounded = x + kBiasedRounder, fraction = x - (rounded - kBiasedRounder);
      const Vec slope = fma(splat(0.2384141f), fraction, splat(0.7034088f));
      sums[v] = fma(fma(slope, fraction, splat(1.0003846f)), (Vec)((Bits)rounded << 23), sums[v]);
    }
  }
  const Vec rest_of_shift = exp2(fma(splat(shift), splat(-kLog2e), splat(whole_shift)));
  return rest_of_shift[0] * lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// Writes the indices of the logits that reach the threshold, in order, and returns their number.
// `found` has room for `size`.
static int find_at_least(const float* logits, int size, float threshold, int* found) {
  // A few panels at a time are sifted without a branch, since few have a hit and none is foreseen.
  constexpr int kMostPanels = 128;
  int count = 0;
  for (int offset = 0; offset < size;) {
    int panels[kMostPanels], panel_count = 0;
    for (const int end = smaller(size, offset + kMostPanels * kPanel); offset < end;
         offset += kPanel) {
      const float* at = logits + offset;
      const Vec peak =
          max(max(load(at), load(at + kLanes)), max(load(at + 2 * kLanes), load(at + 3 * kLanes)));
      panels[panel_count] = offset;
      panel_count += at_least(peak, splat(threshold)) != 0;
    }
    for (int i = 0; i < panel_count; ++i) {
      uint64_t hits = 0;
      PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
        hits |= uint64_t{at_least(load(logits + panels[i] + v * kLanes), splat(threshold))}
                << v * kLanes;
      }
      for (; hits; hits &= hits - 1) found[count++] = panels[i] + __builtin_ctzll(hits);
    }
  }
  return count;
}

// Writes the sampling weights, exp((logit - shift) * power).
static void sampling_weights(const float* logits, int size, float shift, float power,
                             float* weights) {
  for (int offset = 0; offset < size; offset += kLanes)
    store(weights + offset, Math::exp((load(logits + offset) - shift) * power));
}

// Sums the weights that reach the threshold into kSampleGroups `masses`, and returns their number.
static int tally(const float* weights, int size, float threshold, float* masses) {
  constexpr int kVectors = 8;
  Ints counts{};
  for (int group = 0; group < kSampleGroups; group += kVectors * kLanes) {
    Vec sums[kVectors] = {};
    for (int offset = group; offset < size; offset += kSampleGroups) {
      PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Vec weight = load(weights + offset + v * kLanes);
        // A vector comparison gives -1 where it holds, which both masks and counts without a
        // branch.
        const Ints kept = weight >= splat(threshold);
        sums[v] += (Vec)((Ints)weight & kept);
        counts -= kept;
      }
    }
    PYS2S_UNROLL for (int v = 0; v < kVectors; ++v) store(masses + group + v * kLanes, sums[v]);
  }
  return lane_sum(__builtin_convertvector(counts, Vec));
}

// Blends one row into `out`. Its log-probabilities are logits - shift - log_sum.
static void blend_row(const Blend& op, const float* logits, int size, float shift, float log_sum,
                      const float* base, float* out) {
  for_each_vector(
      size, PYS2S_VECTOR_BODY(offset, lanes) {
        const Vec log_prob = (load(logits + offset, lanes) - shift) - log_sum;
        const Vec before = op.kind == Blend::Kind::first ? Vec{} : load(base + offset, lanes);
        store(out + offset, blend_scores<Math>(op, before, log_prob), lanes);
      });
}

// Runs a Blend: finds each row's log-sum-exp, then blends the row.
static void blend(const Blend& op, int rows) {
  const int size = op.logits.columns;
  for (int row = 0; row < rows; ++row) {
    const float* logits = row_of<float>(op.logits, row);
    const float* base = op.base.data ? row_of<float>(op.base, row) : nullptr;
    const auto at = PYS2S_VECTOR_BODY(offset, lanes) {
      return first_lanes(load(logits + offset, lanes), lanes, -kInfinity);
    };
    Vec peak = splat(-3e38f), sum{};
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) { peak = max(at(offset, lanes), peak); });
    const float shift = lane_max(peak);
    for_each_vector(
        size, PYS2S_VECTOR_BODY(offset, lanes) { sum += Math::exp(at(offset, lanes) - shift); });
    blend_row(op, logits, size, shift, __builtin_logf(lane_sum(sum)), base,
              row_of<float>(op.out, row));
  }
}

}  // namespace pys2s::cpu::PYS2S_ISA
