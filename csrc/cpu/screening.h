// The limits of screening, which estimates all logits in int8 and computes a few exactly. Below, e
// is the standard deviation of the estimates' errors.
#pragma once

namespace pys2s::cpu {

// A logit is computed exactly if it comes within kMargin * e of being chosen, or if its probability
// times e is above kNormaliserTolerance.
constexpr float kMargin = 8;
constexpr float kNormaliserTolerance = 1e-4f;
// A row is not screened if e is above this, since too many logits would need computing.
constexpr float kLargestScreeningError = 0.25f;
// Nor is it if its largest logit has this magnitude, which the cheap exponential cannot take.
constexpr float kLargestScreenedLogit = 1e5f;
// All of a sentence's logits are computed exactly if one is more than kSurprise * e from its
// estimate.
constexpr float kSurprise = 5;

}  // namespace pys2s::cpu
