// CTC prefix beam search, with an optional language model and hot words.
#pragma once

#include <functional>

#include "common/matrix.h"
#include "ctc/word_scorer.h"

namespace pys2s {

// One result of the search. For each label, it has the frame at which the label begins and its
// log-probability there. `score` is `log_prob` plus the word scorer's scores.
struct Transcript {
  std::vector<int> ids, frames;
  std::vector<float> frame_log_probs;
  double score, log_prob;
  std::string text;
};

// Prefix beam search. A label whose log-probability is below `log_cut` is skipped, unless it is its
// frame's best. Otherwise only extensions that could not enter the beam are skipped. One search
// serves one thread.
class CtcSearch {
 public:
  // `labels` and `word_scorer` may be null. The search gives up once `cancelled` returns true.
  CtcSearch(int blank, int beam_size, float log_cut, const Labels* labels,
            const WordScorer* word_scorer, std::function<bool()> cancelled)
      : blank_(blank),
        space_(labels ? labels->space() : kNone),
        beam_size_(beam_size),
        log_cut_(log_cut),
        labels_(labels),
        word_scorer_(word_scorer),
        cancelled_(std::move(cancelled)) {}

  // Finds the best transcripts, the best first. With labels, their texts differ. Returns false if
  // a value is NaN or above zero.
  bool run(const Matrix& log_probs, int frames, int wanted, std::vector<Transcript>& found);

 private:
  static constexpr int kNone = -1;

  // A sequence of labels, as a node in the tree of prefixes.
  struct Prefix {
    int parent, label, first_child, sibling;
    int slot;  // its index in the beam, or kNone
    WordScorer::State state;
    double word_score;  // the word scorer's total for it
    double max_factor;  // exp of the most that one more label can add to that
    double factor;      // exp of what its last label added
  };

  // The frame at which a label began, and a back-pointer to the previous label's timestamp.
  struct Timestamp {
    int frame, earlier;
  };

  // A set of alignments of a prefix: their probability mass, and the last timestamp of the one that
  // stands for them.
  struct Paths {
    double mass;
    int stamp;
  };

  // A prefix in the beam, with its alignments that end in a blank and those that end in its label.
  struct Entry {
    int prefix;
    Paths blank, label;
    double mass() const { return blank.mass + label.mass; }
    Paths both() const { return {mass(), blank.mass >= label.mass ? blank.stamp : label.stamp}; }
  };

  // A prefix plus one label, which may enter the beam.
  struct Extension {
    double mass;
    int parent, label, stamp;
  };

  int best_label(const float* row, int size, int above_cut) const;
  Paths extendable_paths(const Entry& entry, int label) const;
  double advance_existing(const float* row, float peak, int frame);
  void extend(const float* row, int size, int likeliest, double floor);
  bool is_cancelled(int64_t work);
  double raise_floor(double mass);
  void prune(int frame);
  int find_or_add_child(int parent, int label);
  void collect_garbage();
  std::vector<int> ids_of(int prefix) const;
  void rank(const Matrix& log_probs, double log_scale, int wanted, std::vector<Transcript>& found);

  const int blank_;
  // A space at the start of a text, or after another, changes nothing, so it makes no new prefix.
  const int space_;
  const size_t beam_size_;
  const float log_cut_;
  const Labels* const labels_;
  const WordScorer* const word_scorer_;
  const std::function<bool()> cancelled_;
  std::vector<Prefix> prefixes_;
  std::vector<Timestamp> stamps_;
  std::vector<Entry> beam_, next_;
  std::vector<Extension> extensions_;
  // A min-heap of the largest masses in this frame.
  std::vector<double> masses_;
  // A cache of each label's probability relative to the frame's best, and the frame that it is for.
  std::vector<double> weights_;
  std::vector<int> weight_frames_;
  int64_t work_ = 0;  // since `cancelled_` was last asked
};

}  // namespace pys2s
