// The operations that encoders and decoder steps are built from. Each is bound to its buffers once.
// `count` points at the number of rows in use.
#pragma once

#include "common/cell_math.h"
#include "common/matrix.h"
#include "common/search.h"

namespace pys2s {

// gelu_tanh is GELU's approximation by tanh.
enum class Activation { none, tanh, maxout, relu, gelu, gelu_tanh, silu };
enum class Score { uniform, dot, additive };

// Takes in the staged batch and gives each sentence its first row.
struct Start {
  Search search;
};

// out = activation(sum) * gate. Maxout pools neighbouring pairs, so its terms are twice as wide.
struct Add {
  const int* count;
  Matrix out;
  Sum sum;
  Activation activation;
  Matrix gate;  // no data means one
};

// out = input * weights', with the weights unpacked, as PyTorch stores them. CUDA takes at most
// kMostRows rows, so that reading the weights is all the work. It also takes several groups, each
// with its own columns of input and out, and its own rows of weights.
struct SmallMatmul {
  static constexpr int kMostRows = 8;
  const int* count;
  Matrix out, input, weights;
  int groups;
};

// Splits each float32 row into three bfloat16 ones, side by side: high part, low part, high part.
// Against weights laid out as high, high, low, a tensor-core matmul then keeps 16 bits of each
// operand.
struct SplitBfloat16 {
  const int* count;
  Matrix out, input;
};

// One GRU or LSTM step, from the matmul results for its input and for its old state. `previous` is
// the old h of a GRU or the old c of an LSTM. c is always float32.
struct Cell {
  static constexpr int kHiddenTerms = 2;
  const int* count;
  CellKind kind;
  Matrix h, c;
  Sum input, hidden;
  Matrix previous;
};

// The gradients of a Cell's `input`, `hidden` and `previous`, in float32. Its h and c are not used.
struct CellBackward {
  Cell cell;
  Sum d_h;
  Matrix d_c;  // no data means zero
  Matrix d_input, d_hidden, d_previous;
};

// Layer normalisation of `values` in place, over each group of columns on its own.
struct LayerNorm {
  static constexpr float kEpsilon = 1e-9f;
  const int* count;
  Matrix values;
  const float* gain;
  int groups;
  Sum input{};  // if it has terms, it is read in place of `values`
  const float* bias = nullptr;
  float epsilon = kEpsilon;
  bool centres = true;  // without this, it is RMS normalisation
  // CUDA can also write the input's sum and the result in float32, for a residual connection.
  Matrix sum{}, unrounded{};
};

// out = scale * tokens + the row of `positions` for each token's place in its sentence.
struct Embed {
  Search search;
  bool of_source;  // the rows are the source tokens, or else the live hypotheses
  Matrix out, tokens, positions;
  float scale;
  int unplaced_token;  // gets no position, as M2M100's padding; -1 for none
};

// What multi-head attention takes on every device. Each device adds its own cache to make an op.
struct MultiHeadArguments {
  enum class Kind {
    encoder,  // each source token attends to its own sentence
    memory,   // only caches the source tokens' keys and values for `cross`, as the CPU needs
    cross,    // each hypothesis attends to its sentence's source tokens
    decoder,  // each hypothesis attends to its own tokens so far
  };
  Search search;
  Kind kind;
  int heads;
  Matrix out;
  Sum query, keys, values;
  float scale;
  // For each head, what is added to a score for each distance from the query to the key. The
  // middle column is for a distance of 0. No data means zeros.
  Matrix bias;
  float* weights;  // for `cross`: the mean weights of the heads; null unless they are kept
};

// CUDA's multi-head attention. The source's keys and values are one term each, and are read where
// they are. Only the `decoder` has a cache, in which nothing moves when the beam is reordered.
struct BufferedMultiHead : MultiHeadArguments {
  static constexpr int kLargestHead = 256;
  // A token's keys and then its values, in the row that `Search::history` has for that token.
  Matrix cache;
  // [rows][longest_limit]: the cache's row for each token of a hypothesis, now and a step ago.
  int* ancestors;
  const int* old_ancestors;
};

// One encoder layer over the batch's sentences. Columns hold the directions side by side.
struct Recurrence {
  Inputs inputs;
  CellKind kind;
  int directions;
  Matrix outputs;              // [source tokens]
  Matrix h, c;                 // [sentences]; the final states, in the end
  Matrix input, input_bias;    // [source tokens]
  Matrix hidden, hidden_bias;  // [sentences]; h times the recurrent weights
};

// The rows of attention outside a search: every sentence has `queries` rows and `time` positions.
struct Grid {
  int sentences, queries, time;
  const float* bias;  // [sentences][time], added to the scores; may be null
};

// For each row, out = activation(addends + softmax(score(query, keys)) * values), over the source
// positions of its sentence. The rows are the grid's if it has any, and else the search's live
// ones.
struct Attend {
  static constexpr int kQueryTerms = 2;
  Search search;
  Grid grid;
  Score score;
  Matrix out;
  Sum query;
  Matrix keys, values;
  const float* energy;
  Sum addends;
  Activation activation;
  float* weights;  // null unless they are kept
};

// The gradients of an Attend over a grid, in float32, from the weights that it kept. Those of the
// keys, the values and the energy are added to what is there.
struct AttendBackward {
  Attend attend;
  Matrix d_out;
  float* d_scores;  // the gradient of the weights on entry, and of the scores on return
  Matrix d_query, d_keys, d_values;
  Matrix d_energy;  // a row for each sentence
};

// Works out how the options change each live row's step. The attention that coverage adds up is in
// a matrix, where a zero is padding, or else in an Attend's weights.
struct Edit {
  Search search;
  Matrix attention;
  const float* weights;
  const uint32_t* continues_word;  // a bit for each token that continues a word; may be null
};

// Adds one model's log_softmax(logits + bias) to an ensemble, or fuses it with one.
struct Blend {
  enum class Kind {
    first,  // out = log_probs + weight
    mean,   // out = log(exp(base) + exp(log_probs + weight))
    fuse,   // out = base + weight * log_probs
  };
  const int* count;
  Kind kind;
  Matrix out, base, logits;
  const float* bias;  // CUDA's alone; may be null
  float weight;
};

// Applies a Blend's formula to one token's score, or to a vector of them.
template <class Math, class V>
PYS2S_INLINE V blend_scores(const Blend& op, V base, V log_prob) {
  if (op.kind == Blend::Kind::fuse) return base + op.weight * log_prob;
  const V term = log_prob + op.weight;
  if (op.kind == Blend::Kind::first) return term;
  const V high = base > term ? base : term, low = base > term ? term : base;
  // Equal infinities have no difference to take.
  return high + Math::log1p(Math::exp(low == high ? V{} : low - high));
}

// Float32 scores of every token. On CUDA they are padded to whole tiles, with a bias of minus
// infinity; the CPU takes neither bias nor scratch.
struct Logits {
  static constexpr int kTile = 128;
  Matrix values;
  bool normalise;  // by log-softmax, or else taken as they are
  const float* bias;
  float* tiles;  // [rows][tiles][2], scratch
};

// Finds each sentence's best extensions, and updates its beam.
struct Select {
  Search search;
  Logits logits;
  Matrix own;      // the model's own log-probabilities, if the logits are not
  float* weights;  // [rows][width], CUDA's scratch for sampling
};

// The best extensions of sentences with `beams` rows each, outside a search. Where there are fewer
// than `wanted`, the rest have a total of minus infinity.
struct TopK {
  Logits logits;
  const float* totals;
  int sentences, beams, wanted;
  Extension* best;
};

// Lays the live rows out for a caller's model, which gets equally many for every sentence.
struct Arrange {
  struct Summary {
    int live, slots, width;  // live sentences, slots in use, and rows in each slot
  };
  Search search;
  bool drops_finished;        // whether a finished sentence gives up its slot
  int* slots;                 // the sentence in each
  int* place;                 // the caller's row for each of ours
  int* old_place;             // the same, a step ago
  int64_t *tokens, *parents;  // for the caller's rows
  Summary *summary, *report;  // the second is the host's copy
};

}  // namespace pys2s
