// Evaluates an Expression a tile at a time, so that each instruction is one tight loop over values
// that stay in the first cache.
#pragma once

#include "common/generic_ops.h"
#include "cpu/isa/vector_math.h"
#include "cpu/kernels.h"

namespace pys2s::cpu::PYS2S_ISA {

// A traced step may count on exp(-inf) being 0 and log(0) being -inf, so these cover every float.
struct FullRangeMath {
  PYS2S_INLINE Vec exp(Vec x) {
    const auto vanishes = x < -87.f;
    const Vec root = exp2((vanishes ? Vec{} : x) * (0.5f * kLog2e));
    return vanishes ? Vec{} : root * root;
  }
  PYS2S_INLINE Vec log(Vec x) {
    const auto is_tiny = x < 0x1p-100f;
    const Bits bits = (Bits)(is_tiny ? x * 0x1p40f : x);
    const Vec power =
        __builtin_convertvector((Ints)(bits >> 23) - 127, Vec) - (is_tiny ? splat(40) : Vec{});
    const Vec fraction = (Vec)((bits & 0x7fffff) | 0x3f800000) - 1.f;
    const Vec special = x == 0.f ? splat(-kInfinity) : x > 0.f ? x : splat(__builtin_nanf(""));
    return (x > 0.f) & (x < kInfinity) ? fma(power, splat(0.693147181f), log1p(fraction)) : special;
  }
  PYS2S_INLINE Vec sqrt(Vec x) { return square_root(x); }
  PYS2S_INLINE Vec tanh(Vec x) { return Math::tanh(x); }
  PYS2S_INLINE Vec sigmoid(Vec x) { return 1.f / (1.f + exp(-x)); }
  PYS2S_INLINE Vec gelu(Vec x) { return PYS2S_ISA::gelu(x); }
  PYS2S_INLINE Vec floor(Vec x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_floorf(x[lane]);
    return x;
  }
  PYS2S_INLINE Vec sin(Vec x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = __builtin_sinf(x[lane]);
    return x;
  }
};

// Part of the last two loops: `rows` of the one, and `columns` of the innermost.
struct Tile {
  int first_row, rows, first_column, columns;
  int vectors;  // in a row; the last may be partial
};

// A tile's values. A stride of 0 repeats them.
struct Register {
  const float* data;
  int row_stride, vector_stride;

  __attribute__((always_inline)) Vec at(int row, int vector) const {
    return load(data + row * row_stride + vector * vector_stride);
  }
};

// Reads an operand in place if whole vectors of it are there, and otherwise copies it to `room`.
static Register read_operand(const float* start, const int* strides, const Tile& tile,
                             float* room) {
  const int row_stride = strides[2], column_stride = strides[3];
  start += tile.first_row * row_stride + tile.first_column * column_stride;
  if (column_stride == 1 && tile.columns % kLanes == 0) return {start, row_stride, kLanes};
  const int rows = row_stride ? tile.rows : 1,
            width = column_stride ? tile.vectors * kLanes : kLanes;
  for (int r = 0; r < rows; ++r) {
    const float* from = start + r * row_stride;
    float* to = room + r * width;
    // The spare lanes get a real value, so that they cannot be slow denormals.
    store(to + width - kLanes, splat(*from));
    if (column_stride == 1) {
      __builtin_memcpy(to, from, tile.columns * sizeof(float));
    } else if (column_stride) {
      for (int c = 0; c < tile.columns; ++c) to[c] = from[c * column_stride];
    }
  }
  return {room, row_stride ? width : 0, column_stride ? kLanes : 0};
}

// Runs one instruction. What all its inputs repeat is computed once.
template <Function kFunction>
static Register run_instruction(Register a, Register b, Register c, const Tile& tile, float* room) {
  const bool has_rows = a.row_stride | b.row_stride | c.row_stride;
  const bool has_columns = a.vector_stride | b.vector_stride | c.vector_stride;
  const int rows = has_rows ? tile.rows : 1, vectors = has_columns ? tile.vectors : 1;
  float* out = room;
  for (int r = 0; r < rows; ++r) {
    for (int v = 0; v < vectors; ++v, out += kLanes)
      store(out, apply<FullRangeMath>(kFunction, a.at(r, v), b.at(r, v), c.at(r, v)));
  }
  return {room, has_rows ? vectors * kLanes : 0, has_columns ? kLanes : 0};
}

template <Expression::Reduction kReduction>
struct Reducer {
  static constexpr bool kSums = kReduction == Expression::Reduction::sum;
  static constexpr float kNothing = kSums ? 0 : -kInfinity;

