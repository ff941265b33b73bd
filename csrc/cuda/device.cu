// Runs an op on a chosen device, creates streams, and checks that a device works.
#include "cuda/launch.cuh"

namespace pys2s::cuda {
namespace {

__global__ void probe_kernel() { await_previous_kernel(); }

std::string version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

}  // namespace

void run(const Op& op, int device, const Launch& launch) {
  const DeviceGuard guard(device);
  std::visit([&](const auto& body) { enqueue(body, launch); }, op);
}

uintptr_t new_stream(int device) {
  const DeviceGuard guard(device);
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return reinterpret_cast<uintptr_t>(stream);
}

void probe(int device) {
  try {
    const DeviceGuard guard(device);
    launch(probe_kernel, dim3(1), 1, 0, cudaStreamPerThread);
    check(cudaStreamSynchronize(cudaStreamPerThread));
  } catch (const std::runtime_error& error) {
    int driver = 0;
    cudaDriverGetVersion(&driver);
    throw std::runtime_error(
        std::string(error.what()) + ". pys2s was built with CUDA " + version_text(CUDART_VERSION) +
        " for compute capability 7.5 and up, and the driver supports CUDA " + version_text(driver) +
        ". Update the driver (CUDA 13 needs 580), or reinstall pys2s with a matching nvcc on PATH");
  }
}

}  // namespace pys2s::cuda
