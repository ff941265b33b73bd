// Builds the ops of a model's layers from Python arguments. See common/ops.h for what each does.
#include <pybind11/stl.h>

#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

CellKind cell_kind(const std::string& name) { return choose<CellKind>(name, {"gru", "lstm"}); }

BoundOp add(Array count, Array out, const py::list& terms, const std::string& activation,
            Array gate) {
  Binder bind;
  Add op{bind.count(count),
         bind.any_matrix(out, "out"),
         {},
         choose<Activation>(activation,
                            {"none", "tanh", "maxout", "relu", "gelu", "gelu_tanh", "silu"})};
  op.sum = bind.sum(terms, "terms", op.out.columns * (op.activation == Activation::maxout ? 2 : 1));
  if (!gate.is_none()) op.gate = bind.matrix(gate, "gate", op.out.columns);
  const Type in = op.sum.size ? op.sum.terms[0].type : op.out.type;
  require(in == op.out.type || in == Type::float32 || op.out.type == Type::float32, "out",
          "differs in type from the terms");
  return bind.finish(op);
}

BoundOp small_matmul(Array count, Array out, Array input, Array weights, int groups) {
  Binder bind;
  SmallMatmul op{
      bind.count(count), bind.any_matrix(out, "out"), bind.matrix(input, "input"), {}, groups};
  require(groups > 0 && op.out.columns % groups == 0 && op.input.columns % groups == 0, "groups",
          "does not fit");
  require(op.out.type == op.input.type || op.out.type == Type::float32, "out",
          "differs in type from the input");
  require(!op.input.index, "input", "cannot be indexed");
  op.weights = bind.table(weights, "weights", op.out.columns, op.input.columns / groups);
  return bind.finish(op);
}

BoundOp split(Array count, Array out, Array input) {
  Binder bind;
  SplitBfloat16 op{bind.count(count), {}, bind.float32_matrix(input, "input")};
  op.out = bind.matrix(out, "out", 3 * op.input.columns);
  require(op.out.type == Type::bfloat16, "out", "must be bfloat16");
  return bind.finish(op);
}

BoundOp normalize(Array count, Array values, Array gain, int groups, const py::list& input,
                  Array bias, float epsilon, bool centres, Array sum, Array unrounded) {
  Binder bind;
  LayerNorm op{bind.count(count), bind.any_matrix(values, "values"), nullptr, groups};
  require(groups > 0 && op.values.columns % groups == 0, "groups", "does not fit");
  op.gain = bind.floats(gain, "gain", op.values.columns);
  op.input = bind.sum(input, "input", op.values.columns);
  if (!bias.is_none()) op.bias = bind.floats(bias, "bias", op.values.columns);
  op.epsilon = epsilon;
  op.centres = centres;
  const Type in = op.input.size ? op.input.terms[0].type : op.values.type;
  require(in == op.values.type || in == Type::float32, "input", "differs in type from the values");
  if (!sum.is_none()) op.sum = bind.float32_matrix(sum, "sum", op.values.columns);
  if (!unrounded.is_none())
    op.unrounded = bind.float32_matrix(unrounded, "unrounded", op.values.columns);
  return bind.finish(op);
}

BoundOp cell(Array count, const std::string& kind, Array h, Array c, const py::list& input,
             const py::list& hidden, Array previous) {
  Binder bind;
  Cell op{};
  op.count = bind.count(count);
  op.kind = cell_kind(kind);
  op.h = bind.matrix(h, "h");
  const int size = op.h.columns, units = gate_count(op.kind) * size;
  op.input = bind.sum(input, "input", units);
  op.hidden = bind.sum(hidden, "hidden", units, Cell::kHiddenTerms);
  if (op.kind == CellKind::lstm) op.c = bind.float32_matrix(c, "c", size);
  op.previous = op.kind == CellKind::lstm ? bind.float32_matrix(previous, "previous", size)
                                          : bind.matrix(previous, "previous", size);
  return bind.finish(op);
}

BoundOp cell_backward(const BoundOp& forward, const py::list& d_h, Array d_c, Array d_input,
                      Array d_hidden, Array d_previous) {
  Binder bind;
  CellBackward op{bind.extend<Cell>(forward)};
  const int size = op.cell.h.columns, units = gate_count(op.cell.kind) * size;
  op.d_h = bind.sum(d_h, "d_h", size);
  if (!d_c.is_none()) op.d_c = bind.matrix(d_c, "d_c", size);
  op.d_input = bind.matrix(d_input, "d_input", units);
  op.d_hidden = bind.matrix(d_hidden, "d_hidden", units);
  op.d_previous = bind.matrix(d_previous, "d_previous", size);
  return bind.finish(op);
}

