// The ops that only Transformers need: embeddings with positions, and multi-head attention.
#pragma once

#include "cpu/context.h"
#include "cpu/key_values.h"

namespace pys2s::cpu {

// The CPU's multi-head attention, which keeps all keys and values in its own form.
struct MultiHead : MultiHeadArguments {
  KeyValues* stored;
};

void embed(const Embed& op);
void attend(const MultiHead& op, Context& context);

}  // namespace pys2s::cpu
