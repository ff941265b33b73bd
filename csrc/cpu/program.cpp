#include "cpu/program.h"

#include <chrono>
#include <stdexcept>

#include "common/arrange.h"
#include "common/attention_rows.h"
#include "common/edits.h"

namespace pys2s::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// What one unit of a cell and one sentence's attention cost, in a matmul's multiply-adds. These
// decide whether threads share the work.
constexpr int64_t kCellCost = 64;
int64_t attention_cost(const Attend& op) {
  return int64_t{8} * op.grid.queries * op.grid.time * (op.keys.columns + op.values.columns);
}

void index_rows(const Indexing& op, int first, int last) {
  for (int row = first; row < last; ++row) index_row<SingleThread>(op, row);
}

}  // namespace

void Runner::run(const Op& op, ThreadPool* pool) {
  context_.pool = pool;
  std::visit([this](const auto& body) { execute(body); }, op);
}

void Runner::run(const std::vector<Op>& ops, ThreadPool* pool) {
  for (const Op& op : ops) run(op, pool);
}

void Runner::run_rows(const Op& op, int first, int last) {
  if (const auto* add = std::get_if<Add>(&op)) {
    context_.kernels.add(from_row(*add, first), last - first);
  } else if (const auto* expression = std::get_if<Expression>(&op)) {
    evaluate(*expression, first, last);
  } else {
    index_rows(std::get<Indexing>(op), first, last);
  }
}

void Runner::execute(const Start& op) {
  for (auto& [keys, kept] : key_factors_) kept.peaks.clear();
  for (int s = 0; s < op.search.staged.header->sentences; ++s) start_sentence(op.search, s, 0, 1);
}

void Runner::execute(const PackedMatmul& op) { multiply(op, context_); }

void Runner::execute(const SmallMatmul& op) { context_.kernels.small_matmul(op, *op.count); }

void Runner::execute(const Add& op) { context_.kernels.add(op, *op.count); }

void Runner::execute(const LayerNorm& op) {
  if (op.sum.data || op.unrounded.data)
    throw std::invalid_argument("only CUDA's norm has float32 side outputs");
  context_.kernels.normalize(op, *op.count);
}

void Runner::execute(const Cell& op) {
  parallel_for(context_.pool, *op.count, kCellCost * op.h.columns,
               [&](int first, int last) { context_.kernels.cell(op, first, last); });
}

void Runner::execute(const CellBackward& op) {
  parallel_for(context_.pool, *op.cell.count, kCellCost * op.cell.h.columns,
               [&](int first, int last) { context_.kernels.cell_backward(op, first, last); });
}

void Runner::execute(const EncoderLayer& op) { encode(op, context_); }

void Runner::execute(const Attend& op) {
  const size_t key_size = padded(op.keys.columns, kPadding);
  const size_t tile_size = (key_size + padded(longest_attention(op), kPadding)) * kAttentionRows;
  const size_t factor_size = op.score == Score::additive ? key_size : 0;
  if (op.grid.sentences) {
    return parallel_for(context_.pool, op.grid.sentences, attention_cost(op),
                        [&](int first, int last) {
                          thread_local AlignedVector<float> scratch;
                          float* tile = grow_to(scratch, tile_size + op.grid.time * factor_size);
                          for (int slot = first; slot < last; ++slot) {
                            float peak = KeyFactors::kUnknown;
                            context_.kernels.attend(op, slot, tile, {tile + tile_size, &peak});
                          }
                        });
  }
  // A search's keys do not change, so their factors are kept until the next search starts.
  const Search& search = op.search;
  auto& [rows, peaks] = key_factors_[op.keys.data];
  grow_to(rows, search.inputs.header->source_tokens * factor_size);
  peaks.resize(search.inputs.header->sentences, KeyFactors::kUnknown);
  for (int slot = 0; slot < attending_sentences(op); ++slot) {
    const int s = search.current.live_sentences[slot];
    const KeyFactors factors{rows.data() + search.inputs.sentences[s].source_offset * factor_size,
                             &peaks[s]};
    context_.kernels.attend(op, slot, grow_to(attention_tile_, tile_size), factors);
  }
}

void Runner::execute(const AttendBackward& op) {
  parallel_for(context_.pool, op.attend.grid.sentences, attention_cost(op.attend),
               [&](int first, int last) {
                 for (int slot = first; slot < last; ++slot)
                   context_.kernels.attend_backward(op, slot);
               });
}

