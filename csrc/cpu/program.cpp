#include "cpu/program.h"

#include <chrono>

#include "common/arrange.h"
#include "common/attention_rows.h"
#include "common/edits.h"

namespace pys2s::cpu {
namespace {

// In the time of a product's multiply-adds: a cell's unit, and a sentence's attention. A search
// does not know its sentences' lengths beforehand, so its attention is not shared.
constexpr int64_t kCellCost = 64;
int64_t attention_cost(const Attend& op) {
  return int64_t{8} * op.grid.queries * op.grid.time * (op.keys.columns + op.values.columns);
}

}  // namespace

void Runner::run(const Op& op, ThreadPool* pool) {
  context_.pool = pool;
  std::visit([this](const auto& body) { execute(body); }, op);
}

void Runner::run(const std::vector<Op>& ops, ThreadPool* pool) {
  for (const Op& op : ops) run(op, pool);
}

void Runner::execute(const Start& op) {
  for (int s = 0; s < op.search.staged.header->sentences; ++s) start_sentence(op.search, s, 0, 1);
}

void Runner::execute(const PackedMatmul& op) { multiply(op, context_); }

void Runner::execute(const SmallMatmul& op) { context_.kernels.small_matmul(op, *op.count); }

void Runner::execute(const Add& op) { context_.kernels.add(op, *op.count); }

void Runner::execute(const Normalize& op) { context_.kernels.normalize(op, *op.count); }

void Runner::execute(const Cell& op) {
  share(context_.pool, *op.count, kCellCost * op.h.columns,
        [&](int first, int last) { context_.kernels.cell(op, first, last); });
}

void Runner::execute(const CellBackward& op) {
  share(context_.pool, *op.cell.count, kCellCost * op.cell.h.columns,
        [&](int first, int last) { context_.kernels.cell_backward(op, first, last); });
}

void Runner::execute(const EncoderLayer& op) { encode(op, context_); }

void Runner::execute(const Attend& op) {
  const size_t per_row =
      padded(op.keys.columns, kPadding) + padded(longest_attention(op), kPadding);
  share(context_.pool, attending_sentences(op), attention_cost(op), [&](int first, int last) {
    thread_local AlignedVector<float> scratch;
    at_least(scratch, per_row * kAttentionRows);
    for (int slot = first; slot < last; ++slot) context_.kernels.attend(op, slot, scratch.data());
  });
}

void Runner::execute(const AttendBackward& op) {
  share(context_.pool, op.attend.grid.sentences, attention_cost(op.attend),
        [&](int first, int last) {
          for (int slot = first; slot < last; ++slot) context_.kernels.attend_backward(op, slot);
        });
}

void Runner::execute(const Edit& op) {
  for (int row = 0; row < op.search.current.counts->rows; ++row) edit_row<SingleThread>(op, row);
}

void Runner::execute(const Blend& op) { context_.kernels.blend(op, *op.count); }

void Runner::execute(const Output& op) { output_.run(op, context_); }

void Runner::execute(const Select& op) { output_.run(op, context_); }

void Runner::execute(const TopK& op) { output_.run(op, context_); }

void Runner::execute(const Arrange& op) { arrange_rows<SingleThread>(op); }

Program::Program(const Kernels& kernels, const Search& search, std::vector<Op> prologue,
                 std::vector<Op> even, std::vector<Op> odd)
    : runner_(kernels),
      counts_{search.current.counts, search.next.counts},
      prologue_(std::move(prologue)),
      steps_{std::move(even), std::move(odd)} {}

bool Program::run(bool restart, ThreadPool* pool, bool stepwise) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  if (restart) {
    prologue_done_ = 0;
    parity_ = 0;
  }
  while (prologue_done_ < prologue_.size()) {
    runner_.run(prologue_[prologue_done_++], pool);
    if (!stepwise && std::chrono::steady_clock::now() > deadline) return false;
  }
  while (counts_[parity_]->sentences > 0) {
    runner_.run(steps_[parity_], pool);
    parity_ ^= 1;
    if (stepwise || std::chrono::steady_clock::now() > deadline) break;
  }
  return counts_[parity_]->sentences == 0;
}

}  // namespace pys2s::cpu