  // A sum takes its terms as products, which saves a matmul one pass.
  PYS2S_INLINE Vec add(Vec total, Vec a, Vec b) {
    return kSums ? fma(a, b, total) : apply<FullRangeMath>(Function::maximum, total, a, a);
  }
  PYS2S_INLINE float across_lanes(Vec total) {
    if (kSums) return lane_sum(total);
    return at_least(total, total) == (1u << kLanes) - 1 ? lane_max(total) : __builtin_nanf("");
  }

  // Reduces each of the tile's rows into its own vector of `totals`.
  static void along_rows(Register a, Register b, const Tile& tile, float* totals) {
    const int whole = tile.columns / kLanes;
    const auto is_used = lane_numbers() < tile.columns % kLanes;
    for (int r = 0; r < tile.rows; ++r) {
      // Four sums, so that no addition waits for the one before.
      Vec sums[4] = {load(totals + r * kLanes), splat(kNothing), splat(kNothing), splat(kNothing)};
      int v = 0;
      for (; v + 4 <= whole; v += 4) {
        PYS2S_UNROLL for (int i = 0; i < 4; ++i) sums[i] =
            add(sums[i], a.at(r, v + i), b.at(r, v + i));
      }
      for (; v < whole; ++v) sums[0] = add(sums[0], a.at(r, v), b.at(r, v));
      if (whole < tile.vectors) sums[1] = is_used ? add(sums[1], a.at(r, v), b.at(r, v)) : sums[1];
      const Vec one = splat(1);
      store(totals + r * kLanes, add(add(sums[0], sums[1], one), add(sums[2], sums[3], one), one));
    }
  }

  // Reduces the tile's rows into one row of `totals`.
  static void across_rows(Register a, Register b, const Tile& tile, float* totals) {
    for_each_row_tile<4>(tile.vectors, [&](int first, auto count) {
      Vec sums[count.value];
      PYS2S_UNROLL for (int v = 0; v < count.value; ++v) sums[v] =
          load(totals + (first + v) * kLanes);
      for (int r = 0; r < tile.rows; ++r) {
        PYS2S_UNROLL for (int v = 0; v < count.value; ++v) sums[v] =
            add(sums[v], a.at(r, first + v), b.at(r, first + v));
      }
      PYS2S_UNROLL for (int v = 0; v < count.value; ++v)
          store(totals + (first + v) * kLanes, sums[v]);
    });
  }
};

// Runs the last two loops of an Expression, for one point of the first two.
template <Expression::Reduction kReduction>
class InnerLoops {
 public:
  InnerLoops(const Expression& op, float* scratch)
      : op_(op), totals_(scratch), room_(scratch + kExpressionTile) {
    const Expression::Instruction* last = op.instructions + op.instruction_count - 1;
    ends_in_product_ =
        Reduce::kSums && op.instruction_count && last->function == Function::multiply;
    tile_columns_ = smaller(op.sizes[3], kExpressionTile);
    tile_rows_ = kExpressionTile / round_up(tile_columns_, kLanes);
    // With nothing to compute or copy, a tile needs no room but for scalars, and can be taller.
    bool needs_room =
        kReduction == Expression::Reduction::none || op.instruction_count > ends_in_product_;
    for (int i = 0; i < op.operand_count; ++i) {
      const int stride = op.operands[i].strides[3];
      needs_room |= stride && (stride != 1 || op.sizes[3] % kLanes);
    }
    if (!needs_room) tile_rows_ = kExpressionTile / kLanes;
  }

  void run(const float* const* starts, float* out) {
    starts_ = starts;
    if (kReduction != Expression::Reduction::none && op_.reduced_loop == 3) return reduce_rows(out);
    const int row_stride = op_.out.strides[2], column_stride = op_.out.strides[3];
    for (int column = 0; column < op_.sizes[3]; column += tile_columns_) {
      Tile tile = tile_at(0, column);
      float* first = out + column * column_stride;
      if (kReduction != Expression::Reduction::none) clear_totals(tile.vectors);
      for (int row = 0; row < op_.sizes[2]; row += tile_rows_) {
        tile = tile_at(row, column);
        const bool is_one_run = kReduction == Expression::Reduction::none && tile.rows == 1 &&
                                column_stride == 1 && tile.columns % kLanes == 0;
        float* place = first + row * row_stride;
        evaluate(tile, is_one_run ? place : nullptr);
        if (kReduction != Expression::Reduction::none) {
          Reduce::across_rows(result_, factor_, tile, totals_);
          continue;
        }
        if (is_one_run && result_.data == place && result_.vector_stride) continue;
        for (int r = 0; r < tile.rows; ++r) write(result_, r, tile, first + (row + r) * row_stride);
      }
      if (kReduction != Expression::Reduction::none) write({totals_, 0, kLanes}, 0, tile, first);
    }
  }

