// A Transformer's multi-head attention, with an online softmax, so no score is ever stored.
//
// A warp takes one head of one or a few rows of a sentence. Its lanes form groups that each take
// other positions, and within a group each lane has kPart elements of the head. The warps of a
// block have neighbouring rows, which read mostly the same keys and values, so those come from the
// L1 cache for all but the first.
#include "common/beam.h"
#include "cuda/vectors.cuh"

namespace pys2s::cuda {
namespace {

using Kind = MultiHeadArguments::Kind;

constexpr int kWarps = 4;
constexpr int kPart = BufferedMultiHead::kLargestHead / kWarp;
// Positions that a group loads before it uses the first.
constexpr int kInFlight = 2;
// Rows that share a warp's loads, once that still leaves enough warps to fill a GPU.
constexpr int kSharedRows = 4;
constexpr int kEnoughWarps = 1024;
// In place of minus infinity, whose difference from itself is NaN.
constexpr float kNoScore = -3e38f;

// One lane's share of a head. Unless kAligned, it is read an element at a time, and may be short.
template <class T, bool kAligned>
struct HeadPart {
  int lanes;   // in a group: a power of two
  int group;   // the number of this lane's group
  int column;  // of this lane's first element
  int size;    // how many elements this lane has; may be negative

  __device__ __forceinline__ HeadPart(int head, int head_size) {
    int shift = 0;
    while (kPart << shift < head_size) ++shift;
    const int lane = threadIdx.x % kWarp, offset = (lane & ((1 << shift) - 1)) * kPart;
    lanes = 1 << shift;
    group = lane >> shift;
    column = head * head_size + offset;
    size = head_size - offset;
  }

  __device__ __forceinline__ int groups() const { return kWarp / lanes; }

  // Reads this lane's elements of a row. Those past the head's end are zero.
  __device__ __forceinline__ Pack<T, kPart> read(const T* row) const {
    Pack<T, kPart> pack{};
    if constexpr (kAligned) {
      if (size > 0) pack = load<kPart>(row + column);
    } else {
#pragma unroll
      for (int i = 0; i < kPart; ++i) {
        if (i < size) pack.values[i] = row[column + i];
      }
    }
    return pack;
  }

  // The same, of a sum's row, times `scale`.
  __device__ __forceinline__ Floats<kPart> read(const Sum& sum, int row, float scale = 1) const {
    Floats<kPart> total{};
#pragma unroll
    for (int term = 0; term < kMaxTerms; ++term) {
      if (term >= sum.size) break;
      const Pack<T, kPart> pack = read(row_of<T>(sum.terms[term], row));
#pragma unroll
      for (int i = 0; i < kPart; ++i) total.values[i] += pack[i] * scale;
    }
    return total;
  }

  // Writes this lane's elements of a row. One group does it for all.
  __device__ __forceinline__ void write(T* row, const Floats<kPart>& x) const {
    if (group > 0) return;
    if constexpr (kAligned) {
      if (size > 0) store(row + column, x);
    } else {
#pragma unroll
      for (int i = 0; i < kPart; ++i) {
        if (i < size) row[column + i] = static_cast<T>(x[i]);
      }
    }
  }

  // The dot product of two whole heads, in every lane of the group.
  __device__ __forceinline__ float dot(const Floats<kPart>& x, const Floats<kPart>& y) const {
    float sum = 0;
#pragma unroll
    for (int i = 0; i < kPart; ++i) sum += x[i] * y[i];
    return across(1, lanes, sum, [](float a, float b) { return a + b; });
  }

  __device__ __forceinline__ float sum_over_groups(float x) const {
    return across(lanes, kWarp, x, [](float a, float b) { return a + b; });
  }

  __device__ __forceinline__ float max_over_groups(float x) const {
    return across(lanes, kWarp, x, [](float a, float b) { return fmaxf(a, b); });
  }

  // Combines x over the lanes whose numbers differ only in the bits from `first` up to `end`.
  template <class Combine>
  static __device__ __forceinline__ float across(int first, int end, float x, Combine combine) {
#pragma unroll
    for (int bit = 1; bit < kWarp; bit *= 2) {
      if (first <= bit && bit < end) x = combine(x, __shfl_xor_sync(kAllLanes, x, bit));
    }
    return x;
  }
};

// One query's softmax so far, over one group's positions. The sums are relative to `peak`.
struct Softmax {
  float peak = kNoScore, mass = 0;
  Floats<kPart> weighted{};

  template <int kPositions>
  __device__ __forceinline__ void add(const float (&scores)[kPositions],
                                      const Floats<kPart> (&values)[kPositions]) {
    float highest = peak;
#pragma unroll
    for (int j = 0; j < kPositions; ++j) highest = fmaxf(highest, scores[j]);
    rescale(__expf(peak - highest));
    peak = highest;
#pragma unroll
    for (int j = 0; j < kPositions; ++j) {
      const float weight = __expf(scores[j] - peak);
      mass += weight;
#pragma unroll
      for (int i = 0; i < kPart; ++i) weighted.values[i] += weight * values[j][i];
    }
  }

