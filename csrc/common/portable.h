// Lets one function compile for the CPU and for CUDA.
#pragma once

// Internal linkage: the linker must never hand one instruction set's copy to another.
#ifdef __CUDACC__
#define PYS2S_INLINE static __host__ __device__ __forceinline__
#define PYS2S_DEVICE static __device__ __forceinline__
#else
#define PYS2S_INLINE static inline __attribute__((always_inline))
#define PYS2S_DEVICE static inline
#endif

namespace pys2s {

// The CPU's thread group. Shared code is written for a group of threads, or lanes, that all make
// the same call: a thread block on a GPU, and one thread on the CPU.
struct SingleThread {
  PYS2S_INLINE int lane() { return 0; }
  PYS2S_INLINE int lanes() { return 1; }
  PYS2S_INLINE void sync() {}
};

}  // namespace pys2s
