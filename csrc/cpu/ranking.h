// Finds a sentence's best extensions on the CPU, from exact logits or from int8 estimates of them.
#pragma once

#include <vector>

#include "common/candidates.h"
#include "cpu/aligned.h"
#include "cpu/shortlists.h"

namespace pys2s::cpu {

// Log-softmax and top-k over the rows of one sentence: the CPU's Ranker (common/candidates.h).
class Ranking : public SingleThread {
 public:
  // Works out a score that a row only estimates.
  struct ExactScorer {
    virtual float exact_score(int beam, int token) const = 0;
  };

  // What the rows of every sentence share. Logits from int8 weights are only estimates. The `exact`
  // weights then give the true ones, or the `scorer` does for an ensemble.
  struct Source {
    const Kernels* kernels;
    int vocabulary, width;  // the width is whole panels, filled up with minus infinity
    bool normalise;
    Mask mask;
    Matrix exact;
    const float* exact_bias;
    const ExactScorer* scorer;
    int64_t* fallbacks;  // counts the rows whose estimates turned out too rough to use
  };

  struct Row {
    float* logits;
    float total;               // the hypothesis's score so far
    const uint32_t* excluded;  // may be null
    const float* features;     // for screening
    float error;               // of the logits, as a standard deviation; zero if they are exact
    const float* given;        // a caller's own logits, which are not padded, and so are copied
    const float* ahead;        // the row after those, to prefetch
    // If there is one, it takes the place of `logits`, which is then only scratch space.
    Shortlist* shortlist;
    float offset;               // by which the estimates lie below the true logits
    float shift, sum, log_sum;  // the largest logit, and the sum of exp(logit - shift)
    float best_total;           // what the largest logit would get
  };

  Source source{};
  std::vector<Row> rows;

  // Finds each row's normaliser, and makes the scores of the `wanted` best extensions exact. Those
  // by the token `uncounted` come in addition. False if the logits are NaN.
  bool prepare(int wanted, int uncounted = -1);

  // After `prepare`: writes the best extensions, and returns their number.
  int take_best(int wanted, Extension* out);

  // The Ranker's methods; see common/candidates.h.
  Extension extend(int beam, int token) const;
  int best_of(int beam, int wanted, Extension* out);
  float* sampling_weights(float best, float power);
  Tally tally(float threshold);
  const float* group_masses() const { return group_masses_; }

 private:
  struct Candidate {
    uint64_t key;
    Extension extension;
  };

  bool find_candidates(int wanted);
  bool normalise(Row& row, float* group_totals);
  void scan_logits(Row& row, float* leaders);
  void scan_shortlist(Row& row, float* leaders);
  int find_at_least(const Row& row, float threshold);
  bool is_allowed(const Row& row, int token) const;
  float floor_of(int first_beam, int beams, int wanted);
  bool collect(int beam, float lowest_total, bool refine);
  void replace_terms(Row& row, int count);
  Extension make_extension(int beam, int token, float logit) const;
  float exact_logit(int beam, int token) const;

  int uncounted_ = -1;
  int groups_ = kGroups;  // in each row
  std::vector<float> group_totals_, leaders_;
  std::vector<int> found_;
  std::vector<std::pair<int, float>> set_aside_;
  std::vector<Candidate> candidates_;
  AlignedVector<float> weights_, exact_, estimates_;
  float group_masses_[kSampleGroups];
};

}  // namespace pys2s::cpu
