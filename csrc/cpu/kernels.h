// What each instruction set provides. Plain data only, since this header is compiled for them all.
#pragma once

#include "common/ops.h"

namespace pys2s::cpu {

// Weights in panels of `Kernels::panel` outputs: [panel][depth][output] as float32, or
// [panel][depth / 4][output][4] as int8.
struct Panels {
  const void* data;
  const float* bias;    // may be null
  const float* scales;  // null for float32
  const int* sums;      // each output's sum of int8 weights
  int depth;            // a multiple of 4 for int8
  int outputs;
};

// Rows that are multiplied together. They may lie anywhere.
struct RowBlock {
  static constexpr int kCapacity = 96;
  int rows;
  const void* inputs[kCapacity];
  float scales[kCapacity];
  float* outputs[kCapacity];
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

  Quantized (*quantize)(const float* row, int size, int8_t* out);
  void (*multiply)(const RowBlock&, const Panels&, int first_panel, int last_panel);
  float (*dot)(const float* left, const float* right, int size);
  void (*product)(const Product&, int rows);

  void (*combine)(const Combine&, int rows);
  void (*normalize)(const Normalize&, int rows);
  void (*cell)(const Cell&, int rows);
  void (*cell_backward)(const CellBackward&, int rows);
  // `scratch` holds a padded query and padded scores for each of kAttentionRows.
  void (*attend)(const Attend&, int slot, float* scratch);
  void (*attend_backward)(const AttendBackward&, int slot);
  void (*blend)(const Blend&, int rows);

  // These take whole panels of logits.
  float (*group_maxima)(const float* logits, int size, float* maxima);
  float (*sum_exp)(const float* logits, int size, float shift);
  int (*find_at_least)(const float* logits, int size, float threshold, int* found);
  void (*weigh)(const float* logits, int size, float shift, float power, float* weights);
  // Sums the weights that reach the threshold by sample group, and counts them.
  int (*tally)(const float* weights, int size, float threshold, float* masses);
};

}  // namespace pys2s::cpu
