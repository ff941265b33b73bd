// An op with checked arguments, as Python holds it.
#pragma once

#include <variant>
#include <vector>

#include "bindings/view.h"
#include "cpu/program.h"

namespace pys2s::bindings {

struct BoundOp {
  std::variant<Start, SmallMatmul, Split, Add, Normalize, Cell, CellBackward, Recurrence, Attend,
               AttendBackward, Edit, Blend, Select, TopK, Arrange, cpu::PackedMatmul,
               cpu::EncoderLayer, cpu::Output>
      body;
  int device;
  int64_t rows;  // the most that its buffers hold
  int sentences;
  bool all_float32;
  std::vector<py::object> owners;
};

// The op as one device's kind of op.
template <class DeviceOp>
DeviceOp narrow(const BoundOp& op) {
  return std::visit(
      [](const auto& body) -> DeviceOp {
        if constexpr (std::is_constructible_v<DeviceOp, decltype(body)>) {
          return body;
        } else {
          throw py::value_error("this op does not run on this device");
        }
      },
      op.body);
}

const cpu::Kernels& kernels_named(const std::string& isa);

void register_exit_handler();
void register_cpu(py::module_& module);
void register_ngram_searches(py::module_& module);
void register_training(py::module_& module);
void register_layer_ops(py::module_& module);
void register_search_ops(py::module_& module);

}  // namespace pys2s::bindings
