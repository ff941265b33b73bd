// Runs ops on the CPU: single lists of them, and whole searches.
#pragma once

#include <map>
#include <variant>
#include <vector>

#include "cpu/encoder.h"
#include "cpu/output.h"
#include "cpu/row_groups.h"
#include "cpu/transformer.h"

namespace pys2s::cpu {

using Op = std::variant<Start, PackedMatmul, SmallMatmul, Add, LayerNorm, Cell, CellBackward,
                        EncoderLayer, Attend, AttendBackward, Edit, Blend, Output, Select, TopK,
                        Arrange, Embed, MultiHead, Expression, Indexing, KeepAttention>;

// Runs lists of ops on the calling thread.
class Runner {
 public:
  explicit Runner(const Kernels& kernels, float error_magnification = 1)
      : context_{kernels, error_magnification} {}

  void run(const Op& op, ThreadPool* pool);
  void run(const std::vector<Op>& ops, ThreadPool* pool);
  // Runs an op of a RowGroup for the rows from `first` up to `last`.
  void run_rows(const Op& op, int first, int last);

  RowCounts& row_counts() { return context_.counts; }

 private:
  void execute(const Start& op);
  void execute(const PackedMatmul& op);
  void execute(const SmallMatmul& op);
  void execute(const Add& op);
  void execute(const LayerNorm& op);
  void execute(const Cell& op);
  void execute(const CellBackward& op);
  void execute(const EncoderLayer& op);
  void execute(const Attend& op);
  void execute(const AttendBackward& op);
  void execute(const Embed& op);
  void execute(const MultiHead& op);
  void execute(const Expression& op);
  void execute(const Indexing& op);
  void execute(const KeepAttention& op);
  void execute(const Edit& op);
  void execute(const Blend& op);
  void execute(const Output& op);
  void execute(const Select& op);
  void execute(const TopK& op);
  void execute(const Arrange& op);
  void evaluate(const Expression& op, int first, int last);

  Context context_;
  OutputStage output_;
  AlignedVector<float> attention_tile_;
  // The KeyFactors of a search's sentences, by the address of their keys.
  struct KeptFactors {
    AlignedVector<float> rows;
    std::vector<float> peaks;
  };
  std::map<const void*, KeptFactors> key_factors_;
};

// A whole search: the ops that run once a batch, then the even and the odd step in turn.
class Program {
 public:
  Program(const Kernels& kernels, const Search& search, std::vector<Op> once_a_batch,
          std::vector<Op> even, std::vector<Op> odd, float error_magnification);

  // Gets ready for the batch that has been loaded. With `timed`, its ops' times are kept.
  void restart(bool timed);

  // Goes on with the search, and returns whether every sentence is done. It returns early now and
  // then, so that Ctrl-C is heard, and after every step if `stepwise`.
  bool run(ThreadPool* pool, bool stepwise);

  // These cover the time since `restart`. The ops are in the order of the constructor's lists.
  const std::vector<double>& seconds() const { return seconds_; }
  const RowCounts& row_counts() { return runner_.row_counts(); }

 private:
  void run_step(ThreadPool* pool);
  // Does an op's work, and times it if that was asked for.
  template <class Work>
  void run_timed(size_t index, const Work& work);

  Runner runner_;
  const Counts* counts_[2];
  std::vector<Op> ops_;
  // The step of a parity has the ops from step_starts_[parity] up to step_starts_[parity + 1].
  size_t step_starts_[3];
  std::vector<RowGroup> groups_;  // the one that begins with each op of the steps
  std::vector<double> seconds_;   // empty unless timed
  size_t once_a_batch_done_ = 0;
  int parity_ = 0;
};

}  // namespace pys2s::cpu
