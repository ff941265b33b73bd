// Blends an ensemble's log-probabilities: whole rows for screening, and single tokens exactly.
#include "cpu/ensemble_scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace pys2s::cpu {
namespace {

struct ScalarMath {
  static float exp(float x) { return std::exp(x); }
  static float log1p(float x) { return std::log1p(x); }
};

}  // namespace

bool EnsembleScores::blend_into(Ranking& ranking, int first_row) {
  const int beams = ranking.rows.size(), width = ranking.source.width;
  const bool fused = members.back().blend.kind == Blend::Kind::fuse;
  float* scores = grow_to(scores_, size_t{2} * beams * width);
  float* own = fused ? scores + size_t{1} * beams * width : scores;
  int* places = grow_to(places_, first_row + beams);
  std::iota(places + first_row, places + first_row + beams, 0);
  own_ = {fused ? own : nullptr, width, places, width, Type::float32};

  for (Member& member : members) {
    if (!member.ranking.prepare(0)) return false;
  }
  for (int beam = 0; beam < beams; ++beam, scores += width, own += width) {
    Ranking::Row& row = ranking.rows[beam];
    row = {scores, row.total, row.excluded};
    for (const auto& [member_ranking, blend] : members) {
      const Ranking::Row& from = member_ranking.rows[beam];
      const bool fuses = blend.kind == Blend::Kind::fuse;
      ranking.source.kernels->blend_row(blend, from.logits, width, from.shift, from.log_sum, own,
                                        fuses ? scores : own);
      row.error = fuses ? row.error + blend.weight * from.error : std::max(row.error, from.error);
    }
  }
  return true;
}

float EnsembleScores::exact_score(int beam, int token) const {
  float score = 0;
  for (const auto& [member_ranking, blend] : members) {
    if (blend.kind == Blend::Kind::fuse)
      static_cast<float*>(own_.data)[beam * own_.stride + token] = score;
    score = blend_scores<ScalarMath>(blend, score, member_ranking.extend(beam, token).log_prob);
  }
  return score;
}

}  // namespace pys2s::cpu
