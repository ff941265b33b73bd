#include "cpu/output.h"

#include <algorithm>
#include <atomic>
#include <climits>

namespace pys2s::cpu {
namespace {

constexpr int kBlockRows = 60;
// A helper's share must take longer than waking it.
constexpr int64_t kLeastLogitsPerPart = 1 << 17;

const uint32_t* hidden_if_any(const Edits& edits, int row) {
  return edits.hidden ? hidden_of(edits, row) : nullptr;
}

int choose(Ranking& ranking, const Search& search, const SentenceStep& turn, const Matrix& own,
           Extension* links) {
  const int forced = forced_token(search, turn);
  const int top_k = search.inputs.header->settings.top_k;
  // A draw needs the exact score of every token that it may take.
  const bool estimated = ranking.rows[0].error > 0;
  const int drawn = !search.edits.sampling || !estimated
                        ? 0
                        : std::min(top_k ? top_k : INT_MAX, search.vocabulary);
  if (!ranking.settle(forced < 0 ? std::max(search.candidates, drawn) : 0)) return kNotANumber;
  int count = ranking.take_best(search.candidates, links);
  if (forced >= 0) {
    links[0] = ranking.extend(0, forced);
    count = rank_key(links[0]) != 0;
  } else if (search.edits.hidden) {
    count = apply_edits(ranking, search, turn, own, links, count);
  }
  restore_log_probs(own, turn, links, count);
  return count;
}

void advance(const Search& search, const SentenceStep& turn, Extension* links, int count) {
  const int done = advance_beam(search, turn, links, count);
  for (int hypothesis = 0; hypothesis < done; ++hypothesis)
    trace_hypothesis(search, turn.s, hypothesis);
}

}  // namespace

void OutputStage::run(const Output& op, Context& context) {
  const Search& search = op.search;
  const int* sentences = search.current.live_sentences;
  const Counts& counts = *search.current.counts;
  const int width = op.heads[0].weights->panels().outputs, heads = op.heads.size();
  const int blocks = std::max(1, (counts.rows + kBlockRows / 2) / kBlockRows);
  auto& [ranking, scratch] = workers_[0];
  set_sources(op);
  Extension* links = at_least(links_, search.candidates);
  clear_next_rows(search);

  for (int first = 0, last = 0; first < counts.sentences; first = last) {
    const int first_row = search.progress[sentences[first]].first_row;
    int rows = 0;
    while (last < counts.sentences && rows * blocks < counts.rows) {
      rows += search.progress[sentences[last++]].live;
    }
    float* logits = at_least(scratch, size_t{1} * heads * rows * width);
    errors_.assign(heads * rows, 0);
    for (int h = 0; h < heads; ++h) {
      Matrix features = op.heads[h].features;
      features.data = row_of<float>(features, first_row);
      const Matrix out{logits + size_t{1} * h * rows * width, width, nullptr, width, Type::float32};
      multiply(out, features, *op.heads[h].weights, rows, context, &errors_[h * rows]);
    }

    for (int slot = first; slot < last; ++slot) {
      const SentenceStep turn = step_of(search, sentences[slot]);
      set_rows(op, turn, logits, rows, turn.progress.first_row - first_row);
      const bool is_number = heads == 1 || ensemble_.blend_into(ranking, turn.progress.first_row);
      const Matrix own = heads > 1 ? ensemble_.own() : Matrix{};
      advance(search, turn, links,
              is_number ? choose(ranking, search, turn, own, links) : kNotANumber);
    }
  }
}

Ranking& OutputStage::ranking_of(const Output& op, int head) {
  return op.heads.size() > 1 ? ensemble_.members[head].ranking : workers_[0].ranking;
}

void OutputStage::set_sources(const Output& op) {
  const Kernels* kernels = &op.heads[0].weights->kernels();
  const int vocabulary = op.search.vocabulary, width = op.heads[0].weights->panels().outputs;
  Ranking::Source& ranked = workers_[0].ranking.source;
  // A lone head's source takes the place of this one, which is the blend's.
  ranked = {kernels, vocabulary, width, false, {}, {}, nullptr, &ensemble_};
  ensemble_.members.resize(op.heads.size());
  for (size_t h = 0; h < op.heads.size(); ++h) {
    const auto& [features, weights, exact, blend] = op.heads[h];
    ensemble_.members[h].blend = blend;
    ranking_of(op, h).source = {
        kernels, vocabulary, width, true, no_mask(), exact, weights->panels().bias};
  }
  ranked.mask = mask_at(op.search, op.search.current.counts->step);
}

void OutputStage::set_rows(const Output& op, const SentenceStep& turn, float* logits, int rows,
                           int offset) {
  const auto [first_row, live, finished] = turn.progress;
  for (size_t h = 0; h < op.heads.size(); ++h) {
    Ranking& head = ranking_of(op, h);
    head.rows.resize(live);
    for (int beam = 0; beam < live; ++beam) {
      const size_t place = h * rows + offset + beam;
      head.rows[beam] = {logits + place * head.source.width, 0, nullptr,
                         row_of<float>(op.heads[h].features, first_row + beam), errors_[place]};
    }
  }
  std::vector<Ranking::Row>& ranked = workers_[0].ranking.rows;
  ranked.resize(live);
  for (int beam = 0; beam < live; ++beam) {
    ranked[beam].total = op.search.current.total[first_row + beam];
    ranked[beam].hidden = hidden_if_any(op.search.edits, first_row + beam);
  }
}

void OutputStage::run(const Select& op, Context& context) {
  const Search& search = op.search;
  const Counts& counts = *search.current.counts;
  const size_t room = search.candidates;
  at_least(links_, counts.sentences * room);
  at_least(counts_, counts.sentences);
  const auto turn_in = [&](int slot) {
    return step_of(search, search.current.live_sentences[slot]);
  };
  share_sentences(op.logits, mask_at(search, counts.step), counts.sentences, counts.rows, context,
                  [&](Worker& worker, int slot) {
                    const SentenceStep turn = turn_in(slot);
                    worker.load(op.logits, turn.progress.first_row, turn.progress.live,
                                search.current.total, search.edits);
                    counts_[slot] =
                        choose(worker.ranking, search, turn, op.own, &links_[slot * room]);
                  });
  clear_next_rows(search);
  for (int slot = 0; slot < counts.sentences; ++slot)
    advance(search, turn_in(slot), &links_[slot * room], counts_[slot]);
}

void OutputStage::run(const TopK& op, Context& context) {
  share_sentences(op.logits, no_mask(), op.sentences, op.sentences * op.beams, context,
                  [&](Worker& worker, int s) {
                    worker.load(op.logits, s * op.beams, op.beams, op.totals, {});
                    Extension* best = op.best + int64_t{s} * op.wanted;
                    const int count = worker.ranking.settle(op.wanted)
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
  float* copy = at_least(logits, rows * width);
  ranking.rows.resize(rows);
  for (int r = 0; r < rows; ++r, copy += width) {
    Ranking::Row& row = ranking.rows[r];
    row = {copy, totals[first_row + r], hidden_if_any(edits, first_row + r)};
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
  at_least(workers_, parts);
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
