// Log-softmax and top-k in one pass over the logits, then the beam update.
//
// The pass leaves two numbers for each tile of 128 logits: their log-sum-exp, and the best allowed
// one. A sentence's n best extensions must lie in its n best tiles, so one block a sentence picks
// those tiles and looks into them alone.
#include <algorithm>

#include "common/beam.h"
#include "cuda/top_keys.cuh"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kTile = Select::kTile;
constexpr int kTileLanes = 8;
constexpr int kLoads = kTile / kTileLanes / 4;
constexpr int kScanThreads = 128;
constexpr int kScanTiles = kScanThreads / kTileLanes;
// Past this many blocks, each takes several rows and keeps its bias in registers.
constexpr int kScanBlocks = 8192;
constexpr int kMergeThreads = 256;
constexpr int kMergeBlocksPerSm = 3;

struct alignas(8) TileSummary {
  float log_sum_exp;
  float best;
};

__global__ void __launch_bounds__(kScanThreads) scan_kernel(const Select op) {
  await_previous_kernel();
  const Counts counts = *op.search.current.counts;
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) clear_next_rows(op.search);
  const int tiles = op.logits.columns / kTile, lane = threadIdx.x % kTileLanes;
  // Spare lanes repeat the last tile, so that whole warps reach the shuffles.
  const int own_tile = blockIdx.x * kScanTiles + threadIdx.x / kTileLanes;
  const int tile = min(own_tile, tiles - 1), first = tile * kTile + lane * 4;
  const Mask mask = mask_at(op.search, counts.step);
  bool has_masked = false;
#pragma unroll
  for (int i = 0; i < Mask::kSize; ++i)
    has_masked |= mask.tokens[i] >= 0 && mask.tokens[i] / kTile == tile;
  Floats<4> bias[kLoads];
#pragma unroll
  for (int j = 0; j < kLoads; ++j) bias[j] = load<4>(op.bias + first + j * kTileLanes * 4);

  for (int row = blockIdx.y; row < counts.rows; row += gridDim.y) {
    const float* logits = row_of<float>(op.logits, row) + first;
    Floats<4> x[kLoads];
#pragma unroll
    for (int j = 0; j < kLoads; ++j) x[j] = load<4>(logits + j * kTileLanes * 4);
    float peak = -INFINITY, sum = 0;
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i)
      peak = fmaxf(peak, x[i / 4].values[i % 4] += bias[i / 4][i % 4]);
    float best = peak;
    if (has_masked) {
      best = -INFINITY;
#pragma unroll
      for (int i = 0; i < kLoads * 4; ++i) {
        if (!is_masked(mask, first + i / 4 * kTileLanes * 4 + i % 4))
          best = fmaxf(best, x[i / 4][i % 4]);
      }
    }
    peak = lane_max<kTileLanes>(peak);
    best = lane_max<kTileLanes>(best);
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i) sum += __expf(x[i / 4][i % 4] - peak);
    sum = lane_sum<kTileLanes>(sum);
    if (lane == 0 && own_tile < tiles) {
      reinterpret_cast<TileSummary*>(op.tiles)[int64_t{row} * tiles + tile] = {peak + logf(sum),
                                                                               best};
    }
  }
}

struct MergeShared {
  TopKeys top;
  float normaliser[kMaxBeamSize], total[kMaxBeamSize];
  uint64_t tiles[TopKeys::kMost], tokens[TopKeys::kMost];
  Link candidates[TopKeys::kMost];
  int hypotheses;
};

// One sentence's view of the step.
struct Beam {
  const Select& op;
  MergeShared& shared;
  int first_row, live, tiles;

  __device__ __forceinline__ const TileSummary* summaries() const {
    return reinterpret_cast<const TileSummary*>(op.tiles) + int64_t{first_row} * tiles;
  }

  __device__ __forceinline__ Link extend(int beam, int token, float logit) const {
    const float log_prob = fminf(0.f, logit - shared.normaliser[beam]);
    return {token, beam, log_prob, shared.total[beam] + log_prob};
  }

  __device__ __forceinline__ Link extend(int beam, int token) const {
    return extend(beam, token, row_of<float>(op.logits, first_row + beam)[token] + op.bias[token]);
  }
};

