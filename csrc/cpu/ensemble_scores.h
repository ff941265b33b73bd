#pragma once

#include "cpu/ranking.h"

namespace pys2s::cpu {

// Blends one sentence's rows of several models' logits, any of which may only be estimates.
class EnsembleScores final : public Ranking::ExactScorer {
 public:
  struct Member {
    Ranking ranking;
    Blend blend;  // its kind and weight
  };
  std::vector<Member> members;

  // Points the ranking's rows at the blended scores. They are the search's from `first_row` on.
  // False if a member's logits are NaN.
  bool blend_into(Ranking& ranking, int first_row);

  // The ensemble's own log-probabilities, if a language model is fused with it. They are exact for
  // every token that has been judged.
  Matrix own() const { return own_; }

  float exact_score(int beam, int token) const override;

 private:
  AlignedVector<float> scores_;
  std::vector<int> places_;
  Matrix own_{};
};

}  // namespace pys2s::cpu
