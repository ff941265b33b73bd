// The SIMD primitives of each instruction set, and the only place with intrinsics. The compiler's
// flags choose the instruction set, and PYS2S_ISA names its namespace.
#pragma once

#include <stdint.h>

#include "common/portable.h"
#include "cpu/kernels.h"

#if defined(PYS2S_AVX512) || defined(PYS2S_AVX2)
// GCC 12 warns about its own header.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop
#elif defined(PYS2S_NEON)
#include <arm_neon.h>
#endif

namespace pys2s::cpu::PYS2S_ISA {

// A vector has kLanes floats. A matmul keeps kTileRows x 4 vectors of sums in registers.
#if defined(PYS2S_AVX512)
constexpr int kLanes = 16, kTileRows = 6;
#elif defined(PYS2S_AVX2)
constexpr int kLanes = 8, kTileRows = 3;
#elif defined(PYS2S_NEON)
constexpr int kLanes = 4, kTileRows = 5;
#else
constexpr int kLanes = 4, kTileRows = 2;
#endif

constexpr bool kFewRegisters = kLanes == 8;
// Whether add_pair_dots does twice the work of fma in the same time.
constexpr bool kFastInt16 = kLanes >= 8;

using Vec = float __attribute__((vector_size(kLanes * 4)));
using Ints = int32_t __attribute__((vector_size(kLanes * 4)));
using Bits = uint32_t __attribute__((vector_size(kLanes * 4)));

// Each set defines:
//   fma(a, b, c)            a * b + c
//   max(a, b), min(a, b)    if either is NaN, the result is b or NaN, depending on the set
//   at_least(a, b)          bit i is set where a[i] >= b[i]
//   lane_sum(a), lane_max(a)  the sum or the maximum over the lanes
//   store_bytes(to, a)      stores the low byte of each lane
//   load_shorts(from)       loads kLanes 16-bit integers, and widens them
//   add_dots(sums, x, w)    adds the dot product of four bytes to each lane, as kBytes describes
//   add_pair_dots(sums, x, w)  the same for two 16-bit values, over two vectors of sums and w
#if defined(PYS2S_AVX512)

constexpr Int8Format kBytes{127, 128, 0};
PYS2S_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
PYS2S_INLINE Vec max(Vec a, Vec b) { return _mm512_max_ps(a, b); }
PYS2S_INLINE Vec min(Vec a, Vec b) { return _mm512_min_ps(a, b); }
PYS2S_INLINE unsigned at_least(Vec a, Vec b) { return _mm512_cmp_ps_mask(a, b, _CMP_GE_OQ); }
PYS2S_INLINE float lane_sum(Vec a) { return _mm512_reduce_add_ps(a); }
PYS2S_INLINE float lane_max(Vec a) { return _mm512_reduce_max_ps(a); }
PYS2S_INLINE void store_bytes(int8_t* to, Ints a) {
  _mm_storeu_si128((__m128i*)to, _mm512_cvtepi32_epi8((__m512i)a));
}
PYS2S_INLINE Ints load_shorts(const char* from) {
  return (Ints)_mm512_cvtepi16_epi32(_mm256_loadu_si256((const __m256i*)from));
}
PYS2S_INLINE Ints add_dots(Ints sums, Ints x, Ints w) {
  // With the intrinsic, GCC 12 copies every accumulator in and out of another register.
  asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
  return sums;
}
PYS2S_INLINE void add_pair_dots(Ints* sums, Ints x, const Ints* w) {
  asm("vpdpwssd %2, %1, %0" : "+v"(sums[0]) : "v"(x), "v"(w[0]));
  asm("vpdpwssd %2, %1, %0" : "+v"(sums[1]) : "v"(x), "v"(w[1]));
}

#elif defined(PYS2S_AVX2)

// Widening every product to 32 bits would leave bytes no faster than 16-bit values.
constexpr Int8Format kBytes{63, 64, 4};
PYS2S_INLINE Vec fma(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
PYS2S_INLINE Vec max(Vec a, Vec b) { return _mm256_max_ps(a, b); }
PYS2S_INLINE Vec min(Vec a, Vec b) { return _mm256_min_ps(a, b); }
PYS2S_INLINE unsigned at_least(Vec a, Vec b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_GE_OQ));
}
PYS2S_INLINE float lane_sum(Vec a) {
  const __m128 half = _mm256_castps256_ps128(a) + _mm256_extractf128_ps(a, 1);
  return (half[0] + half[2]) + (half[1] + half[3]);
}
PYS2S_INLINE float lane_max(Vec a) {
  a = max(a, _mm256_permute2f128_ps(a, a, 1));
  a = max(a, _mm256_permute_ps(a, 0x4e));
  return max(a, _mm256_permute_ps(a, 0xb1))[0];
}
PYS2S_INLINE void store_bytes(int8_t* to, Ints a) {
  const Ints low = (Ints)_mm256_shuffle_epi8((__m256i)a, _mm256_set1_epi32(0x0c080400));
  const int32_t halves[2] = {low[0], low[4]};
  __builtin_memcpy(to, halves, sizeof halves);
}
PYS2S_INLINE Ints load_shorts(const char* from) {
  return (Ints)_mm256_cvtepi16_epi32(_mm_loadu_si128((const __m128i*)from));
}
PYS2S_INLINE void add_pair_dots(Ints* sums, Ints x, const Ints* w) {
  // With intrinsics, GCC takes all of a tile's products before its sums, and spills them. Products
  // that alternate with sums are 8% slower on Zen 3.
  Ints dots;
  asm("vpmaddwd %4, %3, %2\n\tvpmaddwd %5, %3, %3\n\tvpaddd %2, %0, %0\n\tvpaddd %3, %1, %1"
      : "+x"(sums[0]), "+x"(sums[1]), "=&x"(dots), "+&x"(x)
      : "xm"(w[0]), "xm"(w[1]));
}
PYS2S_INLINE Ints dots(Ints x, Ints w) {
  return (Ints)_mm256_maddubs_epi16((__m256i)x, (__m256i)w);
}
PYS2S_INLINE void add_byte_dots(Ints* sums, Ints x, const Ints* w) {
  Ints pairs;
  asm("vpmaddubsw %4, %3, %2\n\tvpmaddubsw %5, %3, %3\n\tvpaddw %2, %0, %0\n\tvpaddw %3, %1, %1"
      : "+x"(sums[0]), "+x"(sums[1]), "=&x"(pairs), "+&x"(x)
      : "xm"(w[0]), "xm"(w[1]));
}
PYS2S_INLINE Ints widen(Ints sums) {
  static constexpr Ints kOnes = 0x10001 - Ints{};
  asm("vpmaddwd %1, %0, %0" : "+x"(sums) : "m"(kOnes));
  return sums;
}

