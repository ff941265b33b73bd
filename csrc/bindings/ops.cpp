// Builds ops from Python arguments. See common/ops.h for what each does.
#include <pybind11/stl.h>

#include <algorithm>

#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;
using Array = py::handle;

template <class Enum>
Enum choose(const std::string& value, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), value);
  require(found != names.end(), value, "is not a known choice");
  return static_cast<Enum>(found - names.begin());
}

CellKind cell_kind(const std::string& name) { return choose<CellKind>(name, {"gru", "lstm"}); }

int64_t most_rows(const Batch& batch) {
  return int64_t{batch.capacity.sentences} * batch.rules.beam_size;
}

BoundOp start(py::handle batch) {
  Binder bind;
  return bind.finish(Start{bind.batch(batch).search(0)});
}

BoundOp combine(Array count, Array out, const py::list& terms, const std::string& activation) {
  Binder bind;
  Combine op{bind.count(count),
             bind.any_matrix(out, "out"),
             {},
             choose<Activation>(activation, {"none", "tanh", "maxout"})};
  op.sum = bind.sum(terms, "terms", op.out.columns * (op.activation == Activation::maxout ? 2 : 1));
  const Type in = op.sum.size ? op.sum.terms[0].type : op.out.type;
  require(in == op.out.type || in == Type::float32 || op.out.type == Type::float32, "out",
          "differs in type from the terms");
  return bind.finish(op);
}

BoundOp product(Array count, Array out, Array input, Array weights, int groups) {
  Binder bind;
  Product op{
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
  Split op{bind.count(count), {}, bind.float32_matrix(input, "input")};
  op.out = bind.matrix(out, "out", 3 * op.input.columns);
  require(op.out.type == Type::bfloat16, "out", "must be bfloat16");
  return bind.finish(op);
}

BoundOp cell(Array count, const std::string& kind, Array h, Array c, const py::list& input,
             const py::list& hidden, Array carried) {
  Binder bind;
  Cell op{};
  op.count = bind.count(count);
  op.kind = cell_kind(kind);
  op.h = bind.matrix(h, "h");
  const int size = op.h.columns, units = gate_count(op.kind) * size;
  op.input = bind.sum(input, "input", units);
  op.hidden = bind.sum(hidden, "hidden", units, Cell::kHiddenTerms);
  if (op.kind == CellKind::lstm) op.c = bind.float32_matrix(c, "c", size);
  op.carried = op.kind == CellKind::lstm ? bind.float32_matrix(carried, "carried", size)
                                         : bind.matrix(carried, "carried", size);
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

BoundOp attend(py::handle batch_object, int parity, const std::string& score, Array out,
               Array values, const py::list& query, Array keys, Array energy,
               const py::list& addends, const std::string& activation, Array weights) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  Attend op{};
  op.search = batch.search(parity);
  op.score = choose<Score>(score, {"uniform", "dot", "additive"});
  op.out = bind.matrix(out, "out");
  op.values = bind.table(values, "values", batch.capacity.source_tokens, op.out.columns);
  if (op.score != Score::uniform) {
    op.keys = bind.table(keys, "keys", batch.capacity.source_tokens);
    op.query = bind.sum(query, "query", op.keys.columns, Attend::kQueryTerms);
  }
  if (op.score == Score::additive) op.energy = bind.floats(energy, "energy", op.keys.columns);
  op.addends = bind.sum(addends, "addends", op.out.columns);
  op.activation = choose<Activation>(activation, {"none", "tanh"});
  if (!weights.is_none()) {
    require(batch.capacity.attention > 0, "the batch", "has no room for attention");
    op.weights = bind.floats(weights, "weights", batch.capacity.attention);
  }
  return bind.finish(op, most_rows(batch));
}

BoundOp select_tokens(py::handle batch_object, int parity, Array logits, Array bias, Array tiles) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const int width = cpu::padded(batch.rules.target_vocabulary, Select::kTile);
  const Select op{batch.search(parity), bind.float32_matrix(logits, "logits", width),
                  bind.floats(bias, "bias", width),
                  bind.floats(tiles, "tiles", most_rows(batch) * (width / Select::kTile) * 2)};
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  require((address(op.logits.data) | op.logits.stride * sizeof(float) | address(op.bias) |
           2 * address(op.tiles)) %
                  16 ==
              0,
          "a buffer", "is misaligned");
  return bind.finish(op, most_rows(batch));
}

