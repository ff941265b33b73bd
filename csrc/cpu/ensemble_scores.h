// The scores of an ensemble, or of a model fused with a language model, on the CPU.
#pragma once

#include "cpu/ranking.h"

namespace pys2s::cpu {

// Blends one sentence's rows of several models' logits, any of which may only be estimates.
class EnsembleScores final : public Ranking::ExactScorer {
 public:
  // One model's logits, and how they enter the blend.
  struct Member {
    Ranking ranking;
    Blend blend;  // its kind and weight
  };
  std::vector<Member> members;

  // Blends the members' rows, and points the ranking's rows at the result. `first_row` is the
  // sentence's first row in the search. Returns false if a member's logits are NaN.
  bool blend_into(Ranking& ranking, int first_row);

  // The ensemble's own log-probabilities, if a language model is fused with it. They are exact for
  // every token that `exact_score` has been asked for.
  Matrix own() const { return own_; }

  // Blends the members' exact log-probabilities of one token.
  float exact_score(int beam, int token) const override;

 private:
  AlignedVector<float> scores_;
  std::vector<int> places_;
  Matrix own_{};
};

}  // namespace pys2s::cpu
