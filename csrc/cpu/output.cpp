#include "cpu/output.h"

#include <algorithm>
#include <atomic>
#include <climits>

namespace pys2s::cpu {
namespace {

constexpr int kBlockRows = 60;
// A helper's share must take longer than waking it.
constexpr int64_t kLeastLogitsPerPart = 1 << 17;

// Returns a row's bit mask of excluded tokens, or null if no option excludes any.
const uint32_t* excluded_if_any(const Edits& edits, int row) {
  return edits.excluded ? excluded_of(edits, row) : nullptr;
}

// Writes a sentence's best extensions, under its options, and returns their number or kNotANumber.
int choose(Ranking& ranking, const Search& search, const SentenceStep& state, const Matrix& own,
           Extension* extensions) {
  const int forced = forced_token(search, state);
  const int top_k = search.inputs.header->settings.top_k;
  // A draw needs the exact score of every token that it may take.
  const bool estimated = ranking.rows[0].error > 0;
  const int drawn = !search.edits.sampling || !estimated
                        ? 0
                        : std::min(top_k ? top_k : INT_MAX, search.vocabulary);
  // A plain search takes nothing below the last extension that lives on.
  const bool is_plain = !search.edits.excluded && search.eos[1] < 0;
  const int wanted = is_plain ? search.beam_size : std::max(search.candidates, drawn);
  if (!ranking.prepare(forced < 0 ? wanted : 0, is_plain ? search.eos[0] : -1)) return kNotANumber;
  int count = ranking.take_best(search.candidates, extensions);
  if (forced >= 0) {
    extensions[0] = ranking.extend(0, forced);
    count = rank_key(extensions[0]) != 0;
  } else if (search.edits.excluded) {
    count = apply_edits(ranking, search, state, own, extensions, count);
  }
  restore_log_probs(own, state, extensions, count);
  return count;
}

// Updates a sentence's beam, and writes out its hypotheses if it is done.
void advance(const Search& search, const SentenceStep& state, Extension* extensions, int count) {
  const int done = advance_beam(search, state, extensions, count);
  for (int hypothesis = 0; hypothesis < done; ++hypothesis)
    trace_hypothesis(search, state.s, hypothesis);
}

}  // namespace

void OutputStage::run(const Output& op, Context& context) {
  const Search& search = op.search;
  const Counts& counts = *search.current.counts;
  set_sources(op, context.counts);
  grow_to(extensions_, search.candidates);
  clear_next_rows(search);
  if (op.heads.size() == 1 && op.heads[0].exact.data && Shortlists::suits(search))
    return advance_by_shortlists(op, context);

  const int blocks = std::max(1, (counts.rows + kBlockRows / 2) / kBlockRows);
  for (int first = 0, last = 0; first < counts.sentences; first = last) {
    int rows = 0;
    while (last < counts.sentences && rows * blocks < counts.rows) {
      rows += search.progress[search.current.live_sentences[last++]].live;
    }
    advance_by_logits(op, first, last, rows, context);
  }
}

void OutputStage::advance_by_logits(const Output& op, int first, int last, int rows,
                                    Context& context) {
  const Search& search = op.search;
  const int* sentences = search.current.live_sentences;
  const int width = op.heads[0].weights->panels().outputs, heads = op.heads.size();
  const int first_row = search.progress[sentences[first]].first_row;
  auto& [ranking, scratch] = workers_[0];
  float* logits = grow_to(scratch, size_t{1} * heads * rows * width);
  errors_.assign(heads * rows, 0);
  for (int h = 0; h < heads; ++h) {
    Matrix features = op.heads[h].features;
    features.data = row_of<float>(features, first_row);
    const Matrix out{logits + size_t{1} * h * rows * width, width, nullptr, width, Type::float32};
    multiply(out, features, *op.heads[h].weights, rows, context, &errors_[h * rows]);
  }

  Extension* extensions = extensions_.data();
  for (int slot = first; slot < last; ++slot) {
    const SentenceStep state = sentence_step(search, sentences[slot]);
    set_rows(op, state, logits, rows, state.progress.first_row - first_row);
    const bool is_number = heads == 1 || ensemble_.blend_into(ranking, state.progress.first_row);
    const Matrix own = heads > 1 ? ensemble_.own() : Matrix{};
    advance(search, state, extensions,
            is_number ? choose(ranking, search, state, own, extensions) : kNotANumber);
  }
}

void OutputStage::advance_by_shortlists(const Output& op, Context& context) {
  const Search& search = op.search;
  const Output::Head& head = op.heads[0];
  auto& [ranking, scratch] = workers_[0];
  shortlists_.build(head.features, *head.weights, search, context);
  for (int slot = 0; slot < search.current.counts->sentences; ++slot) {
    const SentenceStep state = sentence_step(search, search.current.live_sentences[slot]);
    const int first_row = state.progress.first_row, rows = state.progress.live;
    errors_.resize(rows);
    for (int r = 0; r < rows; ++r) errors_[r] = shortlists_.of(first_row + r).error;
    const auto is_usable = [](float error) { return error <= kLargestScreeningError; };
    if (!std::all_of(errors_.begin(), errors_.end(), is_usable)) {
      advance_by_logits(op, slot, slot + 1, rows, context);
      continue;
    }
    if (head.weights->format() == Format::int8) context.counts.screened += rows;
    set_rows(op, state, grow_to(scratch, size_t{1} * rows * ranking.source.width), rows, 0);
    for (int r = 0; r < rows; ++r) ranking.rows[r].shortlist = &shortlists_.of(first_row + r);
    advance(search, state, extensions_.data(),
            choose(ranking, search, state, {}, extensions_.data()));
  }
}

Ranking& OutputStage::ranking_of(const Output& op, int head) {
  return op.heads.size() > 1 ? ensemble_.members[head].ranking : workers_[0].ranking;
}

void OutputStage::set_sources(const Output& op, RowCounts& counts) {
  int64_t* fallbacks = &counts.screening_fallbacks;
  const Kernels* kernels = &op.heads[0].weights->kernels();
  const int vocabulary = op.search.vocabulary, width = op.heads[0].weights->panels().outputs;
  Ranking::Source& ranked = workers_[0].ranking.source;
  // This describes an ensemble's blend. With one head, the loop below overwrites it.
  ranked = {kernels, vocabulary, width, false, {}, {}, nullptr, &ensemble_, fallbacks};
  ensemble_.members.resize(op.heads.size());
  for (size_t h = 0; h < op.heads.size(); ++h) {
    const auto& [features, weights, exact, blend] = op.heads[h];
    ensemble_.members[h].blend = blend;
    ranking_of(op, h).source = {
        kernels, vocabulary, width, true, no_mask(), exact, weights->panels().bias,
        nullptr, fallbacks};
  }
  ranked.mask = mask_at(op.search, op.search.current.counts->step);
}

void OutputStage::set_rows(const Output& op, const SentenceStep& state, float* logits, int rows,
                           int offset) {
  const auto [first_row, live, finished] = state.progress;
  for (size_t h = 0; h < op.heads.size(); ++h) {
    Ranking& head = ranking_of(op, h);
    head.rows.resize(live);
    for (int beam = 0; beam < live; ++beam) {
      const size_t place = h * rows + offset + beam;
      head.rows[beam] = {logits + place * head.source.width, 0, nullptr,
                         row_of<float>(op.heads[h].features, first_row + beam), errors_[place]};
      head.rows[beam].ahead = head.rows[beam].logits + head.source.width;
      const PackedWeights& weights = *op.heads[h].weights;
      if (weights.centre())
        head.rows[beam].offset =
            weights.kernels().dot(head.rows[beam].features, weights.centre(), weights.inputs());
    }
  }
  std::vector<Ranking::Row>& ranked = workers_[0].ranking.rows;
  ranked.resize(live);
  for (int beam = 0; beam < live; ++beam) {
    ranked[beam].total = op.search.current.total[first_row + beam];
    ranked[beam].excluded = excluded_if_any(op.search.edits, first_row + beam);
  }
}

void OutputStage::run(const Select& op, Context& context) {
  const Search& search = op.search;
  const Counts& counts = *search.current.counts;
  const size_t room = search.candidates;
  grow_to(extensions_, counts.sentences * room);
  grow_to(counts_, counts.sentences);
  const auto state_in = [&](int slot) {
    return sentence_step(search, search.current.live_sentences[slot]);
  };
  share_sentences(op.logits, mask_at(search, counts.step), counts.sentences, counts.rows, context,
                  [&](Worker& worker, int slot) {
                    const SentenceStep state = state_in(slot);
                    worker.load(op.logits, state.progress.first_row, state.progress.live,
                                search.current.total, search.edits);
                    counts_[slot] =
                        choose(worker.ranking, search, state, op.own, &extensions_[slot * room]);
                  });
  clear_next_rows(search);
  for (int slot = 0; slot < counts.sentences; ++slot)
    advance(search, state_in(slot), &extensions_[slot * room], counts_[slot]);
}

void OutputStage::run(const TopK& op, Context& context) {
  share_sentences(op.logits, no_mask(), op.sentences, op.sentences * op.beams, context,
                  [&](Worker& worker, int s) {
                    worker.load(op.logits, s * op.beams, op.beams, op.totals, {});
                    Extension* best = op.best + int64_t{s} * op.wanted;
                    const int count = worker.ranking.prepare(op.wanted)
                                          ? worker.ranking.take_best(op.wanted, best)
                                          : kNotANumber;
                    const float filler = count == kNotANumber ? NAN : -INFINITY;
                    std::fill(best + std::max(count, 0), best + op.wanted,
                              Extension{0, 0, filler, filler});
                  });
}

void OutputStage::Worker::load(const Logits& given, int first_row, int rows, const float* totals,
                               const Edits& edits) {
  const size_t width = ranking.source.width;
  float* copy = grow_to(logits, rows * width);
  ranking.rows.resize(rows);
  for (int r = 0; r < rows; ++r, copy += width) {
    Ranking::Row& row = ranking.rows[r];
    row = {copy, totals[first_row + r], excluded_if_any(edits, first_row + r)};
    row.given = row_of<float>(given.values, first_row + r);
    row.ahead = row.given + given.values.stride;
  }
}

template <class Work>
void OutputStage::share_sentences(const Logits& logits, const Mask& mask, int sentences, int rows,
                                  Context& context, const Work& work) {
  const int size = logits.values.columns;
  const int parts =
      std::max<int64_t>(1, std::min<int64_t>({context.pool ? context.pool->size() : 1, sentences,
                                              int64_t{rows} * size / kLeastLogitsPerPart}));
  grow_to(workers_, parts);
  std::atomic<int> next{0};
  const auto take_sentences = [&](int part) {
    Worker& worker = workers_[part];
    worker.ranking.source = {&context.kernels, size, padded(size, context.kernels.panel),
                             logits.normalise, mask};
    for (int s; (s = next++) < sentences;) work(worker, s);
  };
  parts > 1 ? context.pool->split(parts, take_sentences) : take_sentences(0);
}

}  // namespace pys2s::cpu
