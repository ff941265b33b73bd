// Lets one function compile for the CPU and for CUDA.
#pragma once

// Internal linkage: the linker must never hand one instruction set's copy to another.
#ifdef __CUDACC__
#define PYS2S_INLINE static __host__ __device__ __forceinline__
#else
#define PYS2S_INLINE static inline __attribute__((always_inline))
#endif
