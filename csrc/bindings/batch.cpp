#include "bindings/batch.h"

#include <algorithm>
#include <climits>

#include "common/beam.h"

namespace pys2s::bindings {
namespace {

// Returns the number of ids.
int copy_ids(py::handle sentence, int* to, int64_t room, int vocabulary) {
  const py::tuple ids(py::reinterpret_borrow<py::object>(sentence));
  if (static_cast<int64_t>(ids.size()) > room) throw py::value_error("the batch has too many ids");
  for (const py::handle item : ids) {
    const long id = PyLong_AsLong(item.ptr());
    if (id == -1 && PyErr_Occurred()) throw py::error_already_set();
    if (id < 0 || id >= vocabulary)
      throw py::value_error("id " + std::to_string(id) + " is not in the vocabulary");
    *to++ = static_cast<int>(id);
  }
  return static_cast<int>(ids.size());
}

// A tuple of numbers can be in no cycle. Left tracked, thousands of them set off full collections.
py::tuple untracked(py::tuple tuple) {
  if (PyObject_GC_IsTracked(tuple.ptr())) PyObject_GC_UnTrack(tuple.ptr());
  return tuple;
}

}  // namespace

template <class T>
T* Batch::make(const py::function& allocate, const std::string& name, int64_t count, bool shared) {
  const int64_t words = std::max<int64_t>(count, 1) * sizeof(T) / sizeof(int);
  if (words > INT_MAX) throw std::bad_alloc();
  const View view(allocate(name, words, shared), name);
  require(view.is_vector && view.matrix.type == Type::int32 && view.matrix.columns == words, name,
          "is not what was asked for");
  require(reinterpret_cast<uintptr_t>(view.matrix.data) % alignof(T) == 0, name, "is misaligned");
  require(!shared || view.device == kHost, name, "must be on the host");
  if (!shared) device = view.device;
  owners_.push_back(view.owner);
  return static_cast<T*>(view.matrix.data);
}

Inputs Batch::make_inputs(const py::function& allocate, bool staged) {
  const std::string prefix = staged ? "staged_" : "";
  return {
      make<Header>(allocate, prefix + "header", 1, staged),
      make<Sentence>(allocate, prefix + "sentences", capacity.sentences, staged),
      rules.source_vocabulary
          ? make<int>(allocate, prefix + "source_ids", capacity.source_tokens, staged)
          : nullptr,
      rules.forced ? make<int>(allocate, prefix + "forced_ids", capacity.steps, staged) : nullptr,
  };
}

Rows Batch::make_rows(const py::function& allocate, const std::string& suffix) {
  const int64_t rows = int64_t{capacity.sentences} * rules.beam_size;
  return {
      make<Counts>(allocate, "counts" + suffix, 1),
      make<int>(allocate, "token" + suffix, rows),
      make<int>(allocate, "parent" + suffix, rows),
      make<int>(allocate, "sentence" + suffix, rows),
      make<float>(allocate, "total" + suffix, rows),
      make<int>(allocate, "live_sentences" + suffix, capacity.sentences),
      rules.distinct_parents ? make<int>(allocate, "distinct_parents" + suffix, rows) : nullptr,
  };
}

Batch::Batch(const Capacity& capacity, const Rules& rules, const py::function& allocate)
    : capacity(capacity), rules(rules) {
  const int beam = rules.beam_size, kept = rules.num_hypotheses;
  require(0 < kept && kept <= beam && beam <= (rules.forced ? 1 : kMaxBeamSize), "the beam size",
          "is out of range");
  require(capacity.sentences > 0 && capacity.steps > 0, "the capacity", "is empty");
  // A candidate's beam and token share 32 bits of its rank key.
  require(rules.target_vocabulary <= 1 << kTokenBits, "the vocabulary",
          "has more than 8,388,608 tokens");
  require(rules.banned.size() <= 2, "banned", "has more than two tokens");
  std::vector<int> special = rules.banned;
  special.push_back(rules.eos);
  for (const int token : special)
    require(0 <= token && token < rules.target_vocabulary, "a special token",
            "is not in the vocabulary");

  search_ = {
      beam,
      kept,
      rules.first_token,
      rules.eos,
      {-1, -1},
      capacity.longest_source,
      make_inputs(allocate, true),
      make_inputs(allocate, false),
      make_rows(allocate, "0"),
      make_rows(allocate, "1"),
      make<Progress>(allocate, "progress", capacity.sentences),
      make<Link>(allocate, "history", int64_t{capacity.steps} * beam),
      make<Ending>(allocate, "endings", int64_t{capacity.sentences} * beam),
      make<Outcome>(allocate, "outcomes", capacity.sentences, true),
      make<Ending>(allocate, "best", int64_t{capacity.sentences} * kept, true),
      make<Link>(allocate, "paths", int64_t{capacity.steps} * kept, true),
  };
  std::copy(rules.banned.begin(), rules.banned.end(), search_.banned);
}

void Batch::load(const py::list& sources, const py::list& targets, float length_penalty) {
  const Inputs& staged = search_.staged;
  const int count = static_cast<int>(sources.size());
  staged.header->sentences = loaded_ = 0;
  require(count <= capacity.sentences && sources.size() == targets.size(), "the batch",
          "does not fit");
  Sentence next{};
  for (int s = 0; s < count; ++s) {
    const int source_room = capacity.source_tokens - next.source_offset,
              step_room = capacity.steps - next.step_offset;
    next.source_length = staged.source_ids
                             ? copy_ids(sources[s], staged.source_ids + next.source_offset,
                                        source_room, rules.source_vocabulary)
                             : sources[s].cast<int>();
    next.limit = staged.forced_ids ? copy_ids(targets[s], staged.forced_ids + next.step_offset,
                                              step_room, rules.target_vocabulary)
                                   : targets[s].cast<int>();
    if (next.source_length < 1 ||
        next.source_length > std::min(source_room, capacity.longest_source) || next.limit < 1 ||
        next.limit > step_room) {
      throw py::value_error("a sentence is empty or does not fit");
    }
    staged.sentences[s] = next;
    search_.outcomes[s] = {};
    next.attention_offset = attention_offset(search_, next, next.limit, 0);
    next.source_offset += next.source_length;
    next.step_offset += next.limit;
  }
  require(!capacity.attention || next.attention_offset <= capacity.attention, "the attention",
          "does not fit");
  *staged.header = {loaded_ = count, next.source_offset, length_penalty};
}

py::list Batch::results() const {
  py::list sentences(loaded_);
  std::vector<float> log_probs;
  for (int s = 0; s < loaded_; ++s) {
    const int count = search_.outcomes[s].hypotheses;
    if (count == kNotANumber) {
      py::set_error(PyExc_FloatingPointError, "the model's scores are NaN");
      throw py::error_already_set();
    }
    py::tuple hypotheses(count);
    for (int h = 0; h < count; ++h) {
      const Ending& ending = search_.best[int64_t{s} * rules.num_hypotheses + h];
      const Link* path = path_of(search_, search_.staged.sentences[s], h);
      py::tuple ids(ending.length);
      log_probs.resize(ending.length);
      for (int step = 0; step < ending.length; ++step) {
        PyTuple_SET_ITEM(ids.ptr(), step, py::int_(path[step].token).release().ptr());
        log_probs[step] = path[step].log_prob;
      }
      const py::bytes packed(reinterpret_cast<const char*>(log_probs.data()),
                             ending.length * sizeof(float));
      hypotheses[h] =
          untracked(py::make_tuple(untracked(ids), packed, ending.score, ending.last.total));
    }
    sentences[s] = untracked(hypotheses);
  }
  return sentences;
}

std::vector<int64_t> Batch::attention_offsets(int s, int hypothesis) const {
  require(0 <= s && s < loaded_ && 0 <= hypothesis && hypothesis < search_.outcomes[s].hypotheses,
          "the hypothesis", "does not exist");
  const Sentence& sentence = search_.staged.sentences[s];
  const Link* path = path_of(search_, sentence, hypothesis);
  std::vector<int64_t> offsets(search_.best[int64_t{s} * rules.num_hypotheses + hypothesis].length);
  for (size_t step = 0; step < offsets.size(); ++step)
    offsets[step] = attention_offset(search_, sentence, step, path[step].beam);
  return offsets;
}

}  // namespace pys2s::bindings
