// The operations that encoders and decoder steps are built from. Each is bound to its buffers once.
// `count` points at the number of rows in use.
#pragma once

#include "common/cell_math.h"
#include "common/matrix.h"
#include "common/search.h"

namespace pys2s {

enum class Activation { none, tanh, maxout };
enum class Score { uniform, dot, additive };

// Takes in the staged batch and gives each sentence its first row.
struct Start {
  Search search;
};

// out = activation(sum). Maxout pools neighbouring pairs, so its terms are twice as wide.
struct Combine {
  const int* count;
  Matrix out;
  Sum sum;
  Activation activation;
};

// out = input * weights', for so few rows that reading the weights is all the work. With several
// groups, each has its own columns of input and out, and its own rows of weights.
struct Product {
  static constexpr int kMostRows = 8;
  const int* count;
  Matrix out, input, weights;
  int groups;
};

// Writes each float32 row as three bfloat16 ones, side by side: high part, low part, high part.
// Against weights laid out as high, high, low, tensor cores then keep 16 bits of each factor.
struct Split {
  const int* count;
  Matrix out, input;
};

// One GRU or LSTM step, from the products of its input and of its old state. `carried` is the old
// h of a GRU or the old c of an LSTM. c is always float32.
struct Cell {
  static constexpr int kHiddenTerms = 2;
  const int* count;
  CellKind kind;
  Matrix h, c;
  Sum input, hidden;
  Matrix carried;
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

// For each live row, out = activation(addends + softmax(score(query, keys)) * values), over the
// source positions of its sentence.
struct Attend {
  static constexpr int kQueryTerms = 2;
  Search search;
  Score score;
  Matrix out;
  Sum query;
  Matrix keys, values;
  const float* energy;
  Sum addends;
  Activation activation;
  float* weights;  // null unless they are kept
};

// Log-softmax of logits + bias, each sentence's best extensions, and the beam update. The width is
// padded to whole tiles, with a bias of minus infinity.
struct Select {
  static constexpr int kTile = 128;
  Search search;
  Matrix logits;
  const float* bias;
  float* tiles;  // [rows][tiles][2], scratch
};

}  // namespace pys2s
