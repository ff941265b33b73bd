// Fills the table of kernels, and is compiled once for each instruction set. Nothing here may use
// the standard library's inline functions or a static initialiser: the linker would share them with
// CPUs that cannot run them.
#include "cpu/kernels.h"

#include "cpu/isa/attention.h"
#include "cpu/isa/backward.h"
#include "cpu/isa/cells.h"
#include "cpu/isa/logits.h"
#include "cpu/isa/matmul.h"
#include "cpu/isa/packing.h"
#include "cpu/isa/small_matmul.h"

#define PYS2S_QUOTE(name) #name
#define PYS2S_NAME(name) PYS2S_QUOTE(name)

namespace pys2s::cpu::PYS2S_ISA {

extern const Kernels kernels;
constexpr Kernels kernels{PYS2S_NAME(PYS2S_ISA),
                          kPanel,
                          kFastInt16,
                          kBytes,
                          quantize,
                          quantize_int16,
                          pack_columns,
                          multiply,
                          dot,
                          small_matmul,
                          add,
                          normalize,
                          cell,
                          cell_backward,
                          attend,
                          attend_backward,
                          blend,
                          blend_row,
                          cross_entropy,
                          group_maxima,
                          sum_exp,
                          find_at_least,
                          sampling_weights,
                          tally};

}  // namespace pys2s::cpu::PYS2S_ISA
