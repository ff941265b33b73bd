// What each instruction set provides. Plain data only, since this header is compiled for them all.
#pragma once

#include "common/ops.h"

namespace pys2s::cpu {

// Weights in panels of `Kernels::panel` outputs: [panel][depth][output] as float32,
// [panel][depth / 2][output][2] as int16, or [panel][depth / 4][output][4] as int8.
struct Panels {
  const void* data;
  const float* bias;    // may be null
  const float* scales;  // null for float32
  const int* sums;      // each output's sum of weights; null unless they are int8
  int depth;            // a whole number of four bytes; for int8, of kPadding
  int outputs;
  int slice;  // of the depth, whose int16 products are summed in 32 bits
};

// How an instruction set multiplies bytes. Weights run from -127 to 127.
struct ByteFormat {
  int levels;  // an input's largest magnitude
  int offset;  // added to inputs, where they must be unsigned
  // Unless zero, each half of a lane sums its two products in 16 bits, for this many steps.
  int short_steps;
};

// Rows that are multiplied together. They may lie anywhere.
struct RowBlock {
  static constexpr int kCapacity = 96;
  int rows;
  int step_bytes;  // from one four bytes of an input to the next
  bool adds;       // to what the outputs hold
  const void* inputs[kCapacity];
  float scales[kCapacity];
  float* outputs[kCapacity];
};

// Up to kMostColumns columns of a matrix, to be packed as panels whose depth is the rows.
struct Columns {
  static constexpr int kMostColumns = 128;
  Matrix values;
  int rows;
  void* panels;
  float* scales;  // null for float32; else they become int16
  float* sums;    // each column's sum is added here; may be null
};

struct Quantized {
  float scale;
  float squared_norm;
};

// Logits fall into this many groups, by token id modulo the same number.
constexpr int kGroups = 16;

// Quantized rows and scratch arrays are padded to a multiple of this many elements.
constexpr int kPadding = 16;

constexpr int kAttentionRows = 5;

struct Kernels {
  const char* name;
  int panel;
  bool fast_int16;
  ByteFormat bytes;

  Quantized (*quantize)(const float* row, int size, int8_t* out);
  Quantized (*narrow)(const float* row, int size, int slice, int16_t* out);
  void (*pack_columns)(const Columns&);
  void (*multiply)(const RowBlock&, const Panels&, int first_panel, int last_panel);
  float (*dot)(const float* left, const float* right, int size);
  void (*small_matmul)(const SmallMatmul&, int rows);

  void (*add)(const Add&, int rows);
  void (*normalize)(const Normalize&, int rows);
  void (*cell)(const Cell&, int first_row, int last_row);
  void (*cell_backward)(const CellBackward&, int first_row, int last_row);
  // `scratch` holds a padded query and padded scores for each of kAttentionRows.
  void (*attend)(const Attend&, int slot, float* scratch);
  void (*attend_backward)(const AttendBackward&, int slot);
  void (*blend)(const Blend&, int rows);
  // For logits whose normaliser is known. Of the op, it takes only the kind and the weight.
  void (*blend_row)(const Blend&, const float* logits, int size, float shift, float log_sum,
                    const float* base, float* out);
  // Returns the label-smoothed loss, and leaves its gradient in place of the logits.
  float (*cross_entropy)(float* logits, int size, int target, float smoothing);

  // These take whole panels of logits.
  float (*group_maxima)(const float* logits, int size, float* maxima);
  // Meanwhile, it fetches as many floats from `ahead`.
  float (*sum_exp)(const float* logits, int size, float shift, const float* ahead);
  int (*find_at_least)(const float* logits, int size, float threshold, int* found);
  void (*weigh)(const float* logits, int size, float shift, float power, float* weights);
  // Sums the weights that reach the threshold by sample group, and counts them.
  int (*tally)(const float* weights, int size, float threshold, float* masses);
};

}  // namespace pys2s::cpu
