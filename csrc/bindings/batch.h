// Owns a search's buffers, copies a batch from Python into them, and returns the results.
#pragma once

#include <optional>
#include <vector>

#include "bindings/view.h"
#include "common/search.h"

namespace pys2s::bindings {

// The most that a batch may hold. `steps` is the sum of its sentences' limits, and `attention`
// counts floats.
struct Capacity {
  int sentences, source_tokens, longest_source, steps;
  int64_t attention;
  int longest_limit, phrase_ints;
};

// The search options that are fixed when a Batch is made; see Search in common/search.h.
struct Rules {
  int beam_size, num_hypotheses, patience, first_token;
  std::vector<int> eos, banned;
  int source_vocabulary;  // 0 if the sources are not ids
  int target_vocabulary;
  bool distinct_parents;
  // Each of the last three needs the first.
  bool edits, phrases, coverage, sampling;
};

// The buffers of one search, which are reused for every batch that fits the capacity.
class Batch {
 public:
  // Allocates the buffers. allocate(name, size, shared) returns that many int32 zeros on the
  // device, or, if `shared`, where both the host and the device reach them.
  Batch(const Capacity& capacity, const Rules& rules, const py::function& allocate);

  // Checks a batch and copies it into the staged inputs. Sources are lists of ids, or else lengths.
  // `constraints` is empty, or has for each sentence (forced ids, how many of them are a prompt,
  // required phrases, (seed, line, sample)).
  void load(const py::list& sources, const py::list& limits, const py::list& constraints,
            const py::sequence& suppressed, const Settings& settings);

  // For each sentence, its hypotheses as (ids, token log-probabilities as float32 bytes, score,
  // log-probability, whether the length limit cut it short).
  py::list results() const;

  // For each token of a hypothesis, where its attention weights begin.
  std::vector<int64_t> attention_offsets(int sentence, int hypothesis) const;

  // For each step of a hypothesis, its prompt included, the rank of the row that it extended.
  std::vector<int> beams(int sentence, int hypothesis) const;

  // The search as the even (0) or the odd (1) steps see it.
  Search search(int parity) const {
    Search search = search_;
    if (parity) std::swap(search.current, search.next);
    return search;
  }

  const Capacity capacity;
  const Rules rules;
  int device = kHost;

 private:
  // Allocates room for `count` of T, and keeps it alive.
  template <class T>
  T* make(const py::function& allocate, const std::string& name, int64_t count,
          bool shared = false);
  Inputs make_inputs(const py::function& allocate, bool staged);
  Rows make_rows(const py::function& allocate, const std::string& suffix);

  Edits make_edits(const py::function& allocate);
  // Appends phrases to the staged ones at offset `end`, and returns the new end.
  int copy_phrases(py::handle phrases, int end);
  // Stages one sentence's forced ids, required phrases and seed.
  void load_constraints(const py::tuple& constraint, Sentence& sentence);

  Search search_{};
  int loaded_ = 0;
  std::vector<py::object> owners_;
};

}  // namespace pys2s::bindings
