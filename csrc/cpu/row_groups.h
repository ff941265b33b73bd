// Finds runs of a traced step's ops that can take a few rows at a time through all of them, so that
// wide rows stay in cache from one op to the next.
#pragma once

#include <vector>

#include "common/generic_ops.h"
#include "common/ops.h"

namespace pys2s::cpu {

// What an op reads and writes, if each row of its result depends on one row of each input.
struct RowAccess {
  const int* count = nullptr;  // null for any other op
  Matrix out{};
  std::vector<Matrix> inputs;
  bool is_traced = false;
};

RowAccess row_access(const Add& op);
RowAccess row_access(const Expression& op);
RowAccess row_access(const Indexing& op);
template <class Other>
RowAccess row_access(const Other&) {
  return {};
}

// The ops from one up to `end`, which take `rows` of their `count` rows at a time.
struct RowGroup {
  size_t end;
  const int* count;
  int rows;
};

// Returns the longest group that begins with the op `first`, and has none from `last` on.
RowGroup group_from(const std::vector<RowAccess>& ops, size_t first, size_t last);

// Returns the same op for the rows from `first` on.
Add from_row(Add op, int first);

}  // namespace pys2s::cpu