#elif defined(PYS2S_NEON)

constexpr Int8Format kBytes{127, 0, 0};
PYS2S_INLINE Vec fma(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
PYS2S_INLINE Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
PYS2S_INLINE Vec min(Vec a, Vec b) { return vminq_f32(a, b); }
PYS2S_INLINE unsigned at_least(Vec a, Vec b) {
  return vaddvq_u32(vandq_u32(vcgeq_f32(a, b), Bits{1, 2, 4, 8}));
}
PYS2S_INLINE float lane_sum(Vec a) { return vaddvq_f32(a); }
PYS2S_INLINE float lane_max(Vec a) { return vmaxvq_f32(a); }
PYS2S_INLINE void store_bytes(int8_t* to, Ints a) {
  const int32_t low = vreinterpretq_s32_s8(
      vqtbl1q_s8(vreinterpretq_s8_s32(a), (uint8x16_t)vdupq_n_u32(0x0c080400)))[0];
  __builtin_memcpy(to, &low, sizeof low);
}
PYS2S_INLINE Ints add_dots(Ints sums, Ints x, Ints w) {
  return vdotq_s32(sums, vreinterpretq_s8_s32(x), vreinterpretq_s8_s32(w));
}

#else

constexpr Int8Format kBytes{127, 0, 0};
PYS2S_INLINE Vec fma(Vec a, Vec b, Vec c) { return a * b + c; }
PYS2S_INLINE Vec max(Vec a, Vec b) { return a > b ? a : b; }
PYS2S_INLINE Vec min(Vec a, Vec b) { return a < b ? a : b; }
PYS2S_INLINE unsigned at_least(Vec a, Vec b) {
  const Ints bits = (a >= b) & Ints{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
PYS2S_INLINE float lane_sum(Vec a) { return (a[0] + a[2]) + (a[1] + a[3]); }
PYS2S_INLINE float lane_max(Vec a) {
  a = max(a, Vec{a[2], a[3], a[0], a[1]});
  return a[0] > a[1] ? a[0] : a[1];
}
PYS2S_INLINE void store_bytes(int8_t* to, Ints a) {
  for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<int8_t>(a[lane]);
}
PYS2S_INLINE Ints add_dots(Ints sums, Ints x, Ints w) {
  using Shorts = int16_t __attribute__((vector_size(16)));
  using ShortBits = uint16_t __attribute__((vector_size(16)));
  const Shorts low = ((Shorts)((ShortBits)x << 8) >> 8) * ((Shorts)((ShortBits)w << 8) >> 8);
  const Bits pairs = (Bits)(low + ((Shorts)x >> 8) * ((Shorts)w >> 8));
  return sums + ((Ints)(pairs << 16) >> 16) + ((Ints)pairs >> 16);
}

#endif

// add_byte_dots is add_dots over two vectors of sums and w. `dots` starts a run of it, and `widen`
// turns the run's sums into 32-bit ones. Only AVX2 sums in 16 bits, and has its own three above.
#ifndef PYS2S_AVX2
PYS2S_INLINE void add_byte_dots(Ints* sums, Ints x, const Ints* w) {
  sums[0] = add_dots(sums[0], x, w[0]);
  sums[1] = add_dots(sums[1], x, w[1]);
}
PYS2S_INLINE Ints dots(Ints x, Ints w) { return add_dots(Ints{}, x, w); }
PYS2S_INLINE Ints widen(Ints sums) { return sums; }
#endif

#if !defined(PYS2S_AVX512) && !defined(PYS2S_AVX2)
PYS2S_INLINE Ints load_shorts(const char* from) {
  int16_t __attribute__((vector_size(kLanes * 2))) shorts;
  __builtin_memcpy(&shorts, from, sizeof shorts);
  return __builtin_convertvector(shorts, Ints);
}
PYS2S_INLINE void add_pair_dots(Ints* sums, Ints x, const Ints* w) {
  const auto low = [](Ints pairs) { return (Ints)((Bits)pairs << 16) >> 16; };
  for (int i = 0; i < 2; ++i) sums[i] += low(x) * low(w[i]) + (x >> 16) * (w[i] >> 16);
}
#endif

}  // namespace pys2s::cpu::PYS2S_ISA
