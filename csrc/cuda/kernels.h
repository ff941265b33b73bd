// The CUDA kernels, for callers that are compiled without CUDA. Failures throw.
#pragma once

#include <variant>

#include "common/generic_ops.h"
#include "common/ops.h"

namespace pys2s::cuda {

using Op = std::variant<Start, SmallMatmul, SplitBfloat16, Add, LayerNorm, Cell, CellBackward,
                        Recurrence, Attend, AttendBackward, Edit, Blend, Select, TopK, Arrange,
                        Embed, BufferedMultiHead, Expression, Indexing, KeepAttention>;

// The stream of a launch, and upper bounds that size its grid. The kernels read the real counts
// from the device.
struct Launch {
  int rows;
  int sentences;
  int step;    // of a Recurrence
  int length;  // of the longest source, for an op on source tokens
  void* stream;
};

// Enqueues an op's kernels on a device, without waiting for them.
void run(const Op& op, int device, const Launch& launch);

// Creates a non-blocking stream. It is never destroyed.
uintptr_t new_stream(int device);

// Launches an empty kernel, and explains the versions if that fails.
void probe(int device);

// Each enqueues one op's kernels on the current device.
void enqueue(const Start& op, const Launch& launch);
void enqueue(const SmallMatmul& op, const Launch& launch);
void enqueue(const SplitBfloat16& op, const Launch& launch);
void enqueue(const Add& op, const Launch& launch);
void enqueue(const LayerNorm& op, const Launch& launch);
void enqueue(const Cell& op, const Launch& launch);
void enqueue(const CellBackward& op, const Launch& launch);
void enqueue(const Recurrence& op, const Launch& launch);
void enqueue(const Attend& op, const Launch& launch);
void enqueue(const AttendBackward& op, const Launch& launch);
void enqueue(const Edit& op, const Launch& launch);
void enqueue(const Blend& op, const Launch& launch);
void enqueue(const Select& op, const Launch& launch);
void enqueue(const TopK& op, const Launch& launch);
void enqueue(const Arrange& op, const Launch& launch);
void enqueue(const Embed& op, const Launch& launch);
void enqueue(const BufferedMultiHead& op, const Launch& launch);
void enqueue(const Expression& op, const Launch& launch);
void enqueue(const Indexing& op, const Launch& launch);
void enqueue(const KeepAttention& op, const Launch& launch);

}  // namespace pys2s::cuda