BoundOp linear(Array count, Array out, Array input, py::handle weights) {
  Binder bind;
  const auto& packed = bind.keep<cpu::PackedWeights>(weights);
  return bind.finish(cpu::Linear{bind.count(count),
                                 bind.matrix(out, "out", packed.panels().outputs),
                                 bind.matrix(input, "input", packed.inputs()), &packed});
}

BoundOp encoder_layer(BoundOp op, const py::list& weights) {
  cpu::EncoderLayer layer{std::get<Recurrence>(op.body), {}};
  const int directions = layer.recurrence.directions;
  require(static_cast<int>(weights.size()) == directions, "weights", "needs one entry a direction");
  for (int direction = 0; direction < directions; ++direction) {
    const auto& packed = weights[direction].cast<const cpu::PackedWeights&>();
    require(packed.inputs() * directions == layer.recurrence.h.columns &&
                packed.panels().outputs * directions == layer.recurrence.hidden.columns,
            "weights", "has the wrong shape");
    layer.weights[direction] = &packed;
    op.owners.push_back(weights[direction]);
  }
  op.body = layer;
  return op;
}

BoundOp output(py::handle batch_object, int parity, Array features, py::handle weights,
               Array exact) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const auto& packed = bind.keep<cpu::PackedWeights>(weights);
  const int vocabulary = batch.rules.target_vocabulary;
  require(packed.panels().bias &&
              packed.panels().outputs == cpu::padded(vocabulary, packed.kernels().panel),
          "weights", "does not fit the vocabulary");
  cpu::Output op{batch.search(parity),
                 bind.matrix(features, "features", packed.inputs()),
                 &packed,
                 {},
                 vocabulary};
  require(!op.features.index, "features", "cannot be indexed");
  if (packed.is_int8()) op.exact = bind.table(exact, "exact", vocabulary, packed.inputs());
  return bind.finish(op, most_rows(batch));
}

}  // namespace

void register_ops(py::module_& module) {
  const py::none none;
  py::class_<BoundOp>(module, "Op");
  module.attr("LOGIT_TILE") = Select::kTile;
  module.def("start", &start, "batch"_a);
  module.attr("PRODUCT_ROWS") = Product::kMostRows;
  module.def("product", &product, "count"_a, "out"_a, "input"_a, "weights"_a, "groups"_a = 1);
  module.def("split", &split, "count"_a, "out"_a, "input"_a);
  module.def("combine", &combine, "count"_a, "out"_a, "terms"_a, "activation"_a = "none");
  module.def("cell", &cell, "count"_a, "kind"_a, "h"_a, "c"_a, "input"_a, "hidden"_a, "carried"_a);
  module.def("recurrence", &recurrence, "batch"_a, "kind"_a, "directions"_a, "outputs"_a, "h"_a,
             "c"_a, "input"_a, "input_bias"_a, "hidden"_a, "hidden_bias"_a);
  module.def("attend", &attend, "batch"_a, "parity"_a, "score"_a, "out"_a, "values"_a,
             "query"_a = py::list(), "keys"_a = none, "energy"_a = none, "addends"_a = py::list(),
             "activation"_a = "none", "weights"_a = none);
  module.def("select", &select_tokens, "batch"_a, "parity"_a, "logits"_a, "bias"_a, "tiles"_a);
  module.def("linear", &linear, "count"_a, "out"_a, "input"_a, "weights"_a);
  module.def("encoder_layer", &encoder_layer, "recurrence"_a, "weights"_a);
  module.def("output", &output, "batch"_a, "parity"_a, "features"_a, "weights"_a, "exact"_a);
}

}  // namespace pys2s::bindings
