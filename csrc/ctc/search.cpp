// The steps of CTC prefix beam search. Masses are plain probabilities, rescaled as the frames go
// by, so adding paths takes no logarithm.
#include "ctc/search.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

namespace pys2s {
namespace {

// Rounding may leave a log-probability a little above zero.
constexpr float kLargestLogProb = 1e-2f;
// Garbage is collected when there are this many prefixes and timestamps, and twice as many as the
// last collection left.
constexpr size_t kLeastGarbage = 1 << 16;
// The search asks whether it is cancelled after about this many pairs of a prefix and a label.
constexpr int64_t kWorkBetweenChecks = 1 << 18;

double log_add(double a, double b) {
  return std::max(a, b) + std::log1p(std::exp(-std::abs(a - b)));
}

}  // namespace

bool CtcSearch::run(const Matrix& log_probs, int frames, int wanted,
                    std::vector<Transcript>& found) {
  const WordScorer::State start = word_scorer_ ? word_scorer_->start() : WordScorer::State{};
  const double max_factor = word_scorer_ ? std::exp(double{word_scorer_->max_gain(start)}) : 1;
  prefixes_ = {{kNone, kNone, kNone, kNone, 0, start, 0, max_factor, 1}};
  beam_ = {{0, {1, kNone}, {0, kNone}}};
  stamps_.clear();
  weights_.resize(log_probs.columns);
  weight_frames_.assign(log_probs.columns, kNone);
  double log_scale = 0;
  bool was_blank = false;
  size_t collect_at = kLeastGarbage;
  for (int frame = 0; frame < frames && !beam_.empty(); ++frame) {
    const float* row = row_of<float>(log_probs, frame);
    // Counts without branches, so that the loop over the labels vectorises.
    int valid = 0, above_cut = 0;
    for (int i = 0; i < log_probs.columns; ++i) {
      valid += row[i] <= kLargestLogProb;
      above_cut += row[i] >= log_cut_;
    }
    if (valid < log_probs.columns) return false;
    // A second frame of nothing but blank scales every prefix's mass alike.
    const bool only_blank = above_cut == 1 && row[blank_] >= log_cut_;
    const bool repeats_blank = only_blank && was_blank;
    was_blank = only_blank;
    if (repeats_blank) {
      log_scale += row[blank_];
      continue;
    }
    const int likeliest = best_label(row, log_probs.columns, above_cut);
    const float peak = std::max(-3e38f, row[likeliest]);
    const double floor = advance_existing(row, peak, frame);
    extend(row, above_cut > 1 ? log_probs.columns : 0, likeliest, floor);
    prune(frame);
    if (is_cancelled(beam_.size() + log_probs.columns)) return true;
    if (prefixes_.size() + stamps_.size() > collect_at) {
      collect_garbage();
      collect_at = std::max(kLeastGarbage, 2 * (prefixes_.size() + stamps_.size()));
    }

    // Rescales the masses before they can underflow or overflow.
    double best = 0;
    for (const Entry& entry : beam_) best = std::max(best, entry.mass());
    log_scale += peak;
    if (1e-20 < best && best < 1e20) continue;
    log_scale += std::log(best);
    for (Entry& entry : beam_) {
      entry.blank.mass /= best;
      entry.label.mass /= best;
    }
  }

  rank(log_probs, log_scale, wanted, found);
  return true;
}

// Returns a frame's likeliest label. `above_cut` is how many labels reach the cut.
int CtcSearch::best_label(const float* row, int size, int above_cut) const {
  if (above_cut != 1) return std::max_element(row, row + size) - row;
  // Most frames have one label above the cut. A sum finds it without a branch.
  int label = 0;
  for (int i = 0; i < size; ++i) label += row[i] >= log_cut_ ? i : 0;
  return label;
}

// The entry's alignments that `label` can follow as a new label. Repeating the last label needs a
// blank between.
CtcSearch::Paths CtcSearch::extendable_paths(const Entry& entry, int label) const {
  return prefixes_[entry.prefix].label == label ? entry.blank : entry.both();
}

// Advances the prefixes that are already in the beam by one frame, into next_. Returns the floor:
// the mass that a new prefix must exceed to enter the beam.
double CtcSearch::advance_existing(const float* row, float peak, int frame) {
  const auto weight = [&](int label) {
    if (row[label] == peak) return 1.0;
    if (row[label] < log_cut_) return 0.0;
    if (weight_frames_[label] != frame) weights_[label] = std::exp(double{row[label]} - peak);
    weight_frames_[label] = frame;
    return weights_[label];
  };
  const double blank = weight(blank_);
  double floor = beam_.size() < beam_size_ ? 0 : INFINITY;
  next_.clear();
  for (const Entry& entry : beam_) {
    const Prefix& prefix = prefixes_[entry.prefix];
    Entry next{entry.prefix, entry.both(), entry.label};
    next.blank.mass *= blank;
    if (prefix.label == kNone) {
      if (space_ != kNone) next.blank.mass += entry.mass() * weight(space_);
    } else {
      if (prefix.label == space_) next.label = entry.both();
      if (const int slot = prefixes_[prefix.parent].slot; slot != kNone) {
        const Paths arriving = extendable_paths(beam_[slot], prefix.label);
        if (arriving.mass * prefix.factor > next.label.mass) {
          next.label.stamp = stamps_.size();
          stamps_.push_back({frame, arriving.stamp});
        }
        next.label.mass += arriving.mass * prefix.factor;
      }
      next.label.mass *= weight(prefix.label);
    }
    floor = std::min(floor, next.mass());
    next_.push_back(next);
  }
  return floor;
}

// Lists the new prefixes whose mass is above the floor, which rises as they are found.
// The likeliest label is always tried, and the others among the first `size`.
void CtcSearch::extend(const float* row, int size, int likeliest, double floor) {
  const float peak = row[likeliest];
  extensions_.clear();
  masses_.clear();
  const auto try_label = [&](int label) {
    const double weight = row[label] == peak ? 1 : std::exp(double{row[label]} - peak);
    for (const Entry& entry : beam_) {
      const Prefix& prefix = prefixes_[entry.prefix];
      if (entry.mass() * weight * prefix.max_factor <= floor) continue;
      if (label == space_ && (prefix.label == space_ || prefix.label == kNone)) continue;
      int known = prefix.first_child;
      while (known != kNone && prefixes_[known].label != label) known = prefixes_[known].sibling;
      if (known != kNone && prefixes_[known].slot != kNone) continue;
      auto [mass, stamp] = extendable_paths(entry, label);
      WordScorer::State state = prefix.state;
      if (!word_scorer_) {
        mass *= weight;
      } else if (known != kNone) {
        mass *= weight * prefixes_[known].factor;
      } else {
        mass *= weight * std::exp(double{word_scorer_->advance(state, label)});
      }
      if (mass <= floor) continue;
      extensions_.push_back({mass, entry.prefix, label, stamp});
      floor = raise_floor(mass);
    }
  };
  // The likeliest label goes first, since it raises the floor the most.
  if (peak == -INFINITY) return;
  if (likeliest != blank_) try_label(likeliest);
  if (size == 0) return;
  // A label below `least` cannot lift any prefix above the floor.
  double reach = 0;
  for (const Entry& entry : beam_)
    reach = std::max(reach, entry.mass() * prefixes_[entry.prefix].max_factor);
  const float least = std::max<float>(log_cut_, peak + std::log(floor / reach) - 1e-3f);
  for (int label = 0; label < size; ++label) {
    if (row[label] < least || label == blank_ || label == likeliest) continue;
    try_label(label);
    if (is_cancelled(beam_.size())) return;
    if (extensions_.size() < 4 * beam_size_) continue;
    const auto is_out = [&](const Extension& each) { return each.mass < floor; };
    extensions_.erase(std::remove_if(extensions_.begin(), extensions_.end(), is_out),
                      extensions_.end());
  }
}

// Counts the work done, and asks `cancelled_` whenever enough has built up.
bool CtcSearch::is_cancelled(int64_t work) {
  work_ += work;
  if (work_ < kWorkBetweenChecks) return false;
  if (cancelled_()) return true;
  work_ = 0;
  return false;
}

// Adds a mass to the heap of the `beam_size_` largest, and returns the floor that they set.
double CtcSearch::raise_floor(double mass) {
  if (masses_.empty()) {
    for (const Entry& entry : next_) masses_.push_back(entry.mass());
    std::make_heap(masses_.begin(), masses_.end(), std::greater<>());
  }
  masses_.push_back(mass);
  std::push_heap(masses_.begin(), masses_.end(), std::greater<>());
  if (masses_.size() > beam_size_) {
    std::pop_heap(masses_.begin(), masses_.end(), std::greater<>());
    masses_.pop_back();
  }
  return masses_.size() < beam_size_ ? 0 : masses_[0];
}

// Makes the new beam from the existing prefixes and the extensions that reach the floor.
void CtcSearch::prune(int frame) {
  const double floor = masses_.size() < beam_size_ ? 0 : masses_[0];
  // Of the masses that equal the floor, only so many have room.
  int ties = floor > 0 ? std::count(masses_.begin(), masses_.end(), floor) : 0;
  const auto survives = [&](double mass) { return mass > floor || (mass == floor && ties-- > 0); };
  beam_.clear();
  for (const Entry& entry : next_) {
    prefixes_[entry.prefix].slot = kNone;
    if (survives(entry.mass())) beam_.push_back(entry);
  }
  for (const auto& [mass, parent, label, stamp] : extensions_) {
    if (!survives(mass)) continue;
    beam_.push_back(
        {find_or_add_child(parent, label), {0, kNone}, {mass, static_cast<int>(stamps_.size())}});
    stamps_.push_back({frame, stamp});
  }
  for (size_t slot = 0; slot < beam_.size(); ++slot) prefixes_[beam_[slot].prefix].slot = slot;
}

// Returns the prefix that is `parent` plus `label`, which is created and scored if it is new.
int CtcSearch::find_or_add_child(int parent, int label) {
  for (int known = prefixes_[parent].first_child; known != kNone;
       known = prefixes_[known].sibling) {
    if (prefixes_[known].label == label) return known;
  }
  Prefix prefix = prefixes_[parent];
  prefix = {parent, label, kNone, prefix.first_child, kNone, prefix.state, prefix.word_score, 1, 1};
  if (word_scorer_) {
    const float gain = word_scorer_->advance(prefix.state, label);
    prefix.word_score += gain;
    prefix.max_factor = std::exp(double{word_scorer_->max_gain(prefix.state)});
    prefix.factor = std::exp(double{gain});
  }
  prefixes_.push_back(prefix);
  prefixes_[parent].first_child = prefixes_.size() - 1;
  return prefixes_[parent].first_child;
}

// Drops the prefixes and the timestamps that nothing in the beam leads back to.
void CtcSearch::collect_garbage() {
  // A prefix or a stamp always comes after the one that it points to, so one pass renumbers them.
  std::vector<int> moved(prefixes_.size(), kNone);
  for (const Entry& entry : beam_) {
    for (int at = entry.prefix; at != kNone && moved[at] == kNone; at = prefixes_[at].parent)
      moved[at] = 0;
  }
  int kept = 0;
  for (size_t old = 0; old < prefixes_.size(); ++old) {
    if (moved[old] == kNone) continue;
    moved[old] = kept;
    Prefix& prefix = prefixes_[kept] = prefixes_[old];
    prefix.first_child = kNone;
    if (prefix.parent != kNone) {
      prefix.parent = moved[prefix.parent];
      prefix.sibling = std::exchange(prefixes_[prefix.parent].first_child, kept);
    }
    ++kept;
  }
  prefixes_.resize(kept);
  for (Entry& entry : beam_) entry.prefix = moved[entry.prefix];

  moved.assign(stamps_.size(), kNone);
  for (const Entry& entry : beam_) {
    for (int at : {entry.blank.stamp, entry.label.stamp}) {
      for (; at != kNone && moved[at] == kNone; at = stamps_[at].earlier) moved[at] = 0;
    }
  }
  const auto renumbered = [&](int stamp) { return stamp == kNone ? kNone : moved[stamp]; };
  kept = 0;
  for (size_t old = 0; old < stamps_.size(); ++old) {
    if (moved[old] == kNone) continue;
    moved[old] = kept;
    stamps_[kept++] = {stamps_[old].frame, renumbered(stamps_[old].earlier)};
  }
  stamps_.resize(kept);
  for (Entry& entry : beam_) {
    entry.blank.stamp = renumbered(entry.blank.stamp);
    entry.label.stamp = renumbered(entry.label.stamp);
  }
}

// The labels of a prefix, in order.
std::vector<int> CtcSearch::ids_of(int prefix) const {
  std::vector<int> ids;
  for (; prefix != 0; prefix = prefixes_[prefix].parent) ids.push_back(prefixes_[prefix].label);
  std::reverse(ids.begin(), ids.end());
  return ids;
}

// Makes transcripts of the beam's best texts. Prefixes that spell the same text are added up, and
// the best of them gives the ids and the frames.
void CtcSearch::rank(const Matrix& log_probs, double log_scale, int wanted,
                     std::vector<Transcript>& found) {
  struct Candidate {
    double score, log_prob;
    const Entry* entry;
  };
  std::vector<Candidate> candidates;
  for (const Entry& entry : beam_) {
    const Prefix& prefix = prefixes_[entry.prefix];
    const double log_mass = std::log(entry.mass()) + log_scale;
    const float last = word_scorer_ ? word_scorer_->finish(prefix.state) : 0;
    candidates.push_back({log_mass + last, log_mass - prefix.word_score, &entry});
  }
  const auto is_better = [](const Candidate& a, const Candidate& b) { return a.score > b.score; };
  std::stable_sort(candidates.begin(), candidates.end(), is_better);
  if (labels_) {
    std::vector<Candidate> merged;
    std::unordered_map<std::string, int> places;
    for (const Candidate& each : candidates) {
      const auto [place, is_new] =
          places.try_emplace(labels_->spell(ids_of(each.entry->prefix)), merged.size());
      if (is_new) {
        merged.push_back(each);
        continue;
      }
      Candidate& first = merged[place->second];
      first.score = log_add(first.score, each.score);
      first.log_prob = log_add(first.log_prob, each.log_prob);
    }
    std::stable_sort(merged.begin(), merged.end(), is_better);
    candidates = std::move(merged);
  }
  candidates.resize(std::min<size_t>(wanted, candidates.size()));
  for (const auto& [score, log_prob, entry] : candidates) {
    const std::vector<int> ids = ids_of(entry->prefix);
    std::vector<int> frames(ids.size());
    std::vector<float> values(ids.size());
    for (int i = ids.size() - 1, at = entry->both().stamp; i >= 0; --i, at = stamps_[at].earlier) {
      frames[i] = stamps_[at].frame;
      values[i] = row_of<float>(log_probs, frames[i])[ids[i]];
    }
    found.push_back({ids, frames, values, score, log_prob, labels_ ? labels_->spell(ids) : ""});
  }
}

}  // namespace pys2s
