// An op with checked arguments, as Python holds it.
#pragma once

#include <variant>
#include <vector>

#include "bindings/view.h"
#include "cpu/program.h"

namespace pys2s::bindings {

// An op's arguments, with the limits that its buffers set and the Python objects that own them.
struct BoundOp {
  std::variant<Start, SmallMatmul, SplitBfloat16, Add, LayerNorm, Cell, CellBackward, Recurrence,
               Attend, AttendBackward, Edit, Blend, Select, TopK, Arrange, Embed, BufferedMultiHead,
               Expression, Indexing, KeepAttention, cpu::PackedMatmul, cpu::EncoderLayer,
               cpu::Output, cpu::MultiHead>
      body;
  int device;
  int64_t rows;  // the most that its buffers hold
  int sentences;
  bool all_float32;
  std::vector<py::object> owners;
};

// Converts the op to one device's variant of ops. Throws if that device lacks it.
template <class DeviceOp>
DeviceOp to_device_op(const BoundOp& op) {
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

// The kernels of an instruction set. Throws if this CPU cannot run it.
const cpu::Kernels& kernels_named(const std::string& isa);

// Each sets up one part of pys2s._native.
void register_exit_handler();
void register_cpu(py::module_& module);
void register_ngram_searches(py::module_& module);
void register_training(py::module_& module);
void register_layer_ops(py::module_& module);
void register_transformer_ops(py::module_& module);
void register_generic_ops(py::module_& module);
void register_search_ops(py::module_& module);

}  // namespace pys2s::bindings
