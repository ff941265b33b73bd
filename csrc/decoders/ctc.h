#pragma once

#include "common/matrix.h"
#include "decoders/speller.h"

namespace pys2s::decoders {

struct Transcript {
  std::vector<int> ids, frames;
  std::vector<float> frame_log_probs;
  double score, log_prob;
};

// Prefix beam search. Beyond `log_cut`, below which a label is not taken unless it is its frame's
// best, it skips only extensions that could not enter the beam. One search serves one thread.
class CtcSearch {
 public:
  // `speller` may be null.
  CtcSearch(int blank, int beam_size, float log_cut, const Speller* speller)
      : blank_(blank), beam_size_(beam_size), log_cut_(log_cut), speller_(speller) {}

  // The best first. Returns false if a value is NaN or above zero.
  bool run(const Matrix& log_probs, int frames, int wanted, std::vector<Transcript>& found);

 private:
  static constexpr int kNone = -1;

  struct Prefix {
    int parent, label, first_child, sibling;
    int slot;  // in the beam
    Speller::State state;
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
  double admit(double mass);
  void prune(int frame);
  int child(int parent, int label);
  Transcript trace(const Entry& entry, const Matrix& log_probs, double log_scale) const;

  const int blank_;
  const size_t beam_size_;
  const float log_cut_;
  const Speller* const speller_;
  std::vector<Prefix> prefixes_;
  std::vector<Stamp> stamps_;
  std::vector<Entry> beam_, next_;
  std::vector<Extension> extensions_;
  std::vector<double> masses_, weights_;
  std::vector<int> weighed_at_;
};

}  // namespace pys2s::decoders
