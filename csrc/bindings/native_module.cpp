// pys2s._native: batches, ops, and the CPU engine that runs them.
#include <pybind11/stl.h>

#include "bindings/binder.h"
#include "cpu/dispatch.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

const cpu::Kernels& kernels_named(const std::string& name) {
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw py::value_error("this CPU cannot run " + name);
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) names.push_back(kernels->name);
  return names;
}

std::unique_ptr<cpu::PackedWeights> pack(const std::string& isa, py::handle weights, bool int8,
                                         py::handle bias) {
  const View view(weights, "weights");
  require(view.device == kHost && view.matrix.type == Type::float32 && view.rows <= INT_MAX,
          "weights", "must be float32, on the host");
  // Beyond this, a sum of int8 products could overflow 32 bits.
  require(!int8 || view.matrix.columns <= 1 << 16, "weights", "is too wide for int8");
  Binder bind;
  const float* biases = bias.is_none() ? nullptr : bind.floats(bias, "bias", view.rows);
  require(bind.finish(Start{}).device == kHost, "bias", "must be on the host");
  return std::make_unique<cpu::PackedWeights>(kernels_named(isa), view.matrix, view.rows, biases,
                                              int8);
}

std::vector<cpu::Op> for_cpu(const std::vector<BoundOp>& ops) {
  std::vector<cpu::Op> bodies;
  for (const BoundOp& op : ops) {
    require(op.device == kHost && op.all_float32, "a CPU op", "needs float32 buffers on the host");
    bodies.push_back(narrow<cpu::Op>(op));
  }
  return bodies;
}

void run_ops(const std::string& isa, const std::vector<BoundOp>& ops, int repeats) {
  const std::vector<cpu::Op> bodies = for_cpu(ops);
  cpu::Runner runner(kernels_named(isa));
  const py::gil_scoped_release release;
  for (int i = 0; i < repeats; ++i) runner.run(bodies, nullptr);
}

struct BoundProgram {
  std::vector<std::vector<BoundOp>> owners;
  cpu::Program program;
};

BoundProgram make_program(const std::string& isa, const Batch& batch,
                          const std::vector<BoundOp>& prologue, const std::vector<BoundOp>& even,
                          const std::vector<BoundOp>& odd) {
  return {{prologue, even, odd},
          {kernels_named(isa), batch.search(0), for_cpu(prologue), for_cpu(even), for_cpu(odd)}};
}

void register_batch(py::module_& module) {
  py::class_<Capacity>(module, "Capacity").def(py::init<int, int, int, int, int64_t>());
  py::class_<Rules>(module, "Rules")
      .def(py::init<int, int, int, int, std::vector<int>, int, int, bool, bool>(), "beam_size"_a,
           "num_hypotheses"_a, "first_token"_a, "eos"_a, "banned"_a, "source_vocabulary"_a,
           "target_vocabulary"_a, "forced"_a, "distinct_parents"_a);
  py::class_<Batch>(module, "Batch")
      .def(py::init<const Capacity&, const Rules&, const py::function&>())
      .def_property_readonly("beam_size", [](const Batch& batch) { return batch.rules.beam_size; })
      .def_property_readonly("source_tokens",
                             [](const Batch& batch) { return batch.capacity.source_tokens; })
      .def("load", &Batch::load)
      .def("results", &Batch::results)
      .def("attention_offsets", &Batch::attention_offsets);
}

void register_cpu(py::module_& module) {
  module.def("instruction_sets", &instruction_sets);
  module.def("run", &run_ops, "isa"_a, "ops"_a, "repeats"_a = 1);
  py::class_<cpu::PackedWeights>(module, "PackedWeights")
      .def(py::init(&pack), "isa"_a, "weights"_a, "int8"_a, "bias"_a = py::none())
      .def("error", [](const cpu::PackedWeights& weights, float largest, float squared_norm) {
        return weights.error({largest / 127, squared_norm});
      });
  py::class_<cpu::Team>(module, "Team").def(py::init<int>());
  py::class_<BoundProgram>(module, "Program")
      .def(py::init(&make_program), py::keep_alive<1, 3>())
      .def(
          "run",
          [](BoundProgram& bound, bool restart, cpu::Team* team) {
            return bound.program.run(restart, team);
          },
          py::call_guard<py::gil_scoped_release>());
}

}  // namespace

PYBIND11_MODULE(_native, module) {
  register_batch(module);
  register_ops(module);
  register_cpu(module);
}

}  // namespace pys2s::bindings
