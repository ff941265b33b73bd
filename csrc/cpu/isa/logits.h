// Passes over one row of logits.
#pragma once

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

static float sum_exp(const float* logits, int size, float shift) {
  Vec sums[kPanelVectors] = {};
  for (int offset = 0; offset < size; offset += kPanel) {
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      sums[v] += Math::exp(load(logits + offset + v * kLanes) - shift);
    }
  }
  return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

static int find_at_least(const float* logits, int size, float threshold, int* found) {
  int count = 0;
  for (int offset = 0; offset < size; offset += kPanel) {
    uint64_t hits = 0;
    PYS2S_UNROLL for (int v = 0; v < kPanelVectors; ++v) {
      hits |= uint64_t{at_least(load(logits + offset + v * kLanes), splat(threshold))}
              << v * kLanes;
    }
    for (; hits; hits &= hits - 1) found[count++] = offset + __builtin_ctzll(hits);
  }
  return count;
}

}  // namespace pys2s::cpu::PYS2S_ISA
