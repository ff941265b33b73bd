// Packed weights, and the runners of ops on the CPU.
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

// `make` is called on whichever thread first needs the more precise weights, and must give the
// same ones.
cpu::PackedWeights::MakeFallback fallback_maker(const py::object& make) {
  if (make.is_none()) return {};
  return [make, kept = py::list()]() mutable {
    const py::gil_scoped_acquire acquire;
    const py::object fallback = make();
    kept.append(fallback);
    return fallback.cast<const cpu::PackedWeights*>();
  };
}

std::unique_ptr<cpu::PackedWeights> pack(const std::string& isa, py::handle weights,
                                         const std::string& format_name, py::handle bias,
                                         const py::object& fallback, bool relative_error,
                                         bool of_transformer) {
  const View view = on_host(weights, "weights");
  const auto format = choose<cpu::Format>(format_name, {"float32", "int16", "int8"});
  // Beyond this, a sum of int8 products could overflow 32 bits.
  require(format != cpu::Format::int8 || view.matrix.columns <= 1 << 16, "weights",
          "is too wide for int8");
  require(!of_transformer || view.matrix.columns < 1 << 16, "weights", "is too wide");
  const float* biases =
      bias.is_none() ? nullptr : row_of<float>(on_host(bias, "bias", 1, view.rows).matrix, 0);
  return std::make_unique<cpu::PackedWeights>(
      kernels_named(isa), view.matrix, view.rows, biases, format, fallback_maker(fallback),
      cpu::PackedWeights::Traits{relative_error, of_transformer});
}

cpu::Op for_cpu(const BoundOp& op) {
  require(op.device == kHost && op.all_float32, "a CPU op", "needs float32 buffers on the host");
  cpu::Op body = to_device_op<cpu::Op>(op);
  const auto* product = std::get_if<SmallMatmul>(&body);
  const auto* select = std::get_if<Select>(&body);
  const auto* top_k = std::get_if<TopK>(&body);
  const auto* blend = std::get_if<Blend>(&body);
  require(!(product && product->groups > 1) && !(blend && blend->bias) &&
              !(select && select->logits.bias) && !(top_k && top_k->logits.bias),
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

void run_ops(cpu::Runner& runner, const py::tuple& ops, cpu::ThreadPool* pool, int repeats) {
  const std::vector<cpu::Op> bodies = for_cpu(ops);
  for (size_t i = 0; i < bodies.size(); ++i) {
    const int rows = std::visit([](const auto& body) { return rows_asked(body, 0); }, bodies[i]);
    require(0 <= rows && rows <= ops[i].cast<const BoundOp&>().rows, "the op's buffers",
            "do not hold that many rows");
  }
  const py::gil_scoped_release release;
  for (int i = 0; i < repeats; ++i) runner.run(bodies, pool);
}

uint64_t checksum(const py::buffer& buffer) {
  const py::buffer_info bytes = buffer.request();
  require(bytes.ndim == 1 && bytes.itemsize == 1 && (bytes.size < 2 || bytes.strides[0] == 1),
          "a checksum", "takes contiguous bytes");
  static const cpu::Kernels& fastest = *cpu::supported_kernels().front();
  const py::gil_scoped_release release;
  return fastest.checksum(static_cast<const char*>(bytes.ptr), bytes.size);
}

struct BoundProgram {
  py::tuple owners;  // keeps the ops' buffers alive
  cpu::Program program;
};

BoundProgram make_program(const std::string& isa, const Batch& batch, const py::list& once_a_batch,
                          const py::list& even, const py::list& odd, float error_magnification) {
  return {py::tuple(once_a_batch + even + odd),
          {kernels_named(isa), batch.search(0), for_cpu(once_a_batch), for_cpu(even), for_cpu(odd),
           error_magnification}};
}

}  // namespace

const cpu::Kernels& kernels_named(const std::string& name) {
  for (const cpu::Kernels* kernels : cpu::supported_kernels()) {
    if (name == kernels->name) return *kernels;
  }
  throw py::value_error("this CPU cannot run " + name);
}

void register_cpu(py::module_& module) {
  module.def("instruction_sets", &instruction_sets);
  module.def("checksum", &checksum, "bytes"_a);
  py::class_<cpu::PackedWeights>(module, "PackedWeights")
      .def(py::init(&pack), "isa"_a, "weights"_a, "format"_a, "bias"_a = py::none(),
           "fallback"_a = py::none(), "relative_error"_a = false, "of_transformer"_a = false);
  py::class_<cpu::ThreadPool>(module, "ThreadPool")
      .def(py::init([](int helpers, uintptr_t parallel) {
             return std::make_unique<cpu::ThreadPool>(
                 helpers, reinterpret_cast<cpu::ThreadPool::Parallel>(parallel));
           }),
           "helpers"_a, "parallel"_a = 0);
  py::class_<cpu::Runner>(module, "Runner")
      .def(py::init([](const std::string& isa) { return cpu::Runner(kernels_named(isa)); }))
      .def(
          "run",
          [](cpu::Runner& runner, const py::object& ops, cpu::ThreadPool* pool, int repeats) {
            run_ops(runner, py::tuple(ops), pool, repeats);
          },
          "ops"_a, "pool"_a = nullptr, "repeats"_a = 1);
  py::class_<BoundProgram>(module, "Program")
      .def(py::init(&make_program), py::keep_alive<1, 3>())
      .def("restart", [](BoundProgram& bound, bool timed) { bound.program.restart(timed); })
      .def(
          "run",
          [](BoundProgram& bound, cpu::ThreadPool* pool, bool stepwise) {
            return bound.program.run(pool, stepwise);
          },
          "pool"_a, "stepwise"_a = false, py::call_guard<py::gil_scoped_release>())
      .def("seconds", [](const BoundProgram& bound) { return bound.program.seconds(); })
      .def("row_counts", [](BoundProgram& bound) {
        const cpu::RowCounts& counts = bound.program.row_counts();
        return py::dict("int16"_a = counts.int16, "int16_fallbacks"_a = counts.int16_fallbacks,
                        "screened"_a = counts.screened,
                        "screening_fallbacks"_a = counts.screening_fallbacks);
      });
}

}  // namespace pys2s::bindings
