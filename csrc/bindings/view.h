// The one place where a Python array becomes a pointer.
#pragma once

#include <pybind11/pybind11.h>

#include <string>
#include <string_view>

#include "common/matrix.h"

namespace pys2s::bindings {

namespace py = pybind11;

constexpr int kHost = -1;  // the CPU, as a device number

// A numpy array or torch tensor of one or two dimensions, with contiguous rows. One dimension is a
// single row with a stride of 0.
struct View {
  View(py::handle array, const char* name);

  Matrix matrix{};
  int64_t rows = 1;
  bool is_vector = false;
  int device = kHost;
  py::object owner;
};

constexpr int kAny = -1;

// A view that must be on the host, with this type and shape.
View on_host(py::handle array, const char* name, int64_t rows = kAny, int columns = kAny,
             Type type = Type::float32);

// Throws ValueError("name problem") unless the condition holds.
void require(bool condition, std::string_view name, const char* problem);

}  // namespace pys2s::bindings
