// CUDA's Ranker (common/candidates.h): top-k over one sentence's logits, by one thread block. The n
// best extensions must lie in the n tiles with the best maxima, so it picks those tiles and
// searches only them.
#pragma once

#include "common/candidates.h"
#include "cuda/top_keys.cuh"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {

constexpr int kTile = Logits::kTile;
constexpr int kRankThreads = 256;

// What the scan kernel leaves for one tile of logits.
struct alignas(8) TileSummary {
  float log_sum_exp;
  float best;  // of the tokens that are neither masked nor excluded
};

// A ranking thread block's shared memory.
struct RankShared {
  TopKeys top;
  float normaliser[kMaxBeamSize], total[kMaxBeamSize];
  uint64_t tiles[TopKeys::kMost], tokens[TopKeys::kMost];
  Extension candidates[TopKeys::kMost];
  float group_masses[kSampleGroups], partial_sums[kRankThreads / kWarp];
  int hypotheses;
};

// Ranks the extensions of the `live` rows from `first_row` on. With kEdited, each row's excluded
// tokens are left out in place of the mask's.
template <bool kEdited>
struct Ranking : Block {
  const Logits& logits;
  RankShared& shared;
  int first_row, live;
  Mask mask;
  Edits edits;
  float* weights;  // of this sentence's one row, when sampling

  // Computes each row's log-sum-exp from its tiles, a warp for each row. Returns whether all are
  // free of NaN.
  __device__ __forceinline__ bool normalise(const float* totals) const {
    const int lane = threadIdx.x % kWarp;
    bool valid = true;
    for (int r = threadIdx.x / kWarp; r < live; r += kRankThreads / kWarp) {
      const TileSummary* summaries = summaries_of(r);
      const float total = totals[first_row + r];
      // Both stay finite for a row of nothing but minus infinity.
      float peak = -3e38f, sum = 1e-30f;
#pragma unroll 8
      for (int tile = lane; tile < tiles(); tile += kWarp)
        peak = fmaxf(peak, summaries[tile].log_sum_exp);
      peak = lane_max(peak);
#pragma unroll 8
      for (int tile = lane; tile < tiles(); tile += kWarp)
        sum += __expf(summaries[tile].log_sum_exp - peak);
      sum = lane_sum(sum);
      valid &= sum == sum;
      if (lane == 0) {
        shared.normaliser[r] = peak + logf(sum);
        shared.total[r] = total;
      }
    }
    return __syncthreads_and(valid);
  }

  // Writes the best extensions of some rows in order, and returns their number.
  __device__ __forceinline__ int rank(int first_beam, int beams, int wanted, Extension* out) const {
    TopKeys& top = shared.top;
    const int per_row = tiles(), items = beams * per_row;
    const TileSummary* summaries = summaries_of(first_beam);
    const auto tile_key = [&](int item) {
      return rank_key(make_extension(first_beam + item / per_row, item % per_row * kTile,
                                     summaries[item].best));
    };
    const int chosen =
        top.select(wanted, items, top.find_floor(wanted, items, tile_key), tile_key, shared.tiles);

    const auto token_key = [&](int item) {
      const uint64_t tile = shared.tiles[item / kTile];
      const int beam = beam_of(tile), token = token_of(tile) + item % kTile;
      const uint64_t key = rank_key(extend(beam, token));
      if constexpr (kEdited)
        return is_excluded(excluded_of(edits, first_row + beam), token) ? 0 : key;
      return is_masked(mask, token) ? 0 : key;
    };
    // Every chosen tile holds an extension at least as good as the last tile's best.
    const uint64_t floor = chosen == wanted ? shared.tiles[wanted - 1] >> 32 << 32
                                            : top.find_floor(wanted, chosen * kTile, token_key);
    const int count = top.select(wanted, chosen * kTile, floor, token_key, shared.tokens);
    for (int i = threadIdx.x; i < count; i += kRankThreads)
      out[i] = extend(beam_of(shared.tokens[i]), token_of(shared.tokens[i]));
    __syncthreads();
    return count;
  }

  // This and the next four are the Ranker's methods; see common/candidates.h.
  __device__ __forceinline__ Extension extend(int beam, int token) const {
    return make_extension(
        beam, token, row_of<float>(logits.values, first_row + beam)[token] + logits.bias[token]);
  }

  __device__ __forceinline__ int best_of(int beam, int wanted, Extension* out) const {
    return rank(beam, 1, wanted, out);
  }

  __device__ __forceinline__ float* sampling_weights(float best, float power) const {
    const float gain = best - shared.total[0];
    for (int token = threadIdx.x; token < logits.values.columns; token += kRankThreads)
      weights[token] = __expf((extend(0, token).log_prob - gain) * power);
    __syncthreads();
    return weights;
  }

  __device__ __forceinline__ Tally tally(float threshold) const {
    float mass = 0, count = 0;
    if (threadIdx.x < kSampleGroups) {
#pragma unroll 8
      for (int token = threadIdx.x; token < logits.values.columns; token += kSampleGroups) {
        const float weight = weights[token];
        mass += weight >= threshold ? weight : 0;
        count += weight >= threshold;
      }
      shared.group_masses[threadIdx.x] = mass;
    }
    mass = block_sum(mass, shared.partial_sums);
    return {mass, static_cast<int>(block_sum(count, shared.partial_sums))};
  }

  __device__ __forceinline__ const float* group_masses() const { return shared.group_masses; }

  __device__ __forceinline__ int tiles() const { return logits.values.columns / kTile; }

  __device__ __forceinline__ const TileSummary* summaries_of(int beam) const {
    return reinterpret_cast<const TileSummary*>(logits.tiles) + int64_t{first_row + beam} * tiles();
  }

  // Scores a token from its biased logit.
  __device__ __forceinline__ Extension make_extension(int beam, int token, float logit) const {
    const float log_prob = logits.normalise ? fminf(0.f, logit - shared.normaliser[beam]) : logit;
    return {token, beam, log_prob, shared.total[beam] + log_prob};
  }
};

}  // namespace pys2s::cuda
