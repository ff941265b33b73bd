// The arithmetic limit of one core: independent multiply-adds that never touch memory.
#pragma GCC diagnostic ignored "-Wunused-function"
#include "cpu/isa/matmul.h"
#ifdef PYS2S_AVX512
#include "cpu/isa/amx.h"
#endif

using namespace pys2s::cpu::PYS2S_ISA;

namespace {

constexpr int kChains = kFewRegisters ? 10 : 16;
#ifdef __aarch64__
#define PYS2S_VECTOR_REGISTER "w"
#else
#define PYS2S_VECTOR_REGISTER "v"
#endif

// Returns the number of operations, a multiply-add counting as two.
template <class Format>
double spin(long rounds) {
  using Vector = typename Format::Vector;
  volatile int opaque = 1;
  Vector sums[kChains];
  PYS2S_UNROLL for (int i = 0; i < kChains; ++i) sums[i] = static_cast<short>(opaque) - Vector{};
  Vector x = sums[0];
  const Vector w[] = {sums[1], sums[2]};
  for (long round = 0; round < rounds; ++round) {
    // The factor seems new each time, so that the compiler can share no product.
    PYS2S_UNROLL for (int i = 0; i < kChains; i += 2) {
      asm volatile("" : "+" PYS2S_VECTOR_REGISTER(x));
      Format::add(sums + i, x, w);
    }
  }
  Vector total{};
  PYS2S_UNROLL for (int i = 0; i < kChains; ++i) total += sums[i];
  opaque = total[0] > 0;
  return 2.0 * rounds * kChains * kLanes * Format::kDepthPerStep;
}

}  // namespace

// A lane has one float32 product, two of int16 or four of int8.
extern "C" __attribute__((visibility("default"))) double spin(long rounds, int products) {
  return (products == 4 ? spin<Int8<>> : products == 2 ? spin<Int16> : spin<Float32>)(rounds);
}

#ifdef PYS2S_AVX512
// The same for AMX, in int8. The process must have been allowed to use it.
extern "C" __attribute__((visibility("default"))) double spin_tiles(long rounds) {
  // Zeros would draw less power than real values, and so run faster.
  alignas(64) char bytes[kTileHeight * kTileBytes];
  for (unsigned i = 0; i < sizeof bytes; ++i) bytes[i] = i * 2654435761u >> 13;
  configure_tiles();
  PYS2S_TILE_LOAD(4, bytes, kTileBytes);
  PYS2S_TILE_LOAD(6, bytes, kTileBytes);
  for (long round = 0; round < rounds; ++round) {
    PYS2S_TILE_DOTS(tdpbssd, 0, 4, 6);
    PYS2S_TILE_DOTS(tdpbssd, 1, 4, 6);
    PYS2S_TILE_DOTS(tdpbssd, 2, 4, 6);
    PYS2S_TILE_DOTS(tdpbssd, 3, 4, 6);
  }
  asm volatile("tilerelease");
  return 2.0 * rounds * 4 * kTileHeight * kTileHeight * kTileBytes;
}
#endif
