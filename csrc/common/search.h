// The state of a beam search over one batch. All of it lives in buffers, so a CUDA graph that was
// captured for one batch is right for the next.
#pragma once

#include <stdint.h>

namespace pys2s {

constexpr int kMaxBeamSize = 256;
constexpr int kTokenBits = 23;

struct Header {
  int sentences;
  int source_tokens;
  float length_penalty;
};

// Sentences differ in length, so each has its own place in the ragged buffers.
struct Sentence {
  int source_offset;
  int source_length;
  int step_offset;
  int limit;
  int64_t attention_offset;
};

struct Inputs {
  Header* header;
  Sentence* sentences;
  int* source_ids;  // null when the caller brings the memory
  int* forced_ids;  // null unless scoring; indexed by step_offset + step
};

struct Counts {
  int rows;
  int sentences;
  int parents;
  int step;
};

// The live hypotheses of one step, packed. A sentence's rows are neighbours, the best first.
struct Rows {
  Counts* counts;
  int* token;
  int* parent;  // the row of the step before that this one extends
  int* sentence;
  float* total;
  int* live_sentences;
  int* distinct_parents;  // null if not wanted
};

struct Progress {
  int first_row;
  int live;
  int finished;
};

// One token of a hypothesis. `beam` is the rank of the hypothesis that it extends.
struct alignas(16) Link {
  int token;
  int beam;
  float log_prob;
  float total;
};

struct Ending {
  Link last;
  float score;
  int length;
};

struct Outcome {
  int steps;       // 0 until the sentence is done
  int hypotheses;  // kNotANumber if its scores were NaN
};
constexpr int kNotANumber = -1;

struct Search {
  int beam_size;
  int num_hypotheses;
  int first_token;
  int eos;
  int banned[2];  // -1 where unused
  int longest_source;

  Inputs staged;  // written by the host
  Inputs inputs;  // the device's copy
  Rows current;
  Rows next;
  Progress* progress;
  Link* history;    // [step_offset + step][beam]
  Ending* endings;  // [sentence][beam], the best first

  // Read by the host.
  Outcome* outcomes;
  Ending* best;  // [sentence][hypothesis]
  Link* paths;   // [sentence][hypothesis][step], ragged
};

}  // namespace pys2s
