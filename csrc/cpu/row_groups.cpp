#include "cpu/row_groups.h"

#include <algorithm>
#include <cstdlib>

namespace pys2s::cpu {
namespace {

// A few buffers with this many floats fit in the second-level cache.
constexpr int kFloatsAtATime = 1 << 14;

// Values that share a buffer share its rows, each with some of the columns.
bool share_a_buffer(const Matrix& a, const Matrix& b) {
  const auto gap = reinterpret_cast<intptr_t>(a.data) - reinterpret_cast<intptr_t>(b.data);
  return std::abs(gap) < std::max(a.stride, b.stride) * intptr_t{sizeof(float)};
}

// Returns whether one op reads other rows than its own of what another writes.
bool gathers_from(const RowAccess& reader, const RowAccess& writer) {
  return std::any_of(reader.inputs.begin(), reader.inputs.end(), [&](const Matrix& input) {
    return (input.index || input.stride != writer.out.stride) && share_a_buffer(input, writer.out);
  });
}

void skip_rows(Matrix& matrix, int rows) {
  if (matrix.index) {
    matrix.index += rows;
  } else if (matrix.data) {
    matrix.data = row_of<float>(matrix, rows);
  }
}

}  // namespace

RowAccess row_access(const Add& op) {
  RowAccess access{op.count, op.out, {op.sum.terms, op.sum.terms + op.sum.size}};
  if (op.gate.data) access.inputs.push_back(op.gate);
  return access;
}

RowAccess row_access(const Expression& op) {
  RowAccess access{op.count, op.out.matrix, {}, true};
  for (int i = 0; i < op.operand_count; ++i) access.inputs.push_back(op.operands[i].matrix);
  return access;
}

RowAccess row_access(const Indexing& op) {
  RowAccess access{op.count, op.out, {op.table, op.indices}, true};
  if (op.kind != Indexing::Kind::take) access.inputs.push_back(op.updates);
  return access;
}

RowGroup group_from(const std::vector<RowAccess>& ops, size_t first, size_t last) {
  const int* count = ops[first].count;
  size_t end = first;
  int widest = 1;
  bool is_traced = false;
  for (; end < last && count && ops[end].count == count && !ops[end].out.index; ++end) {
    const RowAccess& op = ops[end];
    const auto conflicts = [&](const RowAccess& earlier) {
      return gathers_from(op, earlier) || gathers_from(earlier, op);
    };
    if (std::any_of(ops.begin() + first, ops.begin() + end, conflicts)) break;
    widest = std::max(widest, op.out.columns);
    is_traced |= op.is_traced;
  }
  return {is_traced ? end : first + 1, count, std::max(1, kFloatsAtATime / widest)};
}

Add from_row(Add op, int first) {
  skip_rows(op.out, first);
  skip_rows(op.gate, first);
  for (int i = 0; i < op.sum.size; ++i) skip_rows(op.sum.terms[i], first);
  return op;
}

}  // namespace pys2s::cpu
