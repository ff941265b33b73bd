// Detects this CPU's instruction sets. Each namespace below is one build of isa/kernels.cpp.
#include "cpu/dispatch.h"

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#elif defined(__x86_64__) && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace pys2s::cpu {

namespace avx512 {
extern const Kernels kernels, amx_kernels;
}
namespace avx2 {
extern const Kernels kernels;
}
namespace neon {
extern const Kernels kernels;
}
namespace baseline {
extern const Kernels kernels;
}

// Returns whether the CPU has AMX for int8, and Linux lets this process use it.
[[maybe_unused]] static bool enable_amx() {
#if defined(__x86_64__) && defined(__linux__)
  constexpr unsigned kTilesAndInt8 = 3u << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax, ebx, ecx, edx;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
         (edx & kTilesAndInt8) == kTilesAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::vector<const Kernels*> supported_kernels() {
  std::vector<const Kernels*> supported;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni")) {
    static const bool has_amx = enable_amx();
    if (has_amx) supported.push_back(&avx512::amx_kernels);
    supported.push_back(&avx512::kernels);
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    supported.push_back(&avx2::kernels);
  }
#elif defined(__aarch64__) && defined(__linux__)
  if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) supported.push_back(&neon::kernels);
#elif defined(__aarch64__) && defined(__APPLE__)
  supported.push_back(&neon::kernels);
#endif
  supported.push_back(&baseline::kernels);
  return supported;
}

}  // namespace pys2s::cpu
