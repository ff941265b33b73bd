// The table of kernels that each instruction set provides, and their arguments. Plain data only,
// since this header is compiled for them all.
#pragma once

#include "common/generic_ops.h"
#include "common/ops.h"

namespace pys2s::cpu {

// A matmul's packed weights. A panel holds `Kernels::panel` outputs, and the depth is the dimension
// that is summed over. The layouts are:
//
//   float32   [panel][depth][output]
//   int16     [panel][depth / 2][output][2]
//   int8      [panel][depth / 4][output][4]
//
// For AMX, both integer formats are laid out as int8 is, in narrower panels of kStrip outputs.
struct Panels {
  const void* data;
  const float* bias;    // may be null
  const float* scales;  // null for float32
  const int* sums;      // each output's sum of weights; null unless they are int8
  int depth;            // padded to a multiple of four bytes; for int8, of kPadding and the slice
  int outputs;
  int slice;      // of the depth, whose products are summed before they are widened
  bool streamed;  // whether they come from memory every time, and not from a cache
};

constexpr int kStrip = 32;

// A rotation mixes runs of this many inputs; see isa/bytes.h.
constexpr int kRotation = 64;

// How an instruction set multiplies int8 values. Weights run from -127 to 127.
struct Int8Format {
  int levels;  // an input's largest magnitude
  int offset;  // added to inputs, where they must be unsigned
  // Unless zero, each half of a lane sums its two products in 16 bits, for this many steps or
  // for twice as many.
  int short_steps;
};

// The input and output rows of one matmul call. Each has its own pointer, so they may lie anywhere.
struct RowBlock {
  static constexpr int kCapacity = 96;
  int rows;
  int step_bytes;  // from one four bytes of an input to the next
  bool adds;       // whether to add to what the outputs hold
  // AMX's alone: the inputs lie this many bytes apart, in a buffer with room for kCapacity.
  int64_t input_stride;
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
  float* scales;  // null for float32; else the panels are int16
  float* sums;    // each column's sum is added here; may be null
};

// A quantized row's scale, and the squared norm of its original values.
struct Quantized {
  float scale;
  float squared_norm;
};

// A row's largest magnitude, and its squared norm.
struct Extent {
  float peak;
  float squared_norm;
};

// How multi-head attention stores one head of a query, a key or a value: its elements in float32
// or int16, padded with zeros to whole cache lines, and then their scale as a float.
struct HeadLayout {
  int count, size;  // of the heads
  bool int16;
  int scale_offset, bytes;
};

// One head's attention, for rows that attend to the same positions.
struct HeadAttention {
  HeadLayout layout;
  float scale;  // of the scores
  int rows;
  const char* queries;
  int64_t query_stride;
  // The key of position t is at positions[t] + offset, and its value follows it.
  const char* const* positions;
  int64_t offset;
  int length;
  // The keys and values to prefetch, in the same form; may be null.
  const char* const* ahead;
  int64_t ahead_offset;
  const float* bias;  // row r adds bias[t - r] to its score of position t; may be null
  float* out;
  int64_t out_stride;
  float* weights;  // [rows][length]; this head's share of the mean is added; may be null
};

// Room for what additive attention works out from a sentence's keys alone: a padded row for each,
// and their largest magnitude. They are worked out if that is kUnknown.
struct KeyFactors {
  static constexpr float kUnknown = -1;
  float* rows;
  float* peak;
};

// Logits fall into this many groups, by token id modulo the same number.
constexpr int kGroups = 16;

// Quantized rows and scratch arrays are padded to a multiple of this many elements.
constexpr int kPadding = 16;

// Attention takes up to this many of a sentence's rows at a time.
constexpr int kAttentionRows = 5;
constexpr int kHeadScratchRows = 6;

// An Expression's scratch space has a tile of this many floats for each register, and one more.
constexpr int kExpressionTile = 1024;
constexpr int kExpressionScratch =
    kExpressionTile * (1 + Expression::kMostOperands + Expression::kMostInstructions);

// One instruction set's kernels, which are defined in isa/.
struct Kernels {
  const char* name;
  int panel;        // outputs in each panel of packed weights
  bool fast_int16;  // whether an int16 matmul is faster than a float32 one
  Int8Format bytes;

  // Quantization (isa/bytes.h and isa/packing.h). Each `out` has room for whole vectors.
  Extent (*measure)(const float* row, int size);
  Extent (*rotate)(const float* row, const float* factors, int size, float* out);
  int (*round_to_bytes)(const float* row, int size, float factor, int offset, int8_t* out);
  Quantized (*quantize_int16)(const float* row, int size, int slice, int16_t* out);
  void (*pack_columns)(const Columns&);
  void (*multiply)(const RowBlock&, const Panels&, int first_panel, int last_panel);
  float (*dot)(const float* left, const float* right, int size);
  uint64_t (*checksum)(const char* bytes, int64_t size);
  void (*small_matmul)(const SmallMatmul&, int rows);

  void (*add)(const Add&, int rows);
  void (*normalize)(const LayerNorm&, int rows);
  void (*evaluate)(const Expression&, int first_row, int last_row, float* scratch);
  void (*cell)(const Cell&, int first_row, int last_row);
  void (*cell_backward)(const CellBackward&, int first_row, int last_row);
  // `scratch` holds a padded query and padded scores for each of kAttentionRows.
  void (*attend)(const Attend&, int slot, float* scratch, const KeyFactors&);
  void (*attend_backward)(const AttendBackward&, int slot);
  void (*store_heads)(const Sum&, int row, const HeadLayout&, char* out, int64_t stride);
  // `scratch` has room for kHeadScratchRows rows of the padded length.
  void (*attend_head)(const HeadAttention&, float* scratch);
  void (*blend)(const Blend&, int rows);
  // Blends one row of logits whose normaliser is known. Of the op, it takes only the kind and the
  // weight.
  void (*blend_row)(const Blend&, const float* logits, int size, float shift, float log_sum,
                    const float* base, float* out);
  // Returns the label-smoothed loss, and leaves its gradient in place of the logits.
  float (*cross_entropy)(float* logits, int size, int target, float smoothing);

  // Passes over a row of logits (isa/logits.h), whose size must be a whole number of panels.
  float (*group_maxima)(const float* logits, int size, float* maxima);
  float (*sum_exp)(const float* logits, int size, float shift, const float* ahead);
  float (*rough_sum_exp)(const float* logits, int size, float shift, const float* ahead);
  int (*find_at_least)(const float* logits, int size, float threshold, int* found);
  void (*sampling_weights)(const float* logits, int size, float shift, float power, float* weights);
  // Sums the sampling weights that reach the threshold by group, and counts them.
  int (*tally)(const float* weights, int size, float threshold, float* masses);

  // These are null without AMX (isa/amx.h).
  void (*multiply_tiled)(const RowBlock&, const Panels&, int first_panel, int last_panel);
  void (*round_to_byte_pairs)(const float* row, int size, float factor, int8_t* out);
};

}  // namespace pys2s::cpu
