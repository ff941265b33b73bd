// Finds the greatest of many distinct 64-bit keys, with a whole block.
#pragma once

#include "common/search.h"
#include "cuda/launch.cuh"

namespace pys2s::cuda {

// Lives in shared memory. Every thread of the block must make the same calls.
struct TopKeys {
  static constexpr int kMost = 2 * kMaxBeamSize;
  static constexpr int kPool = 2 * kMost;
  static constexpr int kInFlight = 5;

  uint64_t best[kMost];
  uint64_t pool[kPool];
  int count;

  // Puts the `wanted` greatest of key_of(0 .. items - 1) in `best`, in order, and returns how many
  // there are. Keys below `floor`, which is at least 1, are left out.
  template <class KeyOf>
  __device__ __forceinline__ int select(int wanted, int items, uint64_t floor, KeyOf key_of) {
    while (true) {
      if (threadIdx.x == 0) count = 0;
      __syncthreads();
      gather(items, floor, key_of);
      __syncthreads();
      const int survivors = count;
      rank(wanted, min(survivors, kPool));
      __syncthreads();
      if (survivors <= kPool) return min(survivors, wanted);
      // The pool overflowed, but what it holds raises the floor for another try.
      floor = best[wanted - 1];
    }
  }

  // A floor that lets little more than the `wanted` greatest keys through.
  template <class KeyOf>
  __device__ __forceinline__ uint64_t find_floor(int wanted, int items, KeyOf key_of) {
    const int groups = max(128, 2 * wanted);
    if (items <= 2 * groups) return 1;
    const int found = select(wanted, groups, 1, [&](int group) {
      uint64_t leader = 0;
#pragma unroll 5
      for (int item = group; item < items; item += groups) {
        const uint64_t key = key_of(item);
        leader = key > leader ? key : leader;
      }
      return leader;
    });
    return found == wanted ? best[wanted - 1] : 1;
  }

 private:
  template <class KeyOf>
  __device__ __forceinline__ void gather(int items, uint64_t floor, KeyOf key_of) {
    const int threads = blockDim.x;
    for (int first = threadIdx.x; first < items; first += kInFlight * threads) {
      uint64_t keys[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j)
        keys[j] = first + j * threads < items ? key_of(first + j * threads) : 0;
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        if (keys[j] < floor) continue;
        const int slot = atomicAdd(&count, 1);
        if (slot < kPool) pool[slot] = keys[j];
      }
    }
  }

  __device__ __forceinline__ void rank(int wanted, int size) {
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
