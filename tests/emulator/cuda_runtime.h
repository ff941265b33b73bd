// As much of CUDA as our kernels use, for the host. See emulator.cpp.
#pragma once

#include <math.h>
#include <stdint.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __shared__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Turns `extern __shared__ uint4 dynamic_shared[]` into a pointer that each block sets anew.
#define dynamic_shared (*emulated_shared)
#define CUDART_VERSION 0

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

int __syncthreads_and(int predicate);
inline void __syncthreads() { __syncthreads_and(1); }
float __shfl_xor_sync(unsigned lanes, float value, int mask);
inline int atomicAdd(int* counter, int amount) { return (*counter += amount) - amount; }
inline unsigned atomicMax(unsigned* to, unsigned value) {
  return std::exchange(*to, *to > value ? *to : value);
}
inline uint4 __ldcs(const uint4* from) { return *from; }
inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float __fdividef(float a, float b) { return a / b; }
#define __expf expf

using cudaError_t = const char*;
using cudaStream_t = void*;
using cudaEvent_t = void*;
// The tests' stand-in for a graph is a function that launches the ops again.
using cudaGraphExec_t = int (*)();
constexpr cudaError_t cudaSuccess = nullptr;
constexpr cudaStream_t cudaStreamPerThread = nullptr;
constexpr int cudaStreamNonBlocking = 0, cudaEnableDefault = 0;
constexpr int cudaEventDisableTiming = 0, cudaLaunchAttributeProgrammaticStreamSerialization = 0;

struct cudaFuncAttributes {
  int ptxVersion = 0;
};

struct cudaLaunchAttribute {
  int id;
  struct {
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute* attrs;
  unsigned numAttrs;
};

void note_launch(void* kernel);
cudaError_t emulate(const cudaLaunchConfig_t& config, const std::function<void()>& thread);

template <class Kernel, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, Kernel kernel,
                               const Arguments&... arguments) {
  note_launch(reinterpret_cast<void*>(kernel));
  return emulate(*config, [&] { kernel(arguments...); });
}

template <class Kernel>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, Kernel) {
  return cudaSuccess;
}

inline const char* cudaGetErrorString(cudaError_t error) { return error; }
inline cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t) {
  return graph() ? "a graph failed" : cudaSuccess;
}
cudaError_t cudaSetDevice(int device);
cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, int flags);
inline cudaError_t cudaDriverGetVersion(int*) { return cudaSuccess; }
inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t*, int) { return cudaSuccess; }
inline cudaError_t cudaStreamSynchronize(cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventCreateWithFlags(cudaEvent_t*, int) { return cudaSuccess; }
inline cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
inline cudaError_t cudaEventSynchronize(cudaEvent_t) { return cudaSuccess; }
inline cudaError_t cudaEventDestroy(cudaEvent_t) { return cudaSuccess; }
