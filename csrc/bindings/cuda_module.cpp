// pys2s._cuda: launches the ops that pys2s._native binds. Importing it makes no CUDA call.
#include <pybind11/functional.h>

#include "bindings/batch.h"
#include "bindings/bound_op.h"
#include "cuda/kernels.h"
#include "cuda/loop.h"

namespace pys2s::bindings {
namespace {

using namespace pybind11::literals;

// Checks the device and the bounds against the op's buffers, and enqueues the op.
void launch(const BoundOp& op, int device, uintptr_t stream, int rows, int sentences, int step,
            int length) {
  if (op.device != device) throw py::value_error("the op's buffers are on another device");
  if (rows < 1 || rows > op.rows || sentences < 1 || sentences > op.sentences || step < 0) {
    throw py::value_error("the op's buffers do not hold that many rows");
  }
  cuda::run(to_device_op<cuda::Op>(op), device,
            {rows, sentences, step, length, reinterpret_cast<void*>(stream)});
}

}  // namespace

PYBIND11_MODULE(_cuda, module) {
  module.def("launch", &launch, "op"_a, "device"_a, "stream"_a, "rows"_a, "sentences"_a,
             "step"_a = 0, "length"_a = 0);
  module.attr("STEPS_PER_GRAPH") = cuda::kStepsPerGraph;
  module.def("probe", &cuda::probe, "device"_a);
  module.def("new_stream", &cuda::new_stream, "device"_a);
  module.def("bucket", &cuda::bucket);
  py::class_<cuda::Loop>(module, "Loop", py::module_local())
      .def(py::init(
               [](const Batch& batch, int device, uintptr_t stream, cuda::Loop::Capture capture) {
                 return std::make_unique<cuda::Loop>(
                     batch.search(0), device, reinterpret_cast<void*>(stream), std::move(capture));
               }),
           py::keep_alive<1, 2>())
      .def("run", &cuda::Loop::run, py::call_guard<py::gil_scoped_release>());
}

}  // namespace pys2s::bindings
