// Runs a kernel's threads as fibers, in the least friendly order that CUDA allows: blocks, warps
// and lanes are shuffled, and each warp runs as far as it can before another starts. Shared memory
// begins as NaN and ends at a guard page.
#include <setjmp.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "cuda_runtime.h"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace pys2s::cuda {
uint4 (*emulated_shared)[];
}

namespace {

constexpr int kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 64 << 10, kSharedLimit = 48 << 10, kSharedRoom = 64 << 10;

enum class State { ready, at_shuffle, at_barrier, done };

struct Fiber {
  jmp_buf resume;
  std::unique_ptr<char[]> stack;
  State state;
  float offered, exchanged;
  int predicate;
};

Fiber fibers[kMostThreads];
jmp_buf scheduler;
const std::function<void()>* body;
int barrier_result;
std::mt19937 random_order;

// Unlike swapcontext, _longjmp makes no system call.
void pause(State state) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.state = state;
  if (!_setjmp(fiber.resume)) _longjmp(scheduler, 1);
}

void serve() {
  for (;; pause(State::done)) (*body)();
}

void resume(int thread) {
  Fiber& fiber = fibers[threadIdx.x = thread];
  if (_setjmp(scheduler)) return;
  if (fiber.stack) _longjmp(fiber.resume, 1);
  fiber.stack.reset(new char[kStackBytes]);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {};
  context.uc_stack.ss_sp = fiber.stack.get();
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, serve, 0);
  setcontext(&context);
}

std::vector<int> shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_order);
  return order;
}

// Until every lane is done or at a barrier.
cudaError_t run_warp(int first) {
  Fiber* lanes = fibers + first;
  const int count = std::min<int>(kWarp, blockDim.x - first);
  const std::vector<int> order = shuffled(count);
  while (true) {
    int shuffling = 0;
    for (const int lane : order) {
      if (lanes[lane].state == State::ready) resume(first + lane);
      shuffling += lanes[lane].state == State::at_shuffle;
    }
    if (shuffling == 0) return cudaSuccess;
    if (shuffling < kWarp) return "only part of a warp reached a shuffle";
    for (int lane = 0; lane < kWarp; ++lane) {
      lanes[lane].exchanged = lanes[lane].offered;
      lanes[lane].state = State::ready;
    }
  }
}

cudaError_t run_block() {
  const int threads = blockDim.x;
  while (true) {
    for (int thread = 0; thread < threads; ++thread) fibers[thread].state = State::ready;
    for (const int warp : shuffled((threads + kWarp - 1) / kWarp)) {
      if (const cudaError_t error = run_warp(warp * kWarp)) return error;
    }
    const auto done =
        std::count_if(fibers, fibers + threads, [](Fiber& f) { return f.state == State::done; });
    if (done > 0) return done == threads ? cudaSuccess : "only part of a block reached a barrier";
    barrier_result = std::all_of(fibers, fibers + threads, [](Fiber& f) { return f.predicate; });
  }
}

char* guard_page() {
  static char* const end = [] {
    void* room = mmap(nullptr, 2 * kSharedRoom, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(room, kSharedRoom, PROT_READ | PROT_WRITE);
    return static_cast<char*>(room) + kSharedRoom;
  }();
  return end;
}

}  // namespace

int __syncthreads_and(int predicate) {
  fibers[threadIdx.x].predicate = predicate;
  pause(State::at_barrier);
  return barrier_result;
}

float __shfl_xor_sync(unsigned, float value, int mask) {
  fibers[threadIdx.x].offered = value;
  pause(State::at_shuffle);
  return fibers[threadIdx.x ^ mask].exchanged;
}

cudaError_t emulate(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (gridDim.x < 1 || gridDim.y < 1 || gridDim.y > 65535 || blockDim.x > kMostThreads ||
      config.dynamicSmemBytes > kSharedLimit) {
    return "invalid configuration";
  }
  body = &thread;
  const size_t shared_bytes = (config.dynamicSmemBytes + 15) / 16 * 16;
  pys2s::cuda::emulated_shared = reinterpret_cast<uint4(*)[]>(guard_page() - shared_bytes);
  for (const int block : shuffled(gridDim.x * gridDim.y)) {
    blockIdx = dim3(block % gridDim.x, block / gridDim.x, 0);
    memset(guard_page() - shared_bytes, 0xff, shared_bytes);
    if (const cudaError_t error = run_block()) {
      for (Fiber& fiber : fibers) fiber.stack.reset();
      return error;
    }
  }
  return cudaSuccess;
}
