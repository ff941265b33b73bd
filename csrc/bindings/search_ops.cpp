// Builds the ops of the search from Python arguments. See common/ops.h for what each does.
#include <pybind11/stl.h>

#include "bindings/binder.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

BoundOp start(py::handle batch) {
  Binder bind;
  return bind.finish(Start{bind.batch(batch).search(0)});
}

BoundOp edit(py::handle batch_object, int parity, Array weights, Array attention,
             Array continues_word) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  require(batch.rules.edits, "the batch", "takes no edits");
  Edit op{batch.search(parity)};
  if (!continues_word.is_none())
    op.continues_word =
        bind.int_buffer<uint32_t>(continues_word, "continues_word", op.search.edits.excluded_ints);
  if (batch.rules.coverage && attention.is_none()) {
    require(batch.capacity.attention > 0, "the batch", "has no room for attention");
    op.weights = bind.floats(weights, "weights", batch.capacity.attention);
  } else if (batch.rules.coverage) {
    op.attention = bind.float32_matrix(attention, "attention", batch.capacity.longest_source);
  }
  return bind.finish(op, most_rows(batch));
}

Blend::Kind blend_kind(const std::string& name) {
  return choose<Blend::Kind>(name, {"first", "mean", "fuse"});
}

BoundOp blend(Array count, const std::string& kind, Array out, Array base, Array logits, Array bias,
              float weight) {
  Binder bind;
  Blend op{bind.count(count), blend_kind(kind)};
  op.logits = bind.float32_matrix(logits, "logits");
  op.out = bind.float32_matrix(out, "out", op.logits.columns);
  if (op.kind != Blend::Kind::first) op.base = bind.float32_matrix(base, "base", op.logits.columns);
  if (!bias.is_none()) op.bias = bind.floats(bias, "bias", op.logits.columns);
  op.weight = weight;
  return bind.finish(op);
}

// Binds logits: plain for the CPU, or with a bias and `tiles` of scratch space for CUDA.
Logits bind_logits(Binder& bind, Array values, Array bias, Array tiles, bool normalise,
                   int64_t rows, int vocabulary) {
  if (tiles.is_none()) {
    require(bias.is_none(), "bias", "needs tiles");
    return {bind.float32_matrix(values, "logits", vocabulary), normalise};
  }
  const int width = cpu::padded(vocabulary, Logits::kTile);
  const Logits logits{bind.float32_matrix(values, "logits", width), normalise,
                      bind.floats(bias, "bias", width),
                      bind.floats(tiles, "tiles", rows * (width / Logits::kTile) * 2)};
  // The logits' rows and the bias need 16-byte alignment, and the tiles 8-byte.
  const auto address = [](const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); };
  const uintptr_t offsets = address(logits.values.data) | logits.values.stride * sizeof(float) |
                            address(logits.bias) | 2 * address(logits.tiles);
  require(offsets % 16 == 0, "a buffer", "is misaligned");
  return logits;
}

BoundOp select_tokens(py::handle batch_object, int parity, Array logits, Array bias, Array tiles,
                      bool normalise, Array own, Array weights) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const int64_t rows = most_rows(batch);
  const int vocabulary = batch.rules.target_vocabulary;
  Select op{batch.search(parity),
            bind_logits(bind, logits, bias, tiles, normalise, rows, vocabulary)};
  if (!own.is_none()) op.own = bind.float32_matrix(own, "own", vocabulary);
  if (batch.rules.sampling && op.logits.tiles)
    op.weights = bind.floats(weights, "weights", rows * op.logits.values.columns);
  return bind.finish(op, rows);
}

