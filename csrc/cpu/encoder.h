// A recurrent encoder layer on the CPU.
#pragma once

#include "cpu/packed_matmul.h"

namespace pys2s::cpu {

// A Recurrence through all its time steps, with the recurrent matmuls included.
struct EncoderLayer {
  Recurrence recurrence;
  const PackedWeights* weights[2];  // the recurrent weights of each direction
  const float* hidden_gain;         // null without layer normalisation
};

// Runs the layer over the batch's sentences.
void encode(const EncoderLayer& layer, Context& context);

}  // namespace pys2s::cpu