BoundOp recurrence(py::handle batch_object, const std::string& kind, int directions, Array outputs,
                   Array h, Array c, Array input, Array input_bias, Array hidden,
                   Array hidden_bias) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  Recurrence op{};
  op.inputs = batch.search(0).inputs;
  op.kind = cell_kind(kind);
  op.directions = directions;
  op.h = bind.matrix(h, "h");
  const int width = op.h.columns, units = gate_count(op.kind) * width;
  require((directions == 1 || directions == 2) && width % directions == 0, "directions",
          "does not fit h");
  if (op.kind == CellKind::lstm) op.c = bind.float32_matrix(c, "c", width);
  op.outputs = bind.table(outputs, "outputs", batch.capacity.source_tokens, width);
  op.input = bind.table(input, "input", batch.capacity.source_tokens, units);
  op.input_bias = bind.table(input_bias, "input_bias", 1, units);
  op.hidden = bind.matrix(hidden, "hidden", units);
  op.hidden_bias = bind.table(hidden_bias, "hidden_bias", 1, units);
  return bind.finish(op, batch.capacity.sentences);
}

// Binds the arguments that attention has both in a search and over a grid.
void bind_attention(Binder& bind, Attend& op, int64_t positions, const std::string& score,
                    Array out, Array values, const py::list& query, Array keys, Array energy) {
  op.score = choose<Score>(score, {"uniform", "dot", "additive"});
  op.out = bind.matrix(out, "out");
  op.values = bind.table(values, "values", positions, op.out.columns);
  if (op.score != Score::uniform) {
    op.keys = bind.table(keys, "keys", positions);
    op.query = bind.sum(query, "query", op.keys.columns, Attend::kQueryTerms);
  }
  if (op.score == Score::additive) op.energy = bind.floats(energy, "energy", op.keys.columns);
}

// Attention for a search's live rows, at the even or the odd steps.
BoundOp attend(py::handle batch_object, int parity, const std::string& score, Array out,
               Array values, const py::list& query, Array keys, Array energy,
               const py::list& addends, const std::string& activation, Array weights) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  Attend op{batch.search(parity)};
  bind_attention(bind, op, batch.capacity.source_tokens, score, out, values, query, keys, energy);
  op.addends = bind.sum(addends, "addends", op.out.columns);
  op.activation = choose<Activation>(activation, {"none", "tanh"});
  if (!weights.is_none()) {
    require(batch.capacity.attention > 0, "the batch", "has no room for attention");
    op.weights = bind.floats(weights, "weights", batch.capacity.attention);
  }
  return bind.finish(op, most_rows(batch));
}

// Attention outside a search. `shape` is (sentences, queries, source positions).
BoundOp attend_grid(const std::array<int, 3>& shape, const std::string& score, Array out,
                    Array values, const py::list& query, Array keys, Array energy, Array bias,
                    Array weights) {
  const auto [sentences, queries, time] = shape;
  const int64_t positions = int64_t{sentences} * time;
  require(sentences > 0 && queries > 0 && time > 0 && positions <= INT_MAX, "the grid",
          "is empty or too large");
  Binder bind;
  Attend op{};
  op.grid = {sentences, queries, time,
             bias.is_none() ? nullptr : bind.floats(bias, "bias", positions)};
  bind_attention(bind, op, positions, score, out, values, query, keys, energy);
  op.weights = bind.floats(weights, "weights", positions * queries);
  return bind.finish(op, int64_t{sentences} * queries);
}

BoundOp attend_backward(const BoundOp& forward, Array d_out, Array d_scores, Array d_query,
                        Array d_keys, Array d_values, Array d_energy) {
  Binder bind;
  AttendBackward op{bind.extend<Attend>(forward)};
  const Grid& grid = op.attend.grid;
  require(grid.sentences && op.attend.score != Score::uniform, "the op", "has no gradient");
  const int64_t positions = int64_t{grid.sentences} * grid.time;
  const int width = op.attend.out.columns, key_width = op.attend.keys.columns;
  op.d_out = bind.matrix(d_out, "d_out", width);
  op.d_scores = bind.floats(d_scores, "d_scores", positions * grid.queries);
  op.d_query = bind.matrix(d_query, "d_query", key_width);
  op.d_keys = bind.table(d_keys, "d_keys", positions, key_width);
  op.d_values = bind.table(d_values, "d_values", positions, width);
  if (op.attend.energy) op.d_energy = bind.table(d_energy, "d_energy", grid.sentences, key_width);
  return bind.finish(op, int64_t{grid.sentences} * grid.queries);
}

