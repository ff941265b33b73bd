#pragma once

#include <functional>

#include "common/matrix.h"
#include "ctc/word_scorer.h"

namespace pys2s {

struct Transcript {
  std::vector<int> ids, frames;
  std::vector<float> frame_log_probs;
  double score, log_prob;
  std::string text;
};

// Prefix beam search. Beyond `log_cut`, below which a label is not taken unless it is its frame's
// best, it skips only extensions that could not enter the beam. One search serves one thread.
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

  struct Prefix {
    int parent, label, first_child, sibling;
    int slot;  // in the beam
    WordScorer::State state;
    double earned;    // from the speller, in all
    double headroom;  // exp of the most that one more label earns
    double factor;    // exp of what its last label earned
  };

  // The frames at which a path's labels began, the last first.
  struct Stamp {
    int frame, earlier;
  };

  // The paths to a prefix that end in a blank, or in its label; with the stamps of the weightiest.
  struct Paths {
    double mass;
    int stamp;
  };

  struct Entry {
    int prefix;
    Paths blank, label;
    double mass() const { return blank.mass + label.mass; }
    Paths both() const { return {mass(), blank.mass >= label.mass ? blank.stamp : label.stamp}; }
  };

  struct Extension {
    double mass;
    int parent, label, stamp;
  };

  int best_label(const float* row, int size, int taken) const;
  Paths before(const Entry& entry, int label) const;
  double stay(const float* row, float peak, int frame);
  void extend(const float* row, int size, int likeliest, double floor);
  bool is_cancelled(int64_t work);
  double admit(double mass);
  void prune(int frame);
  int child(int parent, int label);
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
  std::vector<Stamp> stamps_;
  std::vector<Entry> beam_, next_;
  std::vector<Extension> extensions_;
  std::vector<double> masses_, weights_;
  std::vector<int> weighed_at_;
  int64_t work_ = 0;  // since `cancelled_` was last asked
};

}  // namespace pys2s
