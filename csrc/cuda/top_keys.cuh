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

  uint64_t pool[kPool];
  unsigned leaders[kPool];
  unsigned leader_floor;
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

  // A floor that lets little more than the `wanted` greatest keys through: the items are dealt into
  // groups, and that many of the groups' leaders reach it. Only the keys' upper halves count.
  template <class KeyOf>
  __device__ __forceinline__ uint64_t find_floor(int wanted, int items, KeyOf key_of) {
    int groups = kWarp;
    while (groups < 2 * wanted) groups *= 2;
    for (int group = threadIdx.x; group < groups; group += blockDim.x) leaders[group] = 0;
    __syncthreads();
    for_each_key(items, key_of, [&](int item, uint64_t key) {
      atomicMax(&leaders[item & (groups - 1)], static_cast<unsigned>(key >> 32));
    });
    __syncthreads();
    for (int group = threadIdx.x; group < groups; group += blockDim.x) {
      const unsigned leader = leaders[group];
      int place = 0;
#pragma unroll 8
      for (int j = 0; j < groups; ++j)
        place += leaders[j] > leader || (leaders[j] == leader && j < group);
      if (place == wanted - 1) leader_floor = leader;
    }
    __syncthreads();
    return uint64_t{leader_floor} << 32;
  }

 private:
  // Several keys are fetched before the first is used. Zero keys are skipped.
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
