// Vectorised loads and stores of any storage type, and reductions over a warp or a thread block.
// Arithmetic is always float32.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <string.h>

#include <initializer_list>

#include "common/matrix.h"
#include "cuda/launch.cuh"

namespace pys2s::cuda {

// Fast elementary functions. Sigmoid and tanh have an absolute error below 1e-6, saturate correctly
// and keep NaN.
struct Math {
  static __device__ __forceinline__ float exp(float x) { return __expf(x); }
  static __device__ __forceinline__ float log1p(float x) { return log1pf(x); }
  static __device__ __forceinline__ float sigmoid(float x) {
    return __fdividef(1.f, 1.f + __expf(-x));
  }
  static __device__ __forceinline__ float tanh(float x) {
    return 1.f - __fdividef(2.f, 1.f + __expf(2.f * x));
  }
};

// A tanh that is as exact as values stored as T. For 16-bit types it is the hardware's, where the
// toolkit exposes it.
template <class T>
__device__ __forceinline__ float stored_tanh(float x) {
#if CUDART_VERSION >= 13000
  if constexpr (sizeof(T) == 2) return __tanhf(x);
#endif
  return Math::tanh(x);
}

// N elements in registers, in their storage type.
template <class T, int N>
struct Pack {
  T values[N];

  __device__ __forceinline__ float operator[](int i) const { return static_cast<float>(values[i]); }
};

template <int N>
using Floats = Pack<float, N>;

// Loads N elements, 16 bytes at a time unless N is 1. `streaming` marks data that should be the
// first to leave the cache.
template <int N, class T>
__device__ __forceinline__ Pack<T, N> load(const T* from, bool streaming = false) {
  Pack<T, N> pack;
  if constexpr (N == 1) {
    pack.values[0] = *from;
  } else {
    uint4 words[sizeof pack / 16];
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof pack / 16); ++i) {
      const uint4* word = reinterpret_cast<const uint4*>(from) + i;
      words[i] = streaming ? __ldcs(word) : *word;
    }
    memcpy(static_cast<void*>(&pack), words, sizeof pack);
  }
  return pack;
}

// Converts N floats to T and stores them, 16 bytes at a time unless N is 1.
template <int N, class T>
__device__ __forceinline__ void store(T* to, const Floats<N>& floats) {
  if constexpr (N == 1) {
    *to = static_cast<T>(floats[0]);
  } else {
    T values[N];
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = static_cast<T>(floats[i]);
    uint4 words[sizeof values / 16];
    memcpy(words, values, sizeof values);
#pragma unroll
    for (int i = 0; i < static_cast<int>(sizeof values / 16); ++i)
      reinterpret_cast<uint4*>(to)[i] = words[i];
  }
}

template <int N, class T>
__device__ __forceinline__ Floats<N> widen(const Pack<T, N>& pack) {
  Floats<N> floats;
#pragma unroll
  for (int i = 0; i < N; ++i) floats.values[i] = pack[i];
  return floats;
}

// One row of a Sum. Its loads are all issued before the first is used.
template <class T, int kTerms = kMaxTerms>
struct RowSum {
  const T* terms[kTerms];  // null where absent

  template <int N>
  __device__ __forceinline__ Floats<N> at(int column) const {
    Pack<T, N> packs[kTerms] = {};
#pragma unroll
    for (int term = 0; term < kTerms; ++term) {
      if (terms[term]) packs[term] = load<N>(terms[term] + column);
    }
    Floats<N> total = widen(packs[0]);
#pragma unroll
    for (int term = 1; term < kTerms; ++term) {
#pragma unroll
      for (int i = 0; i < N; ++i) total.values[i] += packs[term][i];
    }
    return total;
  }
};

template <class T, int kTerms = kMaxTerms>
__device__ __forceinline__ RowSum<T, kTerms> row_sum(const Sum& sum, int row) {
  RowSum<T, kTerms> result;
#pragma unroll
  for (int term = 0; term < kTerms; ++term) {
    result.terms[term] = term < sum.size ? row_of<T>(sum.terms[term], row) : nullptr;
  }
  return result;
}

// Reductions over aligned groups of kLanes lanes. Every lane gets the result.
template <int kLanes = kWarp>
__device__ __forceinline__ float lane_sum(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2) value += __shfl_xor_sync(kAllLanes, value, step);
  return value;
}

template <int kLanes = kWarp>
__device__ __forceinline__ float lane_max(float value) {
#pragma unroll
  for (int step = kLanes / 2; step > 0; step /= 2)
    value = fmaxf(value, __shfl_xor_sync(kAllLanes, value, step));
  return value;
}

// Combines `value` over the block by `reduce`, which does that over a warp. `scratch` has a float
// for each warp, and `neutral` changes no result.
template <class Reduce>
__device__ __forceinline__ float block_reduce(float value, float neutral, float* scratch,
                                              Reduce reduce) {
  value = reduce(value);
  __syncthreads();
  if (threadIdx.x % kWarp == 0) scratch[threadIdx.x / kWarp] = value;
  __syncthreads();
  return reduce(threadIdx.x % kWarp < blockDim.x / kWarp ? scratch[threadIdx.x % kWarp] : neutral);
}

__device__ __forceinline__ float block_sum(float value, float* scratch) {
  return block_reduce(value, 0, scratch, [](float x) { return lane_sum(x); });
}

__device__ __forceinline__ float block_max(float value, float* scratch) {
  return block_reduce(value, -INFINITY, scratch, [](float x) { return lane_max(x); });
}

// A storage type, and how many elements of it a thread moves at once.
template <class Element, int kWidth>
struct Layout {
  using T = Element;
  static constexpr int N = kWidth;
};

// Finds whether all of an op's buffers allow 16-byte accesses. `columns` is one more count that the
// vector width must divide, or 0.
class Alignment {
 public:
  Alignment(std::initializer_list<Matrix> matrices, std::initializer_list<Sum> sums, int columns)
      : elements_(columns) {
    for (const Matrix& matrix : matrices) add(matrix);
    for (const Sum& sum : sums) {
      for (int term = 0; term < sum.size; ++term) add(sum.terms[term]);
    }
  }

  bool allows(int width) const { return addresses_ % 16 == 0 && elements_ % width == 0; }

 private:
  void add(const Matrix& matrix) {
    addresses_ |= reinterpret_cast<uintptr_t>(matrix.data);
    elements_ |= matrix.stride | matrix.columns;
  }

  uintptr_t addresses_ = 0;
  int64_t elements_;
};

// Calls body(Layout) with the widest layout that the alignment allows.
template <class Body>
void with_layout(Type type, const Alignment& alignment, Body body) {
  const auto widest = [&](auto element) {
    using T = decltype(element);
    constexpr int kWidth = 16 / sizeof(T);
    if (alignment.allows(kWidth)) {
      body(Layout<T, kWidth>{});
    } else {
      body(Layout<T, 1>{});
    }
  };
  if (type == Type::float16) return widest(__half{});
  if (type == Type::bfloat16) return widest(__nv_bfloat16{});
  widest(float{});
}

}  // namespace pys2s::cuda
