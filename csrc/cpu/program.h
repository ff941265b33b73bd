#pragma once

#include <variant>
#include <vector>

#include "cpu/encoder.h"
#include "cpu/output.h"

namespace pys2s::cpu {

using Op =
    std::variant<Start, PackedMatmul, SmallMatmul, Add, Normalize, Cell, CellBackward, EncoderLayer,
                 Attend, AttendBackward, Edit, Blend, Output, Select, TopK, Arrange>;

// Runs lists of ops on the calling thread.
class Runner {
 public:
  explicit Runner(const Kernels& kernels) : context_{kernels} {}

  void run(const Op& op, ThreadPool* pool);
  void run(const std::vector<Op>& ops, ThreadPool* pool);

 private:
  void execute(const Start& op);
  void execute(const PackedMatmul& op);
  void execute(const SmallMatmul& op);
  void execute(const Add& op);
  void execute(const Normalize& op);
  void execute(const Cell& op);
  void execute(const CellBackward& op);
  void execute(const EncoderLayer& op);
  void execute(const Attend& op);
  void execute(const AttendBackward& op);
  void execute(const Edit& op);
  void execute(const Blend& op);
  void execute(const Output& op);
  void execute(const Select& op);
  void execute(const TopK& op);
  void execute(const Arrange& op);

  Context context_;
  OutputStage output_;
};

// A whole search: the prologue, then the even and the odd step in turn.
class Program {
 public:
  Program(const Kernels& kernels, const Search& search, std::vector<Op> prologue,
          std::vector<Op> even, std::vector<Op> odd);

  // True when every sentence is done. Returns early now and then, so that Ctrl-C is heard,
  // and after every step if `stepwise`.
  bool run(bool restart, ThreadPool* pool, bool stepwise);

 private:
  Runner runner_;
  const Counts* counts_[2];
  std::vector<Op> prologue_, steps_[2];
  size_t prologue_done_ = 0;
  int parity_ = 0;
};

}  // namespace pys2s::cpu
