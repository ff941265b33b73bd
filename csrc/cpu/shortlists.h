// Computes a large vocabulary's logits a chunk at a time, and keeps only the logits that could
// matter.
//
// Whole rows of such logits would not fit the cache, so writing and ranking them would take longer
// than computing them.
#pragma once

#include "cpu/packed_matmul.h"

namespace pys2s::cpu {

// What is kept of one row's logits.
struct Shortlist {
  float error;       // of the logits, as a standard deviation; zero if they are exact
  float shift, sum;  // the largest logit, and the sum of exp(logit - shift) over all tokens
  // In order, the tokens that may be among the row's best, or that weigh on the sum.
  std::vector<int> tokens;
  std::vector<float> logits;
};

class Shortlists {
 public:
  // Whether a search's logits are better shortlisted than stored.
  static bool suits(const Search& search);

  // Makes a shortlist for each live row. That of a row whose error is too large stays empty.
  void build(const Matrix& features, const PackedWeights& weights, const Search& search,
             Context& context);

  Shortlist& of(int row) { return rows_[row].list; }

 private:
  struct Row {
    Shortlist list;
    int wanted;                  // how many of the best logits it needs, banned ones included
    std::vector<float> leaders;  // the best `wanted` of the maxima of groups of logits
    float threshold;             // what a logit needs to be kept; it only ever rises
  };

  void add_chunk(Row& row, const float* logits, int first_token, int size, const Kernels& kernels);

  PreparedRows features_;
  std::vector<Row> rows_;
  AlignedVector<float> logits_;
  std::vector<float> maxima_;
  std::vector<int> found_;
};

}  // namespace pys2s::cpu