BoundOp top_k(Array logits, Array bias, Array tiles, int vocabulary, bool normalise, Array totals,
              int sentences, int beams, int wanted, Array best) {
  require(sentences > 0 && 0 < beams && beams <= kMaxBeamSize && 0 < wanted &&
              wanted <= 2 * kMaxBeamSize && 0 < vocabulary && vocabulary <= 1 << kTokenBits,
          "top-k", "takes up to 256 beams, 512 results and 8,388,608 tokens");
  Binder bind;
  const int64_t rows = int64_t{sentences} * beams;
  return bind.finish(TopK{bind_logits(bind, logits, bias, tiles, normalise, rows, vocabulary),
                          bind.floats(totals, "totals", rows), sentences, beams, wanted,
                          bind.int_buffer<Extension>(best, "best", int64_t{sentences} * wanted)},
                     rows);
}

BoundOp arrange(py::handle batch_object, int parity, bool drops_finished, Array slots, Array place,
                Array old_place, Array tokens, Array parents, Array summary, Array report) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const int64_t rows = most_rows(batch);
  return bind.finish(Arrange{
      batch.search(parity),
      drops_finished,
      bind.int_buffer<int>(slots, "slots", batch.capacity.sentences),
      bind.int_buffer<int>(place, "place", rows),
      bind.int_buffer<int>(old_place, "old_place", rows),
      bind.int_buffer<int64_t>(tokens, "tokens", rows),
      bind.int_buffer<int64_t>(parents, "parents", rows),
      bind.int_buffer<Arrange::Summary>(summary, "summary", 1),
      bind.int_buffer<Arrange::Summary>(report, "report", 1, true),
  });
}

// One model's output layer: features, packed weights, float32 weights, and the kind and weight of a
// Blend.
using Head = std::tuple<py::object, py::object, py::object, std::string, float>;

// Builds the CPU's Output op (cpu/output.h) for one model or an ensemble.
BoundOp output(py::handle batch_object, int parity, const std::vector<Head>& heads) {
  Binder bind;
  const Batch& batch = bind.batch(batch_object);
  const int vocabulary = batch.rules.target_vocabulary;
  cpu::Output op{batch.search(parity)};
  require(!heads.empty(), "heads", "is empty");
  for (const auto& [features, weights, exact, kind, weight] : heads) {
    const auto& packed = bind.keep<cpu::PackedWeights>(weights);
    cpu::Output::Head& head = op.heads.emplace_back();
    head = {bind.matrix(features, "features", packed.inputs()), &packed};
    require(packed.panels().bias && &packed.kernels() == &op.heads[0].weights->kernels() &&
                packed.panels().outputs == cpu::padded(vocabulary, packed.kernels().panel),
            "weights", "does not fit the vocabulary");
    require(!head.features.index, "features", "cannot be indexed");
    if (packed.format() == cpu::Format::int8 ||
        (packed.format() == cpu::Format::float32 && !exact.is_none()))
      head.exact = bind.table(exact, "exact", vocabulary, packed.inputs());
    head.blend.kind = blend_kind(kind);
    head.blend.weight = weight;
  }
  return bind.finish(op, most_rows(batch));
}

}  // namespace

void register_search_ops(py::module_& module) {
  const py::none none;
  module.attr("LOGIT_TILE") = Logits::kTile;
  module.def("start", &start, "batch"_a);
  module.def("edit", &edit, "batch"_a, "parity"_a, "weights"_a = none, "attention"_a = none,
             "continues_word"_a = none);
  module.def("blend", &blend, "count"_a, "kind"_a, "out"_a, "base"_a, "logits"_a, "bias"_a,
             "weight"_a);
  module.def("select", &select_tokens, "batch"_a, "parity"_a, "logits"_a, "bias"_a = none,
             "tiles"_a = none, "normalise"_a = true, "own"_a = none, "weights"_a = none);
  module.def("top_k", &top_k, "logits"_a, "bias"_a, "tiles"_a, "vocabulary"_a, "normalise"_a,
             "totals"_a, "sentences"_a, "beams"_a, "wanted"_a, "best"_a);
  module.def("arrange", &arrange, "batch"_a, "parity"_a, "drops_finished"_a, "slots"_a, "place"_a,
             "old_place"_a, "tokens"_a, "parents"_a, "summary"_a, "report"_a);
  module.def("output", &output, "batch"_a, "parity"_a, "heads"_a);
}

}  // namespace pys2s::bindings
