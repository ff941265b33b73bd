// Chooses among the instruction sets at run time.
#pragma once

#include <vector>

#include "cpu/kernels.h"

namespace pys2s::cpu {

// The instruction sets that this CPU can run, the fastest first.
std::vector<const Kernels*> supported_kernels();

}  // namespace pys2s::cpu
