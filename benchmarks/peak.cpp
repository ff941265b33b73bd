// The arithmetic limit of one core: independent multiply-adds that never touch memory.
#include "cpu/isa/vector_math.h"

using namespace pys2s::cpu::PYS2S_ISA;

namespace {

constexpr int kChains = 12;

// Returns the number of operations, a multiply-add counting as two.
template <class Vector, class Step>
double spin(long rounds, int products_per_lane, Step step) {
  volatile int opaque = 1;
  Vector sums[kChains];
  for (Vector& sum : sums) sum = static_cast<short>(opaque) - Vector{};
  const Vector x = sums[0], w = sums[1];
  for (long round = 0; round < rounds; ++round) {
    PYS2S_UNROLL for (Vector& sum : sums) sum = step(sum, x, w);
  }
  PYS2S_UNROLL for (const Vector& sum : sums) opaque = sum[0] > 0;
  return 2.0 * rounds * kChains * kLanes * products_per_lane;
}

}  // namespace

extern "C" __attribute__((visibility("default"))) double spin(long rounds, bool int8) {
  // Each sum is also a factor, so that the compiler can hoist nothing.
  if (int8)
    return spin<Ints>(rounds, 4, [](Ints sum, Ints x, Ints) { return add_dots(sum, x, sum); });
  return spin<Vec>(rounds, 1,
                   [](Vec sum, Vec x, Vec w) { return pys2s::cpu::PYS2S_ISA::fma(sum, x, w); });
}
