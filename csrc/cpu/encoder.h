#pragma once

#include "cpu/packed_matmul.h"

namespace pys2s::cpu {

// A Recurrence through all its time steps, products included.
struct EncoderLayer {
  Recurrence recurrence;
  const PackedWeights* weights[2];
  const float* hidden_gain;  // null without layer normalisation
};

void encode(const EncoderLayer& layer, Context& context);

}  // namespace pys2s::cpu
