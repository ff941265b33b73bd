// A checksum that reads as fast as the caches deliver. It is only for noticing that weights
// changed.
#pragma once

#include "cpu/isa/vector_math.h"

namespace pys2s::cpu::PYS2S_ISA {

// Each lane mixes in its own words by a step that can be undone, so one changed word always shows.
// The rotation keeps two flipped sign bits from cancelling.
static uint64_t checksum(const char* bytes, int64_t size) {
  constexpr int kSums = 8, kBlockBytes = kSums * sizeof(Bits);
  Bits sums[kSums] = {};
  int64_t done = 0;
  for (; done + kBlockBytes <= size; done += kBlockBytes) {
    PYS2S_UNROLL for (int i = 0; i < kSums; ++i) {
      const Bits mixed = (sums[i] ^ load<Bits>(bytes + done + i * sizeof(Bits))) * 0x9e3779b1u;
      sums[i] = mixed << 13 | mixed >> 19;
    }
  }
  uint64_t total = size;
  const auto add = [&](uint64_t word) {
    total = (total ^ word) * 0x9e3779b97f4a7c15u;
    total ^= total >> 29;
  };
  for (int i = 0; i < kSums; ++i) {
    for (int lane = 0; lane < kLanes; ++lane) add(sums[i][lane]);
  }
  for (; done < size; ++done) add(static_cast<unsigned char>(bytes[done]));
  return total;
}

}  // namespace pys2s::cpu::PYS2S_ISA
