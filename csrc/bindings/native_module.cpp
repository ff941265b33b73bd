// pys2s._native: batches, ops, and the CPU engine that runs them.
#include <pybind11/stl.h>

#include "bindings/binder.h"
#include "cpu/dispatch.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) names.push_back(kernels->name);
  return names;
}

std::unique_ptr<cpu::PackedWeights> pack(const std::string& isa, py::handle weights,
                                         const std::string& format_name, py::handle bias) {
  const View view(weights, "weights");
  require(view.device == kHost && view.matrix.type == Type::float32 && view.rows <= INT_MAX,
          "weights", "must be float32, on the host");
  const auto format = choose<cpu::Format>(format_name, {"float32", "int16", "int8"});
  // Beyond this, a sum of int8 products could overflow 32 bits.
  require(format != cpu::Format::int8 || view.matrix.columns <= 1 << 16, "weights",
          "is too wide for int8");
  Binder bind;
  const float* biases = bias.is_none() ? nullptr : bind.floats(bias, "bias", view.rows);
  require(bind.finish(Start{}).device == kHost, "bias", "must be on the host");
  return std::make_unique<cpu::PackedWeights>(kernels_named(isa), view.matrix, view.rows, biases,
                                              format);
}

cpu::Op for_cpu(const BoundOp& op) {
  require(op.device == kHost && op.all_float32, "a CPU op", "needs float32 buffers on the host");
  cpu::Op body = narrow<cpu::Op>(op);
  const auto* product = std::get_if<Product>(&body);
  const auto* select = std::get_if<Select>(&body);
  const auto* top_k = std::get_if<TopK>(&body);
  require(!(product && product->groups > 1) && !(select && select->logits.bias) &&
              !(top_k && top_k->logits.bias),
          "this op", "was bound for CUDA");
  return body;
}

std::vector<cpu::Op> for_cpu(const py::sequence& ops) {
  std::vector<cpu::Op> bodies;
  bodies.reserve(ops.size());
  for (const py::handle op : ops) bodies.push_back(for_cpu(op.cast<const BoundOp&>()));
  return bodies;
}

// Overloads for the ops that have a row count, and for the others.
template <class Body>
auto rows_asked(const Body& body, int) -> decltype(+*body.count) {
  return *body.count;
}
int rows_asked(const CellBackward& body, int) { return *body.cell.count; }
template <class Body>
int rows_asked(const Body&, ...) {
  return 0;
}

void run_ops(cpu::Runner& runner, const py::tuple& ops, cpu::Team* team, int repeats) {
  const std::vector<cpu::Op> bodies = for_cpu(ops);
  for (size_t i = 0; i < bodies.size(); ++i) {
    const int rows = std::visit([](const auto& body) { return rows_asked(body, 0); }, bodies[i]);
    require(0 <= rows && rows <= ops[i].cast<const BoundOp&>().rows, "the op's buffers",
            "do not hold that many rows");
  }
  const py::gil_scoped_release release;
  for (int i = 0; i < repeats; ++i) runner.run(bodies, team);
}

struct BoundProgram {
  py::tuple owners;
  cpu::Program program;
};

BoundProgram make_program(const std::string& isa, const Batch& batch, const py::list& prologue,
                          const py::list& even, const py::list& odd) {
  return {py::tuple(prologue + even + odd),
          {kernels_named(isa), batch.search(0), for_cpu(prologue), for_cpu(even), for_cpu(odd)}};
}

Settings make_settings(float length_penalty, int min_length, const std::string& stopping,
                       float repetition_penalty, float coverage_penalty, int no_repeat_ngram_size,
                       float temperature, float top_p, int top_k, float phrase_length_penalty) {
  return {length_penalty,
          phrase_length_penalty,
          min_length,
          choose<Stopping>(stopping, {"usual", "early", "never"}),
          repetition_penalty,
          coverage_penalty,
          no_repeat_ngram_size,
          temperature,
          top_p,
          top_k};
}

void register_batch(py::module_& module) {
  py::class_<Capacity>(module, "Capacity").def(py::init<int, int, int, int, int64_t, int, int>());
  py::class_<Rules>(module, "Rules")
      .def(py::init<int, int, int, int, std::vector<int>, std::vector<int>, int, int, bool, bool,
                    bool, bool, bool>(),
           "beam_size"_a, "num_hypotheses"_a, "patience"_a, "first_token"_a, "eos"_a, "banned"_a,
           "source_vocabulary"_a, "target_vocabulary"_a, "distinct_parents"_a, "edits"_a = false,
           "phrases"_a = false, "coverage"_a = false, "sampling"_a = false);
  py::class_<Settings>(module, "Settings")
      .def(py::init(&make_settings), "length_penalty"_a = 1, "min_length"_a = 1,
           "stopping"_a = "usual", "repetition_penalty"_a = 1, "coverage_penalty"_a = 0,
           "no_repeat_ngram_size"_a = 0, "temperature"_a = 1, "top_p"_a = 1, "top_k"_a = 0,
           "phrase_length_penalty"_a = 0);
  py::class_<Batch>(module, "Batch")
      .def(py::init<const Capacity&, const Rules&, const py::function&>())
      .def_property_readonly("beam_size", [](const Batch& batch) { return batch.rules.beam_size; })
      .def_property_readonly("sampling", [](const Batch& batch) { return batch.rules.sampling; })
      .def_property_readonly("source_tokens",
                             [](const Batch& batch) { return batch.capacity.source_tokens; })
      .def("load", &Batch::load, "sources"_a, "limits"_a, "guides"_a = py::list(),
           "suppressed"_a = py::tuple(),
           "settings"_a = make_settings(1, 1, "usual", 1, 0, 0, 1, 1, 0, 0))
      .def("results", &Batch::results)
      .def("beams", &Batch::beams)
      .def("attention_offsets", &Batch::attention_offsets);
}

void register_cpu(py::module_& module) {
  module.def("instruction_sets", &instruction_sets);
  py::class_<cpu::PackedWeights>(module, "PackedWeights")
      .def(py::init(&pack), "isa"_a, "weights"_a, "format"_a, "bias"_a = py::none())
      .def("error", [](const cpu::PackedWeights& weights, float largest, float squared_norm) {
        return weights.error({largest / weights.kernels().bytes.levels, squared_norm});
      });
  py::class_<cpu::Team>(module, "Team").def(py::init<int>());
  py::class_<cpu::Runner>(module, "Runner")
      .def(py::init([](const std::string& isa) { return cpu::Runner(kernels_named(isa)); }))
      .def(
          "run",
          [](cpu::Runner& runner, const py::object& ops, cpu::Team* team, int repeats) {
            run_ops(runner, py::tuple(ops), team, repeats);
          },
          "ops"_a, "team"_a = nullptr, "repeats"_a = 1);
  py::class_<BoundProgram>(module, "Program")
      .def(py::init(&make_program), py::keep_alive<1, 3>())
      .def(
          "run",
          [](BoundProgram& bound, bool restart, cpu::Team* team, bool stepwise) {
            return bound.program.run(restart, team, stepwise);
          },
          "restart"_a, "team"_a, "stepwise"_a = false, py::call_guard<py::gil_scoped_release>());
}

}  // namespace

const cpu::Kernels& kernels_named(const std::string& name) {
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw py::value_error("this CPU cannot run " + name);
}

PYBIND11_MODULE(_native, module) {
  register_batch(module);
  register_layer_ops(module);
  register_search_ops(module);
  register_cpu(module);
  register_training(module);
  register_decoders(module);
}

}  // namespace pys2s::bindings
