// Builds a Transformer's own ops from Python arguments. See common/ops.h for what each does.
#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;
using Kind = MultiHeadArguments::Kind;

std::unique_ptr<cpu::KeyValues> make_key_values(int heads, int head_size, bool int16) {
  require(0 < heads && heads <= 1 << 12 && 0 < head_size && head_size <= 1 << 12, "the heads",
          "are out of range");
  return std::make_unique<cpu::KeyValues>(heads, head_size, int16);
}

BoundOp embed(py::handle batch_object, int parity, bool of_source, Array out, Array tokens,
              Array positions, float scale, int unplaced_token) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const Capacity& capacity = batch.capacity;
  Embed op{batch.search(parity), of_source, bind.matrix(out, "out")};
  op.tokens = bind.matrix(tokens, "tokens", op.out.columns);
  op.positions =
      bind.table(positions, "positions",
                 of_source ? capacity.longest_source : capacity.longest_limit, op.out.columns);
  require(op.tokens.index, "tokens", "must be indexed");
  op.scale = scale;
  op.unplaced_token = unplaced_token;
  return bind.finish(op, of_source ? capacity.source_tokens : most_rows(batch));
}

// Binds the arguments that both devices take alike. `width` is that of all the heads together.
MultiHeadArguments bind_heads(Binder& bind, const Batch& batch, int parity, const std::string& kind,
                              int heads, int width, Array out, const py::list& query, float scale,
                              Array bias, Array weights) {
  const Capacity& capacity = batch.capacity;
  MultiHeadArguments op{batch.search(parity),
                        choose<Kind>(kind, {"encoder", "memory", "cross", "decoder"}), heads};
  op.scale = scale;
  if (op.kind != Kind::memory) {
    op.out = bind.matrix(out, "out", width);
    require(!op.out.index, "out", "cannot be indexed");
    op.query = bind.sum(query, "query", width);
  }
  if (!bias.is_none()) {
    require(op.kind == Kind::encoder || op.kind == Kind::decoder, "bias", "is for self-attention");
    op.bias = bind.table(bias, "bias", heads);
    const int longest = op.kind == Kind::encoder ? capacity.longest_source : capacity.longest_limit;
    require(op.bias.columns / 2 >= longest + cpu::kPadding, "bias", "is too narrow");
  }
  if (!weights.is_none()) {
    require(op.kind == Kind::cross && capacity.attention > 0, "weights", "cannot be kept");
    op.weights = bind.floats(weights, "weights", capacity.attention);
  }
  return op;
}

int64_t rows_of(Kind kind, const Batch& batch) {
  const bool once_a_batch = kind == Kind::encoder || kind == Kind::memory;
  return once_a_batch ? batch.capacity.source_tokens : most_rows(batch);
}

// A `cross` op must run after the `memory` op with the same `stored`.
BoundOp multi_head(py::handle batch_object, int parity, const std::string& kind, py::handle stored,
                   Array out, const py::list& query, const py::list& keys, const py::list& values,
                   float scale, Array bias, Array weights) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  auto& cache = const_cast<cpu::KeyValues&>(bind.keep<cpu::KeyValues>(stored));
  const int heads = cache.layout.count, width = heads * cache.layout.size;
  cpu::MultiHead op{
      bind_heads(bind, batch, parity, kind, heads, width, out, query, scale, bias, weights),
      &cache};
  if (op.kind != Kind::cross) {
    op.keys = bind.sum(keys, "keys", width);
    op.values = bind.sum(values, "values", width);
  }
  return bind.finish(op, rows_of(op.kind, batch));
}

// `ancestors` has a buffer for the even steps and one for the odd steps.
BoundOp buffered_multi_head(py::handle batch_object, int parity, const std::string& kind, int heads,
                            int head_size, Array out, const py::list& query, const py::list& keys,
                            const py::list& values, float scale, Array bias, Array weights,
                            Array cache, const py::list& ancestors) {
  require(0 < heads && heads <= 1 << 12 && 0 < head_size &&
              head_size <= BufferedMultiHead::kLargestHead,
          "the heads", "are out of range");
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const Capacity& capacity = batch.capacity;
  const int width = heads * head_size;
  BufferedMultiHead op{
      bind_heads(bind, batch, parity, kind, heads, width, out, query, scale, bias, weights)};
  require(op.kind != Kind::memory, "memory", "is read where it is");
  if (op.kind == Kind::decoder) {
    op.keys = bind.sum(keys, "keys", width);
    op.values = bind.sum(values, "values", width);
    op.cache =
        bind.table(cache, "cache", int64_t{capacity.steps} * batch.rules.beam_size, 2 * width);
    require(ancestors.size() == 2, "ancestors", "needs two buffers");
    const int64_t ints = most_rows(batch) * capacity.longest_limit;
    op.ancestors = bind.int_buffer<int>(ancestors[parity], "ancestors", ints);
    op.old_ancestors = bind.int_buffer<int>(ancestors[1 - parity], "ancestors", ints);
  } else {
    require(keys.size() == 1 && values.size() == 1, "keys and values", "must be one term each");
    op.keys = {{bind.table(keys[0], "keys", capacity.source_tokens, width)}, 1};
    op.values = {{bind.table(values[0], "values", capacity.source_tokens, width)}, 1};
  }
  return bind.finish(op, rows_of(op.kind, batch));
}

}  // namespace

void register_transformer_ops(py::module_& module) {
  const py::none none;
  module.attr("BIAS_PADDING") = cpu::kPadding;
  py::class_<cpu::KeyValues>(module, "KeyValues")
      .def(py::init(&make_key_values), "heads"_a, "head_size"_a, "int16"_a)
      .def_readonly("token_bytes", &cpu::KeyValues::token_bytes);
  module.def("embed", &embed, "batch"_a, "parity"_a, "of_source"_a, "out"_a, "tokens"_a,
             "positions"_a, "scale"_a, "unplaced_token"_a);
  module.def("multi_head", &multi_head, "batch"_a, "parity"_a, "kind"_a, "stored"_a, "out"_a = none,
             "query"_a = py::list(), "keys"_a = py::list(), "values"_a = py::list(), "scale"_a = 1,
             "bias"_a = none, "weights"_a = none);
  module.attr("LARGEST_BUFFERED_HEAD") = BufferedMultiHead::kLargestHead;
  module.def("buffered_multi_head", &buffered_multi_head, "batch"_a, "parity"_a, "kind"_a,
             "heads"_a, "head_size"_a, "out"_a, "query"_a, "keys"_a, "values"_a, "scale"_a,
             "bias"_a = none, "weights"_a = none, "cache"_a = none, "ancestors"_a = py::list());
}

}  // namespace pys2s::bindings
