#pragma once

#include "cpu/linear.h"

namespace pys2s::cpu {

// The output layer, log-softmax, top-k and beam update, a few sentences at a time so that their
// logits never leave the cache. Int8 weights only screen: `exact` decides.
struct Output {
  Search search;
  Matrix features;
  const PackedWeights* weights;
  Matrix exact;
  int vocabulary;
};

// Runs Output ops, and owns their scratch space.
class OutputStage {
 public:
  void run(const Output& op, Context& context);

 private:
  struct Row {
    const float* features;
    float* logits;
    float total;
    float error;  // of the logits, as a standard deviation; zero if they are exact
    float shift, sum;
  };
  struct Candidate {
    uint64_t key;
    Link link;
  };

  void advance(int sentence);
  bool rank_extensions(int forced);
  bool normalise(Row& row, float* group_totals);
  bool collect(int beam, float lowest_total, int forced);
  float exact_logit(const Row& row, int token) const;

  const Output* op_ = nullptr;
  const Kernels* kernels_ = nullptr;
  int width_ = 0;
  AlignedVector<float> logits_;
  std::vector<float> errors_, group_totals_;
  std::vector<int> found_;
  std::vector<Row> rows_;
  std::vector<Candidate> candidates_;
  std::vector<Link> links_;
};

}  // namespace pys2s::cpu
