// The ops that only Transformers need: embeddings with positions, and multi-head attention.
#pragma once

#include "cpu/context.h"
#include "cpu/key_values.h"

namespace pys2s::cpu {

// out = scale * tokens + the row of `positions` for each token's place in its sentence.
struct Embed {
  Search search;
  bool of_source;  // the rows are the source tokens, or else the live hypotheses
  Matrix out, tokens, positions;
  float scale;
  int unplaced_token;  // gets no position, as M2M100's padding; -1 for none
};

// Multi-head attention, or the storing of keys and values for it.
struct MultiHead {
  enum class Kind {
    encoder,  // each source token attends to its own sentence
    memory,   // only stores the source tokens' keys and values, for `cross`
    cross,    // each hypothesis attends to what `memory` stored for its sentence
    decoder,  // each hypothesis attends to its own tokens so far
  };
  Search search;
  Kind kind;
  KeyValues* stored;
  Matrix out;
  Sum query, keys, values;
  float scale;
  // For each head, what is added to a score for each distance from the query to the key. The
  // middle column is for a distance of 0. No data means zeros.
  Matrix bias;
  float* weights;  // for `cross`: the mean weights of the heads; null unless they are kept
};

void embed(const Embed& op);
void attend(const MultiHead& op, Context& context);

}  // namespace pys2s::cpu
