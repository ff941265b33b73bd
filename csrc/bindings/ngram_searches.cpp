// Binds the n-gram model, and the CTC and phrase-based searches that use it.
#include <pybind11/stl.h>

#include <cmath>

#include "bindings/bound_op.h"
#include "bindings/parallel.h"
#include "ctc/search.h"
#include "phrases/phrase_search.h"

namespace pys2s::bindings {
namespace {

// Feeds ARPA lines to the model, and adds the line's number to any error.
void read_lines(Ngrams& lm, const std::vector<std::string_view>& lines, size_t first_number) {
  for (size_t i = 0; i < lines.size(); ++i) {
    try {
      lm.read_line(lines[i]);
    } catch (const std::invalid_argument& error) {
      throw py::value_error("line " + std::to_string(first_number + i) + " " + error.what());
    }
  }
}

const Ngrams& require_finished(const Ngrams& lm) {
  require(lm.finished(), "the language model", "is not finished");
  return lm;
}

// The log-probability of a whole sentence, its end included.
double score_words(const Ngrams& lm, const std::vector<std::string>& words) {
  int state = require_finished(lm).start();
  double sum = 0;
  for (const std::string& word : words) sum += lm.score(state, lm.word(word));
  return sum + lm.score_end(state);
}

// Whether some word of the model, other than a tag such as <s>, has only bytes from `letters`.
bool spells_any(const Ngrams& lm, const std::string& letters) {
  std::array<bool, 256> is_known{};
  for (const unsigned char byte : letters) is_known[byte] = true;
  return std::any_of(lm.words().begin(), lm.words().end(), [&](const auto& entry) {
    const std::string& word = entry.first;
    return word[0] != '<' && std::all_of(word.begin(), word.end(),
                                         [&](unsigned char byte) { return is_known[byte]; });
  });
}

// Searches the clips in parallel, and returns a list of transcripts for each. A clip with a value
// that is NaN or above zero gets None.
py::list search_ctc(const py::list& clips, int blank, int beam_size, int wanted, float cut,
                    const Labels* labels, const WordScorer* word_scorer, int threads) {
  require(beam_size > 0 && wanted > 0, "the beam size", "is out of range");
  std::vector<View> views;
  for (const py::handle clip : clips) {
    const View& view = views.emplace_back(on_host(clip, "log_probs"));
    require(view.rows < 1 << 24, "log_probs", "has too many frames");
    require(0 <= blank && blank < view.matrix.columns &&
                (!labels || static_cast<int>(labels->texts.size()) == view.matrix.columns) &&
                (!word_scorer || word_scorer->labels() == view.matrix.columns),
            "log_probs", "does not fit the blank or the labels");
  }
  std::vector<std::vector<Transcript>> found(views.size());
  std::vector<char> valid(views.size());
  in_parallel(views.size(), threads, [&](const auto& cancelled) {
    return [&, search = CtcSearch(blank, beam_size, std::log(cut), labels, word_scorer, cancelled)](
               int i) mutable {
      valid[i] = search.run(views[i].matrix, views[i].rows, wanted, found[i]);
    };
  });
  py::list results;
  for (size_t i = 0; i < views.size(); ++i) {
    py::list best;
    for (const auto& [ids, frames, log_probs, score, log_prob, text] : found[i])
      best.append(py::make_tuple(py::bytes(text), ids, frames, log_probs, score, log_prob));
    results.append(valid[i] ? py::object(best) : py::none());
  }
  return results;
}

void check_ids(const std::vector<int>& ids, const PhraseSearch& search) {
  for (const int id : ids) require(0 <= id && id < search.vocabulary(), "an id", "is out of range");
}

// Builds a decoder from a phrase table, which has a row for each entry. Rows of ids are padded with
// -1.
std::unique_ptr<PhraseSearch> make_phrase_search(const Ngrams& lm,
                                                 const std::vector<std::string>& tokens,
                                                 py::handle sources, py::handle targets,
                                                 py::handle features) {
  std::vector<int> words, sides[2];
  for (const std::string& token : tokens) words.push_back(require_finished(lm).word(token));
  auto search = std::make_unique<PhraseSearch>(lm, std::move(words));
  const View values = on_host(features, "features", kAny, PhraseSearch::kFeatures);
  const View views[] = {on_host(sources, "sources", values.rows, kAny, Type::int32),
                        on_host(targets, "targets", values.rows, kAny, Type::int32)};
  for (const View& view : views)
    require(view.matrix.columns <= PhraseSearch::kLongestPhrase, "a phrase", "is too long");
  for (int row = 0; row < values.rows; ++row) {
    for (int side = 0; side < 2; ++side) {
      const int* ids = row_of<int>(views[side].matrix, row);
      sides[side].assign(ids, std::find(ids, ids + views[side].matrix.columns, -1));
      require(!sides[side].empty(), "a phrase", "is empty");
      check_ids(sides[side], *search);
    }
    const float* own = row_of<float>(values.matrix, row);
    for (int i = 0; i < PhraseSearch::kFeatures; ++i)
      require(std::abs(own[i]) < 1e4f, "a feature", "is out of range");
    search->add(sides[0], sides[1], own);
  }
  return search;
}

// Translates sentences in parallel, and returns (ids, score) for each. `w` is
// PhraseSearch::Weights, flattened.
auto translate_phrases(const PhraseSearch& search, const std::vector<std::vector<int>>& sources,
                       const std::array<float, 8>& w, int beam_size, int threads) {
  require(beam_size > 0, "the beam size", "is out of range");
  for (const float weight : w) require(std::abs(weight) < 1e3f, "a weight", "is out of range");
  for (const std::vector<int>& ids : sources) check_ids(ids, search);
  const PhraseSearch::Weights weights{{w[0], w[1], w[2], w[3]}, w[4], w[5], w[6], w[7]};
  std::vector<std::pair<std::vector<int>, float>> results(sources.size());
  in_parallel(sources.size(), threads, [&](const auto& cancelled) {
    return [&](int i) {
      auto [ids, score] = search.translate(sources[i], weights, beam_size, cancelled);
      results[i] = {std::move(ids), score};
    };
  });
  return results;
}

}  // namespace

void register_ngram_searches(py::module_& module) {
  py::class_<Ngrams>(module, "Ngrams")
      .def(py::init<>())
      .def("read_lines", &read_lines)
      .def("finish", &Ngrams::finish)
      .def("score", &score_words)
      .def("spells_any", &spells_any);
  py::class_<Labels>(module, "Labels").def(py::init<std::vector<std::string>>());
  py::class_<WordScorer>(module, "WordScorer")
      .def(py::init([](const Labels& labels, const Ngrams* lm, const std::vector<std::string>& hot,
                       float lm_weight, float word_bonus, float hot_weight) {
             return WordScorer(labels, lm ? &require_finished(*lm) : nullptr, hot,
                               {lm_weight, word_bonus, hot_weight});
           }),
           py::keep_alive<1, 3>());
  module.def("search_ctc", &search_ctc);
  py::class_<PhraseSearch>(module, "PhraseSearch")
      .def(py::init(&make_phrase_search), py::keep_alive<1, 2>())
      .def("translate", &translate_phrases);
}

}  // namespace pys2s::bindings