BoundOp packed_matmul(Array count, Array out, Array input, py::handle weights, int repeats) {
  require(repeats > 0, "repeats", "must be positive");
  Binder bind;
  const auto& packed = bind.keep<cpu::PackedWeights>(weights);
  BoundOp op = bind.finish(
      cpu::PackedMatmul{bind.count(count), bind.matrix(out, "out", packed.panels().outputs),
                        bind.matrix(input, "input", packed.inputs()), &packed, repeats});
  op.rows /= repeats;
  return op;
}

// Joins a Recurrence with each direction's packed recurrent weights, for the CPU.
BoundOp encoder_layer(const BoundOp& op, const py::list& weights, Array gain) {
  Binder bind;
  cpu::EncoderLayer layer{bind.extend<Recurrence>(op)};
  if (!gain.is_none())
    layer.hidden_gain = bind.floats(gain, "gain", layer.recurrence.hidden.columns);
  const int directions = layer.recurrence.directions;
  require(static_cast<int>(weights.size()) == directions, "weights", "needs one entry a direction");
  for (int direction = 0; direction < directions; ++direction) {
    const auto& packed = bind.keep<cpu::PackedWeights>(weights[direction]);
    require(packed.inputs() * directions == layer.recurrence.h.columns &&
                packed.panels().outputs * directions == layer.recurrence.hidden.columns,
            "weights", "has the wrong shape");
    layer.weights[direction] = &packed;
  }
  return bind.finish(layer);
}

}  // namespace

void register_layer_ops(py::module_& module) {
  const py::none none;
  py::class_<BoundOp>(module, "Op");
  module.attr("SMALL_MATMUL_ROWS") = SmallMatmul::kMostRows;
  module.def("small_matmul", &small_matmul, "count"_a, "out"_a, "input"_a, "weights"_a,
             "groups"_a = 1);
  module.def("split", &split, "count"_a, "out"_a, "input"_a);
  module.def("add", &add, "count"_a, "out"_a, "terms"_a, "activation"_a = "none", "gate"_a = none);
  module.def("cell", &cell, "count"_a, "kind"_a, "h"_a, "c"_a, "input"_a, "hidden"_a, "previous"_a);
  module.def("recurrence", &recurrence, "batch"_a, "kind"_a, "directions"_a, "outputs"_a, "h"_a,
             "c"_a, "input"_a, "input_bias"_a, "hidden"_a, "hidden_bias"_a);
  module.def("attend", &attend, "batch"_a, "parity"_a, "score"_a, "out"_a, "values"_a,
             "query"_a = py::list(), "keys"_a = none, "energy"_a = none, "addends"_a = py::list(),
             "activation"_a = "none", "weights"_a = none);
  module.def("attend_grid", &attend_grid, "shape"_a, "score"_a, "out"_a, "values"_a, "query"_a,
             "keys"_a, "energy"_a, "bias"_a, "weights"_a);
  module.def("attend_backward", &attend_backward, "forward"_a, "d_out"_a, "d_scores"_a, "d_query"_a,
             "d_keys"_a, "d_values"_a, "d_energy"_a);
  module.def("cell_backward", &cell_backward, "forward"_a, "d_h"_a, "d_c"_a, "d_input"_a,
             "d_hidden"_a, "d_previous"_a);
  module.def("normalize", &normalize, "count"_a, "values"_a, "gain"_a, "groups"_a = 1,
             "input"_a = py::list(), "bias"_a = none, "epsilon"_a = LayerNorm::kEpsilon,
             "centres"_a = true, "sum"_a = none, "unrounded"_a = none);
  module.def("packed_matmul", &packed_matmul, "count"_a, "out"_a, "input"_a, "weights"_a,
             "repeats"_a = 1);
  module.def("encoder_layer", &encoder_layer, "recurrence"_a, "weights"_a, "gain"_a = none);
}

}  // namespace pys2s::bindings
