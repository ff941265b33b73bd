// The ops that run whatever a traced step does between its matmuls and cells. Each row holds a
// whole tensor of one hypothesis or one sentence, in float32. Booleans are 0 and 1.
#pragma once

#include "common/beam.h"
#include "common/matrix.h"

namespace pys2s {

// pys2s/graph/expressions.py has the same names, in the same order.
enum class Function : uint8_t {
  constant,
  add,
  subtract,
  multiply,
  divide,
  maximum,
  less,
  less_equal,
  equal,
  where,
  exp,
  log,
  sqrt,
  tanh,
  sigmoid,
  gelu,
  floor,
  sin,
};
constexpr int kFunctions = static_cast<int>(Function::sin) + 1;

// Applies any function but `constant`, to numbers or to vectors of them.
template <class Math, class V>
PYS2S_DEVICE V apply(Function function, V a, V b, V c) {
  const V zero{}, one = zero + 1.f;
  switch (function) {
    case Function::add:
      return a + b;
    case Function::subtract:
      return a - b;
    case Function::multiply:
      return a * b;
    case Function::divide:
      return a / b;
    case Function::maximum:
      return (a > b) | (a != a) ? a : b;
    case Function::less:
      return a < b ? one : zero;
    case Function::less_equal:
      return a <= b ? one : zero;
    case Function::equal:
      return a == b ? one : zero;
    case Function::where:
      return a != zero ? b : c;
    case Function::exp:
      return Math::exp(a);
    case Function::log:
      return Math::log(a);
    case Function::sqrt:
      return Math::sqrt(a);
    case Function::tanh:
      return Math::tanh(a);
    case Function::sigmoid:
      return Math::sigmoid(a);
    case Function::gelu:
      return Math::gelu(a);
    case Function::floor:
      return Math::floor(a);
    case Function::sin:
      return Math::sin(a);
    default:
      return zero;
  }
}

// Evaluates a formula at each point of four nested loops, and may reduce it over one of them.
struct Expression {
  static constexpr int kLoops = 4, kMostOperands = 8, kMostInstructions = 24;
  enum class Reduction { none, sum, max };
  // The column at a point is offset + the sum of each loop's index times its stride.
  struct Operand {
    Matrix matrix;
    int offset, strides[kLoops];
  };
  // The operands are the first registers, and each instruction writes the next one.
  struct Instruction {
    Function function;
    uint8_t registers[3];
    float constant;
  };
  const int* count;
  int sizes[kLoops];
  Reduction reduction;
  int reduced_loop;  // one of the last two
  Operand out;
  int operand_count, instruction_count;
  Operand operands[kMostOperands];
  Instruction instructions[kMostInstructions];
};

// Moves blocks of columns by indices that are data. A negative index counts from the end, and one
// that is out of range gives NaN.
struct Indexing {
  enum class Kind {
    take,  // out[group][i] = table[group][indices[group][i]]
    put,   // out = table, then out[group][indices[group][i]] = updates[group][i]
    add,   // the same, but the updates are added
  };
  const int* count;
  Kind kind;
  int groups, entries, picks,
      block;  // a group has `entries` blocks in the table, and `picks` indices
  Matrix out, table, indices, updates;
};

// Runs an Indexing for one row. In a put or an add, each thread has its own columns of every block,
// so updates that meet are applied in order.
template <class Threads>
PYS2S_DEVICE void index_row(const Indexing& op, int row) {
  const float* table = row_of<float>(op.table, row);
  const float* indices = row_of<float>(op.indices, row);
  float* out = row_of<float>(op.out, row);
  const auto place_of = [&](int pick) -> int64_t {
    const float index = indices[pick] < 0 ? indices[pick] + op.entries : indices[pick];
    if (!(0 <= index && index < op.entries)) return -1;
    return (int64_t{pick / op.picks} * op.entries + static_cast<int>(index)) * op.block;
  };
  const int picks = op.groups * op.picks;
  if (op.kind == Indexing::Kind::take) {
    const bool by_pick = op.block < Threads::lanes();
    for (int pick = by_pick ? Threads::lane() : 0; pick < picks;
         pick += by_pick ? Threads::lanes() : 1) {
      const int64_t place = place_of(pick);
      for (int i = by_pick ? 0 : Threads::lane(); i < op.block; i += by_pick ? 1 : Threads::lanes())
        out[pick * op.block + i] = place < 0 ? NAN : table[place + i];
    }
    return;
  }
  for (int i = Threads::lane(); i < op.out.columns; i += Threads::lanes()) out[i] = table[i];
  Threads::sync();
  const float* updates = row_of<float>(op.updates, row);
  for (int i = Threads::lane(); i < op.block; i += Threads::lanes()) {
    bool is_in_range = true;
    for (int pick = 0; pick < picks; ++pick) {
      const int64_t place = place_of(pick);
      is_in_range &= place >= 0;
      if (place < 0) continue;
      const float old = op.kind == Indexing::Kind::add ? out[place + i] : 0;
      out[place + i] = old + updates[pick * op.block + i];
    }
    for (int j = i; !is_in_range && j < op.out.columns; j += op.block) out[j] = NAN;
  }
}

// Copies each live row's attention weights to where an Attend would have kept them.
struct KeepAttention {
  Search search;
  Matrix attention;
  float* weights;
};

template <class Threads>
PYS2S_DEVICE void keep_attention_row(const KeepAttention& op, int row) {
  const Search& search = op.search;
  const int s = search.current.sentence[row], rank = row - search.progress[s].first_row;
  const Sentence& sentence = search.inputs.sentences[s];
  float* kept = op.weights + attention_offset(search, sentence, search.current.counts->step, rank);
  const int length =
      sentence.source_length < op.attention.columns ? sentence.source_length : op.attention.columns;
  for (int t = Threads::lane(); t < length; t += Threads::lanes())
    kept[t] = row_of<float>(op.attention, row)[t];
}

}  // namespace pys2s