void Runner::execute(const Embed& op) { embed(op); }

void Runner::execute(const MultiHead& op) { attend(op, context_); }

void Runner::execute(const Expression& op) {
  const int64_t points = int64_t{op.sizes[0]} * op.sizes[1] * op.sizes[2] * op.sizes[3];
  parallel_for(context_.pool, *op.count, points * (1 + op.instruction_count),
               [&](int first, int last) { evaluate(op, first, last); });
}

void Runner::evaluate(const Expression& op, int first, int last) {
  thread_local AlignedVector<float> scratch;
  context_.kernels.evaluate(op, first, last, grow_to(scratch, kExpressionScratch));
}

void Runner::execute(const Indexing& op) { index_rows(op, 0, *op.count); }

void Runner::execute(const KeepAttention& op) {
  for (int row = 0; row < op.search.current.counts->rows; ++row)
    keep_attention_row<SingleThread>(op, row);
}

void Runner::execute(const Edit& op) {
  for (int row = 0; row < op.search.current.counts->rows; ++row) edit_row<SingleThread>(op, row);
}

void Runner::execute(const Blend& op) { context_.kernels.blend(op, *op.count); }

void Runner::execute(const Output& op) { output_.run(op, context_); }

void Runner::execute(const Select& op) { output_.run(op, context_); }

void Runner::execute(const TopK& op) { output_.run(op, context_); }

void Runner::execute(const Arrange& op) { arrange_rows<SingleThread>(op); }

Program::Program(const Kernels& kernels, const Search& search, std::vector<Op> once_a_batch,
                 std::vector<Op> even, std::vector<Op> odd, float error_magnification)
    : runner_(kernels, error_magnification),
      counts_{search.current.counts, search.next.counts},
      ops_(std::move(once_a_batch)) {
  step_starts_[0] = ops_.size();
  ops_.insert(ops_.end(), even.begin(), even.end());
  step_starts_[1] = ops_.size();
  ops_.insert(ops_.end(), odd.begin(), odd.end());
  step_starts_[2] = ops_.size();

  std::vector<RowAccess> accesses;
  for (const Op& op : ops_)
    accesses.push_back(std::visit([](const auto& body) { return row_access(body); }, op));
  groups_.resize(ops_.size());
  for (size_t i = step_starts_[0]; i < ops_.size(); i = groups_[i].end)
    groups_[i] = group_from(accesses, i, step_starts_[i < step_starts_[1] ? 1 : 2]);
}

template <class Work>
void Program::run_timed(size_t index, const Work& work) {
  if (seconds_.empty()) return work(ops_[index]);
  const auto start = Clock::now();
  work(ops_[index]);
  seconds_[index] += std::chrono::duration<double>(Clock::now() - start).count();
}

void Program::restart(bool timed) {
  once_a_batch_done_ = 0;
  parity_ = 0;
  seconds_.assign(timed ? ops_.size() : 0, 0);
  runner_.row_counts() = {};
}

bool Program::run(ThreadPool* pool, bool stepwise) {
  const auto deadline = Clock::now() + std::chrono::milliseconds(100);
  while (once_a_batch_done_ < step_starts_[0]) {
    run_timed(once_a_batch_done_++, [&](const Op& op) { runner_.run(op, pool); });
    if (!stepwise && Clock::now() > deadline) return false;
  }
  while (counts_[parity_]->sentences > 0) {
    run_step(pool);
    parity_ ^= 1;
    if (stepwise || Clock::now() > deadline) break;
  }
  return counts_[parity_]->sentences == 0;
}

void Program::run_step(ThreadPool* pool) {
  for (size_t begin = step_starts_[parity_]; begin < step_starts_[parity_ + 1];) {
    const RowGroup& group = groups_[begin];
    // Several threads gain more by sharing each op's rows.
    if (group.end == begin + 1 || (pool && pool->size() > 1)) {
      for (size_t i = begin; i < group.end; ++i)
        run_timed(i, [&](const Op& op) { runner_.run(op, pool); });
    } else {
      for (int first = 0; first < *group.count; first += group.rows) {
        const int last = std::min(first + group.rows, *group.count);
        for (size_t i = begin; i < group.end; ++i)
          run_timed(i, [&](const Op& op) { runner_.run_rows(op, first, last); });
      }
    }
    begin = group.end;
  }
}

}  // namespace pys2s::cpu
