#include "cpu/program.h"

#include <chrono>

#include "common/beam.h"

namespace pys2s::cpu {

void Runner::run(const std::vector<Op>& ops, Team* team) {
  context_.team = team;
  for (const Op& op : ops) std::visit([this](const auto& body) { execute(body); }, op);
}

void Runner::execute(const Start& op) {
  for (int s = 0; s < op.search.staged.header->sentences; ++s) start_sentence(op.search, s, 0, 1);
}

void Runner::execute(const Linear& op) {
  multiply(op.out, op.input, *op.weights, *op.count, context_);
}

void Runner::execute(const Combine& op) { context_.kernels.combine(op, *op.count); }

void Runner::execute(const Cell& op) { context_.kernels.cell(op, *op.count); }

void Runner::execute(const EncoderLayer& op) { encode(op, context_); }

void Runner::execute(const Attend& op) {
  const Search& search = op.search;
  const size_t per_beam =
      padded(op.keys.columns, kPadding) + padded(search.longest_source, kPadding);
  float* scratch = at_least(context_.attention, per_beam * search.beam_size);
  for (int slot = 0; slot < search.current.counts->sentences; ++slot) {
    context_.kernels.attend(op, search.current.live_sentences[slot], scratch);
  }
}

void Runner::execute(const Output& op) { output_.run(op, context_); }

Program::Program(const Kernels& kernels, const Search& search, std::vector<Op> prologue,
                 std::vector<Op> even, std::vector<Op> odd)
    : runner_(kernels),
      counts_{search.current.counts, search.next.counts},
      prologue_(std::move(prologue)),
      steps_{std::move(even), std::move(odd)} {}

bool Program::run(bool restart, Team* team) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  if (restart) {
    runner_.run(prologue_, team);
    parity_ = 0;
  }
  for (; counts_[parity_]->sentences > 0; parity_ ^= 1) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    runner_.run(steps_[parity_], team);
  }
  return true;
}

}  // namespace pys2s::cpu
