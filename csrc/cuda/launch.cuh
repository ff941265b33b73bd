// Helpers for every kernel: error checks, choosing the device, launching, and dynamic shared
// memory.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>
#include <type_traits>

#include "cuda/kernels.h"

namespace pys2s::cuda {

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kSharedLimit = 48 << 10;  // bytes of shared memory for a thread block

inline void check(cudaError_t error) {
  if (error != cudaSuccess)
    throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(error));
}

// Makes a device current, and afterwards gives the thread back the context that it had, or none.
// Going back with cudaSetDevice would create a context, and take its memory, on GPU 0: that is the
// device which the runtime reports for a thread without any.
class DeviceGuard {
 public:
  explicit DeviceGuard(int device) {
    get_context()(&previous_);
    set_context_ = set_context();
    check(cudaSetDevice(device));
  }
  ~DeviceGuard() { set_context_(previous_); }

 private:
  // These are in the driver's library, which is not linked, so that importing needs no GPU.
  using GetContext = int (*)(void**);
  using SetContext = int (*)(void*);

  static GetContext get_context() {
    static const auto function = reinterpret_cast<GetContext>(driver_function("cuCtxGetCurrent"));
    return function;
  }

  static SetContext set_context() {
    static const auto function = reinterpret_cast<SetContext>(driver_function("cuCtxSetCurrent"));
    return function;
  }

  static void* driver_function(const char* name) {
    void* function = nullptr;
#if CUDART_VERSION >= 12050
    check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
#else
    check(cudaGetDriverEntryPoint(name, &function, cudaEnableDefault));
#endif
    if (!function) throw std::runtime_error(std::string("CUDA: the driver lacks ") + name);
    return function;
  }

  void* previous_ = nullptr;
  SetContext set_context_;
};

// Divides, rounding up.
inline int blocks_for(int64_t items, int per_block) {
  return static_cast<int>((items + per_block - 1) / per_block);
}

// Waits for the results of the stream's previous kernel. Every kernel must call it before it reads
// them, since from Hopper on a kernel starts while the one before it is still running (programmatic
// dependent launch).
__device__ __forceinline__ void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

// Launches a kernel, with programmatic dependent launch where its code supports that.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
            void* stream, const Arguments&... arguments) {
  // Only code that was compiled with the wait above may start early.
  cudaFuncAttributes compiled;
  check(cudaFuncGetAttributes(&compiled, kernel));
  cudaLaunchAttribute early_start{};
  early_start.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early_start.val.programmaticStreamSerializationAllowed = 1;

  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = dim3(threads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = static_cast<cudaStream_t>(stream);
  config.attrs = &early_start;
  config.numAttrs = compiled.ptxVersion >= 90 ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// A thread block, as the thread group of the code in common/ (see common/portable.h).
struct Block {
  static __device__ __forceinline__ int lane() { return threadIdx.x; }
  static __device__ __forceinline__ int lanes() { return blockDim.x; }
  static __device__ __forceinline__ void sync() { __syncthreads(); }
};

extern __shared__ uint4 dynamic_shared[];

template <class T>
__device__ __forceinline__ T* shared_memory() {
  return reinterpret_cast<T*>(dynamic_shared);
}

}  // namespace pys2s::cuda
