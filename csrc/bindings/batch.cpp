// Allocates a search's buffers, and converts between them and Python's objects.
#include "bindings/batch.h"

#include <pybind11/stl.h>

#include <algorithm>
#include <climits>

#include "common/candidates.h"

namespace pys2s::bindings {
namespace {

// Checks a sequence of ids, copies it to `to`, and returns its length.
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

// Hides a tuple from Python's garbage collector. A tuple of numbers can be in no cycle, and
// thousands of tracked ones would set off full collections.
py::tuple untracked(py::tuple tuple) {
  if (PyObject_GC_IsTracked(tuple.ptr())) PyObject_GC_UnTrack(tuple.ptr());
  return tuple;
}

// How many extensions a sentence ranks at each step: enough to leave a whole beam when each row's
// best are all EOS, up to twice the largest beam.
int ranked_extensions(const Rules& rules) {
  const int each = 1 + std::max<int>(1, rules.eos.size());
  return std::min(each * rules.beam_size, 2 * kMaxBeamSize);
}

void check_rules(const Rules& rules) {
  require(0 < rules.num_hypotheses && rules.num_hypotheses <= rules.beam_size &&
              rules.beam_size <= (rules.sampling ? 1 : kMaxBeamSize) && rules.patience > 0,
          "the beam size", "is out of range");
  require(rules.edits || !(rules.phrases || rules.coverage || rules.sampling), "these rules",
          "need edits");
  // A candidate's beam and token share 32 bits of its rank key.
  require(0 < rules.target_vocabulary && rules.target_vocabulary <= 1 << kTokenBits,
          "the vocabulary", "must have 1 to 8,388,608 tokens");
  for (const std::vector<int>& tokens : {rules.eos, rules.banned}) {
    for (const int token : tokens)
      require(0 <= token && token < rules.target_vocabulary, "a special token",
              "is not in the vocabulary");
  }
}

// Copies tokens into a fixed array, and pads it with -1.
template <size_t kSize>
void fill_tokens(const std::vector<int>& tokens, int (&out)[kSize]) {
  require(tokens.size() <= kSize, "a list of special tokens", "is too long");
  std::fill(std::copy(tokens.begin(), tokens.end(), out), out + kSize, -1);
}

}  // namespace

template <class T>
T* Batch::make(const py::function& allocate, const std::string& name, int64_t count, bool shared) {
  const int64_t ints = std::max<int64_t>(count, 1) * sizeof(T) / sizeof(int);
  if (ints > INT_MAX) throw std::bad_alloc();
  const View view(allocate(name, ints, shared), name.c_str());
  require(view.is_vector && view.matrix.type == Type::int32 && view.matrix.columns == ints, name,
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
      make<int>(allocate, prefix + "forced_ids", capacity.steps, staged),
      make<int>(allocate, prefix + "phrases", capacity.phrase_ints, staged),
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
      rules.edits ? make<int>(allocate, "past" + suffix, rows * capacity.longest_limit) : nullptr,
      rules.coverage ? make<float>(allocate, "coverage" + suffix, rows * capacity.longest_source)
                     : nullptr,
  };
}

Edits Batch::make_edits(const py::function& allocate) {
  if (!rules.edits) return {};
  const int64_t rows = int64_t{capacity.sentences} * rules.beam_size;
  const int tiles = (rules.target_vocabulary + Logits::kTile - 1) / Logits::kTile;
  const int excluded_ints = tiles * (Logits::kTile / 32);
  const int offers = std::min(capacity.longest_limit + kMostPhrases, rules.target_vocabulary);
  const int pooled = ranked_extensions(rules) + rules.beam_size * (kBestOfRow + kMostPhrases);
  return {
      make<uint32_t>(allocate, "excluded", rows * excluded_ints),
      make<Offer>(allocate, "offers", rows * offers),
      make<RowEdits>(allocate, "row_edits", rows),
      rules.phrases ? make<Pooled>(allocate, "pool", int64_t{capacity.sentences} * pooled)
                    : nullptr,
      excluded_ints,
      offers,
      pooled,
      rules.sampling,
  };
}

Batch::Batch(const Capacity& capacity, const Rules& rules, const py::function& allocate)
    : capacity(capacity), rules(rules) {
  check_rules(rules);
  require(capacity.sentences > 0 && capacity.steps > 0, "the capacity", "is empty");
  const int beam = rules.beam_size, kept = rules.num_hypotheses;
  const int endings = std::max(beam, rules.patience);
  search_ = {
      beam,
      kept,
      rules.patience,
      endings,
      ranked_extensions(rules),
      rules.first_token,
      {},
      {},
      rules.target_vocabulary,
      capacity.longest_source,
      capacity.longest_limit,
      make_inputs(allocate, true),
      make_inputs(allocate, false),
      make_rows(allocate, "0"),
      make_rows(allocate, "1"),
      make_edits(allocate),
      make<BeamState>(allocate, "progress", capacity.sentences),
      make<Extension>(allocate, "history", int64_t{capacity.steps} * beam),
      make<Finished>(allocate, "endings", int64_t{capacity.sentences} * endings),
      make<Outcome>(allocate, "outcomes", capacity.sentences, true),
      make<Finished>(allocate, "best", int64_t{capacity.sentences} * kept, true),
      make<Extension>(allocate, "paths", int64_t{capacity.steps} * kept, true),
  };
  fill_tokens(rules.eos, search_.eos);
  fill_tokens(rules.banned, search_.banned);
}

void Batch::load(const py::list& sources, const py::list& limits, const py::list& constraints,
                 const py::sequence& suppressed, const Settings& settings) {
  const Inputs& staged = search_.staged;
  const int count = static_cast<int>(sources.size());
  // The batch counts as empty until every check has passed.
  staged.header->sentences = loaded_ = 0;
  require(count <= capacity.sentences && sources.size() == limits.size() &&
              (constraints.empty() || constraints.size() == sources.size()),
          "the batch", "does not fit");
  const int suppressed_end = copy_phrases(suppressed, 0);
  Sentence next{};
  next.phrase_end = suppressed_end;
  for (int s = 0; s < count; ++s) {
    const int source_room = capacity.source_tokens - next.source_offset;
    next.source_length = staged.source_ids
                             ? copy_ids(sources[s], staged.source_ids + next.source_offset,
                                        source_room, rules.source_vocabulary)
                             : sources[s].cast<int>();
    next.limit = limits[s].cast<int>();
    if (next.source_length < 1 ||
        next.source_length > std::min(source_room, capacity.longest_source) || next.limit < 1 ||
        next.limit > std::min(capacity.steps - next.step_offset, capacity.longest_limit)) {
      throw py::value_error("a sentence is empty or does not fit");
    }
    next.phrase_offset = next.phrase_end;
    if (!constraints.empty()) load_constraints(constraints[s], next);
    staged.sentences[s] = next;
    search_.outcomes[s] = {};
    next.attention_offset = attention_offset(search_, next, next.limit, 0);
    next.source_offset += next.source_length;
    next.step_offset += next.limit;
  }
  require(!capacity.attention || next.attention_offset <= capacity.attention, "the attention",
          "does not fit");
  loaded_ = count;
  *staged.header = {count, next.source_offset, suppressed_end, settings};
}

void Batch::load_constraints(const py::tuple& constraint, Sentence& sentence) {
  sentence.forced = copy_ids(constraint[0], search_.staged.forced_ids + sentence.step_offset,
                             sentence.limit, rules.target_vocabulary);
  sentence.prompt = constraint[1].cast<int>();
  require(0 <= sentence.prompt && sentence.prompt <= std::min(sentence.forced, sentence.limit - 1),
          "a prompt", "does not fit");
  require(py::len(constraint[2]) <= (rules.phrases ? kMostPhrases : 0), "a sentence",
          "has too many phrases");
  sentence.phrase_end = copy_phrases(constraint[2], sentence.phrase_offset);
  const auto [seed, line, sample] = constraint[3].cast<std::array<uint64_t, 3>>();
  sentence.seed = mix_bits(mix_bits(mix_bits(seed, 0), line), sample);
}

int Batch::copy_phrases(py::handle phrases, int end) {
  for (const py::handle phrase : phrases) {
    int* at = search_.staged.phrases + end;
    const int size =
        copy_ids(phrase, at + 1, capacity.phrase_ints - end - 1, rules.target_vocabulary);
    require(size > 0, "a phrase", "is empty");
    *at = size;
    end += 1 + size;
  }
  return end;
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
      const Finished& ending = search_.best[int64_t{s} * rules.num_hypotheses + h];
      const Sentence& sentence = search_.staged.sentences[s];
      const Extension* path = path_of(search_, sentence, h) + sentence.prompt;
      const int length = ending.length - sentence.prompt;
      py::tuple ids(length);
      log_probs.resize(length);
      float log_prob = 0;
      for (int step = 0; step < length; ++step) {
        PyTuple_SET_ITEM(ids.ptr(), step, py::int_(path[step].token).release().ptr());
        log_probs[step] = path[step].log_prob;
        log_prob += log_probs[step];
      }
      const py::bytes packed(reinterpret_cast<const char*>(log_probs.data()),
                             length * sizeof(float));
      const bool truncated = !is_eos(search_, ending.last.token) ||
                             (ending.length == sentence.limit &&
                              has_forced_eos(search_.staged.header->settings, sentence));
      hypotheses[h] =
          untracked(py::make_tuple(untracked(ids), packed, ending.score, log_prob, truncated));
    }
    sentences[s] = untracked(hypotheses);
  }
  return sentences;
}

std::vector<int> Batch::beams(int s, int hypothesis) const {
  require(0 <= s && s < loaded_ && 0 <= hypothesis && hypothesis < search_.outcomes[s].hypotheses,
          "the hypothesis", "does not exist");
  const Extension* path = path_of(search_, search_.staged.sentences[s], hypothesis);
  std::vector<int> ranks(search_.best[int64_t{s} * rules.num_hypotheses + hypothesis].length);
  for (size_t step = 0; step < ranks.size(); ++step) ranks[step] = path[step].beam;
  return ranks;
}

std::vector<int64_t> Batch::attention_offsets(int s, int hypothesis) const {
  const std::vector<int> ranks = beams(s, hypothesis);
  const Sentence& sentence = search_.staged.sentences[s];
  std::vector<int64_t> offsets;
  for (size_t step = sentence.prompt; step < ranks.size(); ++step)
    offsets.push_back(attention_offset(search_, sentence, step, ranks[step]));
  return offsets;
}

}  // namespace pys2s::bindings