 private:
  using Reduce = Reducer<kReduction>;

  Tile tile_at(int row, int column) const {
    const int columns = smaller(tile_columns_, op_.sizes[3] - column);
    return {row, smaller(tile_rows_, op_.sizes[2] - row), column, columns,
            (columns + kLanes - 1) / kLanes};
  }

  void clear_totals(int vectors) {
    for (int v = 0; v < vectors; ++v) store(totals_ + v * kLanes, splat(Reduce::kNothing));
  }

  void reduce_rows(float* out) {
    for (int row = 0; row < op_.sizes[2]; row += tile_rows_) {
      const int rows = tile_at(row, 0).rows;
      clear_totals(rows);
      for (int column = 0; column < op_.sizes[3]; column += tile_columns_) {
        const Tile tile = tile_at(row, column);
        evaluate(tile);
        Reduce::along_rows(result_, factor_, tile, totals_);
      }
      for (int r = 0; r < rows; ++r)
        out[(row + r) * op_.out.strides[2]] = Reduce::across_lanes(load(totals_ + r * kLanes));
    }
  }

  // Leaves the formula's value as result_ times factor_. The last instruction writes to
  // `destination` if there is one, which saves a copy.
  void evaluate(const Tile& tile, float* destination = nullptr) {
    Register registers[Expression::kMostOperands + Expression::kMostInstructions];
    int used = 0;
    for (; used < op_.operand_count; ++used)
      registers[used] = read_operand(starts_[used], op_.operands[used].strides, tile,
                                     room_ + used * kExpressionTile);
    for (int i = 0; i < op_.instruction_count - ends_in_product_; ++i, ++used) {
      const auto [function, inputs, constant] = op_.instructions[i];
      const bool is_last = i + 1 == op_.instruction_count;
      float* room = is_last && destination ? destination : room_ + used * kExpressionTile;
      if (function == Function::constant) {
        store(room, splat(constant));
        registers[used] = {room, 0, 0};
        continue;
      }
      with_constant<kFunctions>(static_cast<int>(function) + 1, [&, inputs = inputs](auto number) {
        registers[used] = run_instruction<static_cast<Function>(number.value - 1)>(
            registers[inputs[0]], registers[inputs[1]], registers[inputs[2]], tile, room);
      });
    }
    if (ends_in_product_) {
      const uint8_t* factors = op_.instructions[op_.instruction_count - 1].registers;
      result_ = registers[factors[0]];
      factor_ = registers[factors[1]];
    } else {
      result_ = registers[used - 1];
      factor_ = {reinterpret_cast<const float*>(&ones_), 0, 0};
    }
  }

  void write(Register values, int row, const Tile& tile, float* out) const {
    const int stride = op_.out.strides[3];
    int column = 0;
    for (; stride == 1 && column + kLanes <= tile.columns; column += kLanes)
      store(out + column, values.at(row, column / kLanes));
    const float* rest = values.data + row * values.row_stride;
    for (; column < tile.columns; ++column)
      out[column * stride] = rest[values.vector_stride ? column : 0];
  }

  const Expression& op_;
  float *totals_, *room_;
  const Vec ones_ = splat(1);
  bool ends_in_product_;
  int tile_rows_, tile_columns_;
  const float* const* starts_;
  Register result_, factor_;
};

template <Expression::Reduction kReduction>
static void evaluate_rows(const Expression& op, int first_row, int last_row, float* scratch) {
  InnerLoops<kReduction> inner(op, scratch);
  const float* starts[Expression::kMostOperands];
  for (int row = first_row; row < last_row; ++row) {
    for (int i = 0; i < op.sizes[0]; ++i) {
      for (int j = 0; j < op.sizes[1]; ++j) {
        const auto start_of = [&](const Expression::Operand& x) {
          return row_of<float>(x.matrix, row) + x.offset + i * x.strides[0] + j * x.strides[1];
        };
        for (int k = 0; k < op.operand_count; ++k) starts[k] = start_of(op.operands[k]);
        inner.run(starts, start_of(op.out));
      }
    }
  }
}

static void evaluate(const Expression& op, int first_row, int last_row, float* scratch) {
  with_constant<3>(static_cast<int>(op.reduction) + 1, [&](auto number) {
    evaluate_rows<static_cast<Expression::Reduction>(number.value - 1)>(op, first_row, last_row,
                                                                        scratch);
  });
}

}  // namespace pys2s::cpu::PYS2S_ISA
