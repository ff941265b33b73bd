// The state of a beam search over one batch. All of it lives in buffers, so a CUDA graph that was
// captured for one batch is right for the next.
#pragma once

#include <stdint.h>

namespace pys2s {

constexpr int kMaxBeamSize = 256;
constexpr int kTokenBits = 23;  // a token id fits in this many
constexpr int kMostBanned = 3;
constexpr int kMostEos = 32;
constexpr int kMostPhrases = 64;

// When a sentence stops, once enough hypotheses have finished: if no live one beats them as it is
// (`usual`), at once (`early`), or if none could at the length limit (`never`).
enum class Stopping : int { usual, early, never };

// The search options that may change from one batch to the next.
struct Settings {
  float length_penalty;
  float phrase_length_penalty;  // in its place, for a sentence with required phrases
  int min_length;
  Stopping stopping;
  float repetition_penalty, coverage_penalty;
  int no_repeat_ngram_size;
  float temperature, top_p;
  int top_k;
  // Two of transformers' rules: a prompt counts in the length, and the last token allowed is EOS.
  bool counts_prompt, forces_eos;
};

// A batch's sizes and settings.
struct Header {
  int sentences;
  int source_tokens;
  int suppressed_end;  // the suppressed sequences fill `Inputs::phrases` up to here
  Settings settings;
};

// One sentence's lengths and constraints, and its offsets in the ragged buffers.
struct Sentence {
  int source_offset;
  int source_length;
  int step_offset;
  int limit;  // the most steps that it may take
  int64_t attention_offset;
  uint64_t seed;
  int forced;  // this many first steps take given tokens
  int prompt;  // this many of those score 0, and are left out of the results
  int phrase_offset, phrase_end;
};

// A batch, as the caller gives it.
struct Inputs {
  Header* header;
  Sentence* sentences;
  int* source_ids;  // null when the caller brings the memory
  int* forced_ids;  // indexed by step_offset + step
  int* phrases;     // each is its length, then its ids
};

// A step's numbers of live rows, live sentences and distinct parents, and its index.
struct Counts {
  int rows;
  int sentences;
  int parents;
  int step;
};

// The live hypotheses of one step, packed. A sentence's rows are neighbours, in rank order.
struct Rows {
  Counts* counts;
  int* token;
  int* parent;  // the row of the step before that this one extends
  int* sentence;
  float* total;  // the hypothesis's score so far, before the length penalty
  int* live_sentences;
  int* distinct_parents;  // null if not wanted
  int* past;              // [rows][longest_limit]; null without edits
  float* coverage;        // [rows][longest_source]; null without a coverage penalty
};

// A sentence's live rows, and how many finished hypotheses it holds.
struct BeamState {
  int first_row;
  int live;  // 0 once the sentence is done
  int finished;
};

// A hypothesis extended by one token. `beam` is the back-pointer: the rank of the hypothesis that
// it extends.
struct alignas(16) Extension {
  int token;
  int beam;
  float log_prob;
  float total;
};

// A finished hypothesis. Back-pointers lead from `last` to its other tokens.
struct Finished {
  Extension last;
  float score;
  int length;
};

// How a sentence's search ended.
struct Outcome {
  int steps;       // 0 until the sentence is done
  int hypotheses;  // kNotANumber if its scores were NaN
};
constexpr int kNotANumber = -1;

// A token that is scored apart from the rest of its row, because it is penalised or required.
struct Offer {
  Extension extension;
  float scale;    // of its log-probability
  bool required;  // it continues a required phrase
};

// What the Edit op found for one row.
struct RowEdits {
  uint64_t met;          // a bit for each required phrase that the row holds
  int offers;            // how many it has
  float ending_penalty;  // the coverage penalty, added if the row finishes
};

// A candidate for dynamic beam allocation (common/candidates.h).
struct Pooled {
  Extension extension;
  int progress, round;  // its bank, and its rank in that bank
};

// How the options change this step. `excluded` is null if none of them is on.
struct Edits {
  uint32_t* excluded;  // [rows][excluded_ints]: a bit for each token that is banned or on offer
  Offer* offers;       // [rows][offer_room]
  RowEdits* rows;
  Pooled* pool;  // [sentences][pool_room]; null unless phrases are required
  int excluded_ints, offer_room, pool_room;
  bool sampling;
};

// A search's fixed parameters and all its buffers. `current` and `next` swap at every step.
struct Search {
  int beam_size;
  int num_hypotheses;
  int patience;      // hypotheses that must finish
  int kept_endings;  // at least the beam size
  int candidates;    // extensions ranked at each step
  int first_token;
  int eos[kMostEos];        // -1 from the first unused one on
  int banned[kMostBanned];  // the same
  int vocabulary;
  int longest_source, longest_limit;

  Inputs staged;  // written by the host
  Inputs inputs;  // the device's copy
  Rows current;
  Rows next;
  Edits edits;
  BeamState* progress;
  Extension* history;  // [step_offset + step][beam]: the back-pointers
  Finished* endings;   // [sentence][kept_endings], the best first

  // Read by the host.
  Outcome* outcomes;
  Finished* best;    // [sentence][hypothesis]
  Extension* paths;  // [sentence][hypothesis][step], ragged
};

}  // namespace pys2s