// A warp takes one row. Returns whether all of this warp's rows are free of NaN.
__device__ __forceinline__ bool normalise(const Beam& beam) {
  const int lane = threadIdx.x % kWarp;
  bool valid = true;
  for (int r = threadIdx.x / kWarp; r < beam.live; r += kMergeThreads / kWarp) {
    const TileSummary* summaries = beam.summaries() + int64_t{r} * beam.tiles;
    const float total = beam.op.search.current.total[beam.first_row + r];
    float peak = -INFINITY, sum = 0;
#pragma unroll 8
    for (int tile = lane; tile < beam.tiles; tile += kWarp)
      peak = fmaxf(peak, summaries[tile].log_sum_exp);
    peak = lane_max(peak);
#pragma unroll 8
    for (int tile = lane; tile < beam.tiles; tile += kWarp)
      sum += __expf(summaries[tile].log_sum_exp - peak);
    sum = lane_sum(sum);
    valid &= sum == sum;
    if (lane == 0) {
      beam.shared.normaliser[r] = peak + logf(sum);
      beam.shared.total[r] = total;
    }
  }
  return valid;
}

// Fills shared.candidates with the best extensions in order, and returns their number.
__device__ __forceinline__ int rank_extensions(const Beam& beam, const Mask& mask) {
  MergeShared& shared = beam.shared;
  TopKeys& top = shared.top;
  const int wanted = 2 * beam.op.search.beam_size, items = beam.live * beam.tiles;
  const auto tile_key = [&](int item) {
    return rank_key(
        beam.extend(item / beam.tiles, item % beam.tiles * kTile, beam.summaries()[item].best));
  };
  const int tiles =
      top.select(wanted, items, top.find_floor(wanted, items, tile_key), tile_key, shared.tiles);

  const auto token_key = [&](int item) {
    const uint64_t tile = shared.tiles[item / kTile];
    const int token = token_of(tile) + item % kTile;
    const uint64_t key = rank_key(beam.extend(beam_of(tile), token));
    return is_masked(mask, token) ? 0 : key;
  };
  // Every chosen tile holds an extension at least as good as the last tile's best.
  const uint64_t floor = tiles == wanted ? shared.tiles[wanted - 1] >> 32 << 32
                                         : top.find_floor(wanted, tiles * kTile, token_key);
  const int count = top.select(wanted, tiles * kTile, floor, token_key, shared.tokens);
  for (int i = threadIdx.x; i < count; i += kMergeThreads) {
    shared.candidates[i] = beam.extend(beam_of(shared.tokens[i]), token_of(shared.tokens[i]));
  }
  __syncthreads();
  return count;
}

__global__ void __launch_bounds__(kMergeThreads, kMergeBlocksPerSm) merge_kernel(const Select op) {
  await_previous_kernel();
  const Search& search = op.search;
  const int s = search.current.live_sentences[blockIdx.x];
  if (static_cast<int>(blockIdx.x) >= search.current.counts->sentences) return;
  MergeShared& shared = *shared_memory<MergeShared>();
  const Turn turn = turn_of(search, s);
  const int forced = forced_token(search, turn);
  const Beam beam{op, shared, turn.progress.first_row, turn.progress.live,
                  op.logits.columns / kTile};
  int count = __syncthreads_and(normalise(beam)) ? 1 : kNotANumber;
  if (count != kNotANumber && forced < 0) count = rank_extensions(beam, mask_at(search, turn.step));
  if (threadIdx.x == 0) {
    if (forced >= 0) shared.candidates[0] = beam.extend(0, forced);
    shared.hypotheses = advance_beam(search, turn, shared.candidates, count);
  }
  __syncthreads();
  for (int h = threadIdx.x; h < shared.hypotheses; h += kMergeThreads)
    trace_hypothesis(search, s, h);
}

}  // namespace

void enqueue(const Select& op, const Launch& at) {
  const int columns = blocks_for(op.logits.columns / kTile, kScanTiles);
  const int rows_per_block = blocks_for(int64_t{at.rows} * columns, kScanBlocks);
  launch(scan_kernel, dim3(columns, blocks_for(at.rows, rows_per_block)), kScanThreads, 0,
         at.stream, op);
  launch(merge_kernel, dim3(at.sentences), kMergeThreads, sizeof(MergeShared), at.stream, op);
}

}  // namespace pys2s::cuda
