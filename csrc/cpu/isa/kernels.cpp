// Fills the table of kernels, and is compiled once for each instruction set. Nothing here may use
// the standard library's inline functions or a static initialiser: the linker would share them with
// CPUs that cannot run them.
#include "cpu/kernels.h"

#include "cpu/isa/attention.h"
#include "cpu/isa/backward.h"
#include "cpu/isa/bytes.h"
#include "cpu/isa/cells.h"
#include "cpu/isa/checksum.h"
#include "cpu/isa/expression.h"
#include "cpu/isa/heads.h"
#include "cpu/isa/logits.h"
#include "cpu/isa/matmul.h"
#include "cpu/isa/packing.h"
#include "cpu/isa/small_matmul.h"
#ifdef PYS2S_AVX512
#include "cpu/isa/amx.h"
#endif

#define PYS2S_QUOTE(name) #name
#define PYS2S_NAME(name) PYS2S_QUOTE(name)

namespace pys2s::cpu::PYS2S_ISA {

extern const Kernels kernels;
constexpr Kernels kernels{PYS2S_NAME(PYS2S_ISA),
                          kPanel,
                          kFastInt16,
                          kBytes,
                          measure,
                          rotate,
                          round_to_bytes,
                          quantize_int16,
                          pack_columns,
                          multiply,
                          dot,
                          checksum,
                          small_matmul,
                          add,
                          normalize,
                          evaluate,
                          cell,
                          cell_backward,
                          attend,
                          attend_backward,
                          store_heads,
                          attend_head,
                          blend,
                          blend_row,
                          cross_entropy,
                          group_maxima,
                          sum_exp,
                          rough_sum_exp,
                          find_at_least,
                          sampling_weights,
                          tally};

#ifdef PYS2S_AVX512
static constexpr Kernels with_amx(Kernels table) {
  table.name = "amx";
  table.multiply_tiled = multiply_tiled;
  table.round_to_byte_pairs = round_to_byte_pairs;
  return table;
}
extern const Kernels amx_kernels;
constexpr Kernels amx_kernels = with_amx(kernels);
#endif

}  // namespace pys2s::cpu::PYS2S_ISA
