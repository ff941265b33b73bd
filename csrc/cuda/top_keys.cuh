// Top-k of distinct 64-bit keys, by one thread block.
#pragma once

#include "common/search.h"
#include "cuda/launch.cuh"

namespace pys2s::cuda {

// The top-k's methods and scratch space, in shared memory. Every thread of the block must make the
// same calls.
struct TopKeys {
  static constexpr int kMost = 2 * kMaxBeamSize;
  static constexpr int kPool = 2 * kMost;
  static constexpr int kInFlight = 5;

  uint64_t pool[kPool];
  unsigned group_maxima[kPool];
  unsigned nth_maximum;
  int count;

  // Puts the `wanted` greatest of key_of(0 .. items - 1) in `best`, in order, and returns how many
  // there are. Keys below `floor` are left out, and so is zero.
  template <class KeyOf>
  __device__ __forceinline__ int select(int wanted, int items, uint64_t floor, KeyOf key_of,
                                        uint64_t* best) {
    while (true) {
      if (threadIdx.x == 0) count = 0;
      __syncthreads();
      for_each_key(items, key_of, [&](int, uint64_t key) {
        const int slot = key < floor ? kPool : atomicAdd(&count, 1);
        if (slot < kPool) pool[slot] = key;
      });
      __syncthreads();
      const int survivors = count;
      rank(wanted, min(survivors, kPool), best);
      __syncthreads();
      if (survivors <= kPool) return min(survivors, wanted);
      // The pool overflowed, but what it holds raises the floor for another try.
      floor = best[wanted - 1];
    }
  }

  // Returns a lower bound that few keys reach besides the `wanted` greatest. It splits the items
  // into groups, and takes the `wanted`-th greatest of the groups' maxima. Only the keys' upper 32
  // bits count.
  template <class KeyOf>
  __device__ __forceinline__ uint64_t find_floor(int wanted, int items, KeyOf key_of) {
    int groups = kWarp;
    while (groups < 2 * wanted) groups *= 2;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) group_maxima[group] = 0;
    __syncthreads();
    for_each_key(items, key_of, [&](int item, uint64_t key) {
      atomicMax(&group_maxima[item & (groups - 1)], static_cast<unsigned>(key >> 32));
    });
    __syncthreads();
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
      const unsigned maximum = group_maxima[group];
      // The maximum's rank among all the groups', counted without branches. Ties go by index.
      int place = 0;
#pragma unroll 8
      for (int j = 0; j < groups; ++j)
        place += group_maxima[j] > maximum || (group_maxima[j] == maximum && j < group);
      if (place == wanted - 1) nth_maximum = maximum;
    }
    __syncthreads();
    return uint64_t{nth_maximum} << 32;
  }

 private:
  // Calls use(item, key) for each key that is not zero. Several are loaded before the first is
  // used.
  template <class KeyOf, class Use>
  __device__ __forceinline__ void for_each_key(int items, KeyOf key_of, Use use) {
    const int threads = blockDim.x;
    for (int first = threadIdx.x; first < items; first += kInFlight * threads) {
      uint64_t keys[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) keys[j] = key_of(min(first + j * threads, items - 1));
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        if (first + j * threads < items && keys[j]) use(first + j * threads, keys[j]);
      }
    }
  }

  // Writes the `wanted` greatest of the pool's first `size` keys to `best`, in order. A key's place
  // is the number of greater ones.
  __device__ __forceinline__ void rank(int wanted, int size, uint64_t* best) {
    for (int i = threadIdx.x; i < size; i += blockDim.x) {
      const uint64_t key = pool[i];
      int place = 0;
#pragma unroll 8
      for (int j = 0; j < size; ++j) place += pool[j] > key;
      if (place < wanted) best[place] = key;
    }
  }
};

}  // namespace pys2s::cuda