  // Joins the groups, and returns the weighted mean of the values.
  template <class Part>
  __device__ __forceinline__ Floats<kPart> finish(const Part& part) {
    const float share = __expf(peak - part.max_over_groups(peak));
    rescale(share / part.sum_over_groups(mass * share));
#pragma unroll
    for (int i = 0; i < kPart; ++i) weighted.values[i] = part.sum_over_groups(weighted[i]);
    return weighted;
  }

  __device__ __forceinline__ void rescale(float factor) {
    mass *= factor;
#pragma unroll
    for (int i = 0; i < kPart; ++i) weighted.values[i] *= factor;
  }
};

// The rows of one sentence that a warp takes. There are none if `count` is below 1.
struct WarpRows {
  Sentence sentence;
  int first, count;
  int rank;  // of the first, among the sentence's hypotheses or source tokens
};

// Finds this warp's rows, in a grid of `sentences` with `warps_each`.
template <int kRows>
__device__ __forceinline__ WarpRows rows_of_warp(const BufferedMultiHead& op, int sentences,
                                                 int warps_each) {
  const Search& search = op.search;
  const int warp = blockIdx.x * kWarps + threadIdx.x / kWarp;
  const int slot = warp / warps_each, rank = warp % warps_each * kRows;
  if (slot >= sentences) return {};
  if (op.kind == Kind::encoder) {
    const Sentence sentence = search.inputs.sentences[slot];
    if (slot >= search.inputs.header->sentences) return {};
    return {sentence, sentence.source_offset + rank, sentence.source_length - rank, rank};
  }
  const int s = search.current.live_sentences[slot];
  if (slot >= search.current.counts->sentences) return {};
  const BeamState progress = search.progress[s];
  return {search.inputs.sentences[s], progress.first_row + rank, progress.live - rank, rank};
}

// The bias of each key's position for the query at `position`, or null if there is no bias.
template <class T>
__device__ __forceinline__ const T* bias_of(const BufferedMultiHead& op, int position) {
  return op.bias.data ? row_of<T>(op.bias, blockIdx.y) + op.bias.columns / 2 - position : nullptr;
}

template <class T>
struct KeyAndValue {
  const T *key, *value;
};

// Adds positions 0 to length - 1 to each query's softmax. locate(t) finds a position's rows. With a
// bias, each query is one position further than the one before.
template <class T, bool kAligned, int kRows, class Locate>
__device__ __forceinline__ void attend(const HeadPart<T, kAligned>& part,
                                       const Floats<kPart> (&queries)[kRows], int length,
                                       const T* bias, Locate locate, Softmax (&softmaxes)[kRows]) {
  const int groups = part.groups();
  for (int first = 0; first < length; first += kInFlight * groups) {
    int positions[kInFlight];
    Floats<kPart> keys[kInFlight], values[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      // Spare groups repeat the last position, so that whole warps reach the shuffles.
      positions[j] = first + j * groups + part.group;
      const KeyAndValue<T> rows = locate(min(positions[j], length - 1));
      keys[j] = widen(part.read(rows.key));
      values[j] = widen(part.read(rows.value));
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      float scores[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        scores[j] = part.dot(queries[r], keys[j]);
        if (positions[j] >= length) {
          scores[j] = -INFINITY;
        } else if (bias) {
          scores[j] += static_cast<float>(bias[positions[j] - r]);
        }
      }
      softmaxes[r].add(scores, values);
    }
  }
}

// The `encoder` and `cross` kinds.
template <class T, bool kAligned, int kRows>
__global__ void __launch_bounds__(kWarps* kWarp, 2)
    source_attention_kernel(const BufferedMultiHead op, int sentences, int warps_each) {
  const HeadPart<T, kAligned> part(blockIdx.y, op.out.columns / op.heads);
  await_previous_kernel();
  const WarpRows rows = rows_of_warp<kRows>(op, sentences, warps_each);
  if (rows.count < 1) return;
  Floats<kPart> queries[kRows];
#pragma unroll
  for (int r = 0; r < kRows; ++r)
    queries[r] = part.read(op.query, rows.first + min(r, rows.count - 1), op.scale);
  const Matrix &keys = op.keys.terms[0], &values = op.values.terms[0];
  const T* first_key = row_of<T>(keys, rows.sentence.source_offset);
  const T* first_value = row_of<T>(values, rows.sentence.source_offset);
  const auto locate = [&](int t) {
    return KeyAndValue<T>{first_key + t * keys.stride, first_value + t * values.stride};
  };
  Softmax softmaxes[kRows];
  attend(part, queries, rows.sentence.source_length, bias_of<T>(op, rows.rank), locate, softmaxes);
#pragma unroll
  for (int r = 0; r < kRows; ++r) {
    if (r < rows.count) part.write(row_of<T>(op.out, rows.first + r), softmaxes[r].finish(part));
  }
}

// The `decoder` kind. It caches this step's token, and reads the earlier ones through the parent's
// list of ancestors.
template <class T, bool kAligned>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    decoder_attention_kernel(const BufferedMultiHead op, int bound) {
  const Search& search = op.search;
  const int width = op.out.columns, row = blockIdx.x * kWarps + threadIdx.x / kWarp;
  const HeadPart<T, kAligned> part(blockIdx.y, width / op.heads);
  await_previous_kernel();
  if (row >= bound) return;
  const Counts counts = *search.current.counts;
  const int s = search.current.sentence[row], parent = search.current.parent[row];
  if (row >= counts.rows) return;
  const int step = counts.step, rank = row - search.progress[s].first_row;
  const int own = (search.inputs.sentences[s].step_offset + step) * search.beam_size + rank;
  const int* inherited = op.old_ancestors + int64_t{parent} * search.longest_limit;

  const Floats<kPart> query[] = {part.read(op.query, row, op.scale)};
  const Floats<kPart> key = part.read(op.keys, row), value[] = {part.read(op.values, row)};
  const T* bias = bias_of<T>(op, step);
  const float score = part.dot(query[0], key) + (bias ? static_cast<float>(bias[step]) : 0);
  const float own_score[] = {part.group == 0 ? score : -INFINITY};
  Softmax softmax[1];
  softmax[0].add(own_score, value);

  T* cache = static_cast<T*>(op.cache.data);
  const auto locate = [&](int t) {
    const T* cached = cache + inherited[t] * op.cache.stride;
    return KeyAndValue<T>{cached, cached + width};
  };
  attend(part, query, step, bias, locate, softmax);
  part.write(row_of<T>(op.out, row), softmax[0].finish(part));

  part.write(cache + own * op.cache.stride, key);
  part.write(cache + own * op.cache.stride + width, value[0]);
  if (blockIdx.y > 0) return;
  int* ancestors = op.ancestors + int64_t{row} * search.longest_limit;
  for (int t = threadIdx.x % kWarp; t <= step; t += kWarp)
    ancestors[t] = t < step ? inherited[t] : own;
}

// Writes the mean over the heads of a `cross` op's weights, with a warp for each row.
template <class T>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    mean_weights_kernel(const BufferedMultiHead op, int sentences, int warps_each) {
  await_previous_kernel();
  const WarpRows rows = rows_of_warp<1>(op, sentences, warps_each);
  if (rows.count < 1) return;
  const int length = rows.sentence.source_length, step = op.search.current.counts->step;
  float* weights = op.weights + attention_offset(op.search, rows.sentence, step, rows.rank);
  for (int head = 0; head < op.heads; ++head) {
    const HeadPart<T, false> part(head, op.out.columns / op.heads);
    const Floats<kPart> query = part.read(op.query, rows.first, op.scale);
    const auto score = [&](int t) {
      const int key = rows.sentence.source_offset + min(t, length - 1);
      const float product = part.dot(query, part.read(op.keys, key));
      return t < length ? product : -INFINITY;
    };
    float peak = kNoScore, mass = 0;
    for (int first = 0; first < length; first += part.groups()) {
      const float x = score(first + part.group), highest = fmaxf(peak, x);
      mass = mass * __expf(peak - highest) + __expf(x - highest);
      peak = highest;
    }
    const float highest = part.max_over_groups(peak);
    mass = part.sum_over_groups(mass * __expf(peak - highest));
    for (int first = 0; first < length; first += part.groups()) {
      const int t = first + part.group;
      const float weight = __expf(score(t) - highest) / (mass * op.heads);
      // The same lane has position t for every head.
      if (t < length && threadIdx.x % part.lanes == 0)
        weights[t] = weight + (head ? weights[t] : 0);
    }
  }
}

}  // namespace

void enqueue(const BufferedMultiHead& op, const Launch& at) {
  const int head_size = op.out.columns / op.heads;
  // A width of 1 rules out wide loads, which must not run past a head's end.
  const Alignment alignment({op.out, op.cache}, {op.query, op.keys, op.values},
                            head_size % kPart == 0 ? 0 : 1);
  with_layout(op.out.type, alignment, [&](auto layout) {
    using T = typename decltype(layout)::T;
    constexpr bool kAligned = decltype(layout)::N > 1;
    const auto start = [&](auto kernel, int warps, int heads, auto... sizes) {
      launch(kernel, dim3(blocks_for(warps, kWarps), heads), kWarps * kWarp, 0, at.stream, op,
             sizes...);
    };
    if (op.kind == Kind::decoder)
      return start(decoder_attention_kernel<T, kAligned>, at.rows, op.heads, at.rows);

    const int rows_each = op.kind == Kind::encoder ? at.length : blocks_for(at.rows, at.sentences);
    const int sharing = blocks_for(rows_each, kSharedRows);
    const bool shares = rows_each > 1 && int64_t{at.sentences} * sharing * op.heads >= kEnoughWarps;
    const int warps_each = shares ? sharing : rows_each;
    start(shares ? source_attention_kernel<T, kAligned, kSharedRows>
                 : source_attention_kernel<T, kAligned, 1>,
          at.sentences * warps_each, op.heads, at.sentences, warps_each);
    if (op.weights)
      start(mean_weights_kernel<T>, at.sentences * rows_each, 1, at.sentences, rows_each);
  });
}

}  // namespace pys2s::cuda
