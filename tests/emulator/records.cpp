// What the emulator records for the tests: which devices got a context, and which kernels ran.
#include <dlfcn.h>
#include <string.h>

#include <mutex>
#include <set>

#include "cuda_runtime.h"

namespace {

std::mutex mutex;
std::set<int> devices_with_context;
std::set<uintptr_t> launched;  // as offsets in this library
thread_local void* current_context = nullptr;

int get_context(void** context) { return *context = current_context, 0; }
int set_context(void* context) { return current_context = context, 0; }

}  // namespace

cudaError_t cudaSetDevice(int device) {
  const std::lock_guard lock(mutex);
  current_context = const_cast<int*>(&*devices_with_context.insert(device).first);
  return cudaSuccess;
}

cudaError_t cudaGetDriverEntryPoint(const char* name, void** function, int) {
  *function = strcmp(name, "cuCtxGetCurrent") == 0 ? reinterpret_cast<void*>(get_context)
                                                   : reinterpret_cast<void*>(set_context);
  return cudaSuccess;
}

void note_launch(void* kernel) {
  static const uintptr_t library = [&] {
    Dl_info found;
    dladdr(kernel, &found);
    return reinterpret_cast<uintptr_t>(found.dli_fbase);
  }();
  const std::lock_guard lock(mutex);
  launched.insert(reinterpret_cast<uintptr_t>(kernel) - library);
}

#pragma GCC visibility push(default)
extern "C" {
bool has_context(int device) { return devices_with_context.count(device); }
bool thread_has_context() { return current_context; }
bool was_launched(uintptr_t offset) { return launched.count(offset); }
void forget_launches() { launched.clear(); }
}
#pragma GCC visibility pop
