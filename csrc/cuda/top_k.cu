// Log-softmax and top-k in one pass over the logits, then the beam update.
//
// The pass leaves two numbers for each tile of 128 logits: their log-sum-exp, and the best allowed
// one. Then a block for each sentence ranks its extensions.
#include "cuda/ranking.cuh"

namespace pys2s::cuda {
namespace {

constexpr int kTileLanes = 8;
constexpr int kLoads = kTile / kTileLanes / 4;
constexpr int kScanThreads = 128;
constexpr int kScanTiles = kScanThreads / kTileLanes;
// Past this many blocks, each takes several rows and keeps its bias in registers.
constexpr int kScanBlocks = 8192;

// Writes a TileSummary for each tile of each row. kTileLanes threads share a tile.
template <bool kEdited>
__device__ __forceinline__ void scan(const Logits& op, int rows, const Mask& mask,
                                     const Edits& edits) {
  const int tiles = op.values.columns / kTile, lane = threadIdx.x % kTileLanes;
  // Spare lanes repeat the last tile, so that whole warps reach the shuffles.
  const int own_tile = blockIdx.x * kScanTiles + threadIdx.x / kTileLanes;
  const int tile = min(own_tile, tiles - 1), first = tile * kTile + lane * 4;
  bool has_masked = false;
#pragma unroll
  for (int i = 0; i < Mask::kSize; ++i)
    has_masked |= mask.tokens[i] >= 0 && mask.tokens[i] / kTile == tile;
  Floats<4> bias[kLoads];
#pragma unroll
  for (int j = 0; j < kLoads; ++j) bias[j] = load<4>(op.bias + first + j * kTileLanes * 4);

  for (int row = blockIdx.y; row < rows; row += gridDim.y) {
    const float* logits = row_of<float>(op.values, row) + first;
    Floats<4> x[kLoads];
#pragma unroll
    for (int j = 0; j < kLoads; ++j) x[j] = load<4>(logits + j * kTileLanes * 4);
    float peak = -INFINITY, sum = 0;
#pragma unroll
    for (int i = 0; i < kLoads * 4; ++i)
      peak = fmaxf(peak, x[i / 4].values[i % 4] += bias[i / 4][i % 4]);
    float best = peak;
    if (kEdited || has_masked) {
      best = -INFINITY;
#pragma unroll
      for (int i = 0; i < kLoads * 4; ++i) {
        const int token = first + i / 4 * kTileLanes * 4 + i % 4;
        if (kEdited ? !is_excluded(excluded_of(edits, row), token) : !is_masked(mask, token))
          best = fmaxf(best, x[i / 4][i % 4]);
      }
    }
    // Finite, for a tile of nothing but minus infinity.
    peak = fmaxf(lane_max<kTileLanes>(peak), -3e38f);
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

// Select's first kernel: summarises the live rows' tiles, and empties the next step's rows.
template <bool kEdited>
__global__ void __launch_bounds__(kScanThreads, 4) scan_kernel(const Select op) {
  await_previous_kernel();
  const Counts counts = *op.search.current.counts;
  if (blockIdx.x == 0 && blockIdx.y == 0 && threadIdx.x == 0) clear_next_rows(op.search);
  scan<kEdited>(op.logits, counts.rows, mask_at(op.search, counts.step), op.search.edits);
}

// Select's second kernel: a thread block ranks one sentence's extensions, updates its beam, and
// follows the back-pointers if it is done.
template <bool kEdited>
__global__ void __launch_bounds__(kRankThreads, kEdited ? 1 : 2) select_kernel(const Select op) {
  await_previous_kernel();
  const Search& search = op.search;
  const int s = search.current.live_sentences[blockIdx.x];
  if (static_cast<int>(blockIdx.x) >= search.current.counts->sentences) return;
  RankShared& shared = *shared_memory<RankShared>();
  const SentenceStep state = sentence_step(search, s);
  const int forced = forced_token(search, state), first_row = state.progress.first_row;
  float* weights =
      op.weights ? op.weights + int64_t{first_row} * op.logits.values.columns : nullptr;
  const Ranking<kEdited> ranking{
      {},           op.logits, shared, first_row, state.progress.live, mask_at(search, state.step),
      search.edits, weights};
  int count = ranking.normalise(search.current.total) ? 0 : kNotANumber;
  if (count == 0 && forced < 0) {
    count = ranking.rank(0, ranking.live, search.candidates, shared.candidates);
    if constexpr (kEdited)
      count = apply_edits(ranking, search, state, op.own, shared.candidates, count);
  }
  if (threadIdx.x == 0) {
    if (count == 0 && forced >= 0) {
      shared.candidates[0] = ranking.extend(0, forced);
      count = rank_key(shared.candidates[0]) ? 1 : 0;
    }
    restore_log_probs(op.own, state, shared.candidates, count);
    shared.hypotheses = advance_beam(search, state, shared.candidates, count);
  }
  __syncthreads();
  for (int h = threadIdx.x; h < shared.hypotheses; h += kRankThreads)
    trace_hypothesis(search, s, h);
}

// TopK's first kernel: summarises every row's tiles, with no mask.
__global__ void __launch_bounds__(kScanThreads, 4) scan_all_kernel(const TopK op) {
  await_previous_kernel();
  scan<false>(op.logits, op.sentences * op.beams, no_mask(), {});
}

// TopK's second kernel: a thread block writes one sentence's best extensions.
__global__ void __launch_bounds__(kRankThreads, 3) top_k_kernel(const TopK op) {
  await_previous_kernel();
  RankShared& shared = *shared_memory<RankShared>();
  const int s = blockIdx.x;
  const Ranking<false> ranking{{},       op.logits, shared, s * op.beams,
                               op.beams, no_mask(), {},     nullptr};
  const bool valid = ranking.normalise(op.totals);
  const int count = valid ? ranking.rank(0, op.beams, op.wanted, shared.candidates) : 0;
  const float filler = valid ? -INFINITY : NAN;
  for (int i = threadIdx.x; i < op.wanted; i += kRankThreads)
    op.best[int64_t{s} * op.wanted + i] =
        i < count ? shared.candidates[i] : Extension{0, 0, filler, filler};
}

// The grid of a scan: tiles along x, and rows along y.
dim3 scan_grid(const Logits& logits, int rows) {
  if (!logits.tiles) throw std::invalid_argument("on CUDA, logits need a bias and tiles");
  const int columns = blocks_for(logits.values.columns / kTile, kScanTiles);
  return dim3(columns, blocks_for(rows, blocks_for(int64_t{rows} * columns, kScanBlocks)));
}

}  // namespace

void enqueue(const Select& op, const Launch& at) {
  const bool edited = op.search.edits.excluded;
  launch(edited ? scan_kernel<true> : scan_kernel<false>, scan_grid(op.logits, at.rows),
         kScanThreads, 0, at.stream, op);
  launch(edited ? select_kernel<true> : select_kernel<false>, dim3(at.sentences), kRankThreads,
         sizeof(RankShared), at.stream, op);
}

void enqueue(const TopK& op, const Launch& at) {
  launch(scan_all_kernel, scan_grid(op.logits, op.sentences * op.beams), kScanThreads, 0, at.stream,
         op);
  launch(top_k_kernel, dim3(op.sentences), kRankThreads, sizeof(RankShared), at.stream, op);
}

}  // namespace pys2s::cuda
