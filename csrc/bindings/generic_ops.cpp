// Builds the ops of traced steps from Python arguments. See common/generic_ops.h for what each
// does.
#include <pybind11/stl.h>

#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

using Loops = std::array<int, Expression::kLoops>;
// A matrix, an offset and a stride for each loop.
using Operand = std::tuple<py::object, int, Loops>;
// A function's number, three registers and a constant.
using Instruction = std::tuple<int, std::array<int, 3>, float>;

Expression::Operand bind_operand(Binder& bind, const Operand& given, const Loops& sizes) {
  const auto& [matrix, offset, strides] = given;
  Expression::Operand operand{bind.float32_matrix(matrix, "an operand"), offset};
  int64_t lowest = offset, highest = offset;
  for (int loop = 0; loop < Expression::kLoops; ++loop) {
    operand.strides[loop] = strides[loop];
    (strides[loop] < 0 ? lowest : highest) += int64_t{strides[loop]} * (sizes[loop] - 1);
  }
  require(0 <= lowest && highest < operand.matrix.columns, "an operand", "is read past its row");
  return operand;
}

BoundOp expression(Array count, const Loops& sizes, const Operand& out,
                   const std::vector<Operand>& operands,
                   const std::vector<Instruction>& instructions, const std::string& reduction,
                   int reduced_loop) {
  require(*std::min_element(sizes.begin(), sizes.end()) > 0, "sizes", "must be positive");
  require(!operands.empty() && operands.size() <= Expression::kMostOperands &&
              instructions.size() <= Expression::kMostInstructions,
          "the formula", "is empty or too long");
  Binder bind;
  Expression op{bind.count(count)};
  std::copy(sizes.begin(), sizes.end(), op.sizes);
  op.reduction = choose<Expression::Reduction>(reduction, {"none", "sum", "max"});
  op.reduced_loop = reduced_loop;
  op.out = bind_operand(bind, out, sizes);
  require(op.reduction == Expression::Reduction::none ||
              ((reduced_loop == 2 || reduced_loop == 3) && !op.out.strides[reduced_loop]),
          "reduced_loop", "must be one of the last two, with no stride in the output");
  for (const Operand& operand : operands)
    op.operands[op.operand_count++] = bind_operand(bind, operand, sizes);
  for (const auto& [function, registers, constant] : instructions) {
    require(0 <= function && function < kFunctions, "a function", "is unknown");
    Expression::Instruction& instruction = op.instructions[op.instruction_count];
    instruction = {static_cast<Function>(function), {}, constant};
    for (int i = 0; i < 3; ++i) {
      require(0 <= registers[i] && registers[i] < op.operand_count + op.instruction_count,
              "a register", "has not been written");
      instruction.registers[i] = registers[i];
    }
    ++op.instruction_count;
  }
  return bind.finish(op);
}

BoundOp indexing(Array count, const std::string& kind, int groups, int block, Array out,
                 Array table, Array indices, Array updates) {
  Binder bind;
  Indexing op{bind.count(count), choose<Indexing::Kind>(kind, {"take", "put", "add"}), groups};
  op.table = bind.float32_matrix(table, "table");
  op.indices = bind.float32_matrix(indices, "indices");
  require(groups > 0 && block > 0 && op.table.columns % (int64_t{groups} * block) == 0 &&
              op.indices.columns % groups == 0 && int64_t{op.indices.columns} * block <= INT_MAX,
          "groups", "does not fit");
  op.entries = op.table.columns / groups / block;
  op.picks = op.indices.columns / groups;
  op.block = block;
  const bool takes = op.kind == Indexing::Kind::take;
  op.out = bind.float32_matrix(out, "out", takes ? op.indices.columns * block : op.table.columns);
  if (!takes) op.updates = bind.float32_matrix(updates, "updates", op.indices.columns * block);
  return bind.finish(op);
}

BoundOp keep_attention(py::handle batch_object, int parity, Array attention, Array weights) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  require(batch.capacity.attention > 0, "the batch", "has no room for attention");
  return bind.finish(
      KeepAttention{batch.search(parity), bind.float32_matrix(attention, "attention"),
                    bind.floats(weights, "weights", batch.capacity.attention)},
      most_rows(batch));
}

}  // namespace

void register_generic_ops(py::module_& module) {
  module.def("expression", &expression, "count"_a, "sizes"_a, "out"_a, "operands"_a,
             "instructions"_a, "reduction"_a = "none", "reduced_loop"_a = 3);
  module.def("indexing", &indexing, "count"_a, "kind"_a, "groups"_a, "block"_a, "out"_a, "table"_a,
             "indices"_a, "updates"_a = py::none());
  module.def("keep_attention", &keep_attention, "batch"_a, "parity"_a, "attention"_a, "weights"_a);
}

}  // namespace pys2s::bindings
