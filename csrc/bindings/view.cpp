#include "bindings/view.h"

#include <pybind11/stl.h>

#include <climits>
#include <map>
#include <vector>

namespace pys2s::bindings {

void require(bool condition, const std::string& name, const char* problem) {
  if (!condition) throw py::value_error(name + " " + problem);
}

View::View(py::handle array, const std::string& name)
    : owner(py::reinterpret_borrow<py::object>(array)) {
  std::vector<py::ssize_t> shape, strides;
  std::string type;
  if (PyObject_CheckBuffer(array.ptr())) {
    const py::buffer_info info = py::reinterpret_borrow<py::buffer>(array).request();
    matrix.data = info.ptr;
    shape = info.shape;
    for (const py::ssize_t bytes : info.strides)
      strides.push_back(bytes % info.itemsize ? -1 : bytes / info.itemsize);
    type = info.format;
  } else {
    require(py::hasattr(array, "data_ptr"), name, "must be a numpy array or a torch tensor");
    matrix.data = reinterpret_cast<void*>(array.attr("data_ptr")().cast<uintptr_t>());
    shape = array.attr("shape").cast<std::vector<py::ssize_t>>();
    strides = array.attr("stride")().cast<std::vector<py::ssize_t>>();
    type = py::str(array.attr("dtype"));
    const bool on_gpu = array.attr("is_cuda").cast<bool>();
    require(on_gpu || array.attr("is_cpu").cast<bool>(), name, "must be on the CPU or on CUDA");
    if (on_gpu) device = array.attr("get_device")().cast<int>();
  }
  static const std::map<std::string, Type> types = {
      {"f", Type::float32},
      {"i", Type::int32},
      {"torch.float32", Type::float32},
      {"torch.float16", Type::float16},
      {"torch.bfloat16", Type::bfloat16},
      {"torch.int32", Type::int32},
  };
  require(types.count(type), name, "has an unsupported type");
  require(shape.size() == 1 || shape.size() == 2, name, "must have one or two dimensions");
  require(shape.front() > 0 && shape.back() > 0, name, "is empty");
  require(shape.back() <= INT_MAX, name, "is too wide");
  require((strides.back() == 1 || shape.back() == 1) && strides.front() >= 0, name,
          "must have contiguous rows");
  is_vector = shape.size() == 1;
  rows = is_vector ? 1 : shape.front();
  matrix.type = types.at(type);
  matrix.columns = static_cast<int>(shape.back());
  matrix.stride = is_vector ? 0 : strides.front();
}

}  // namespace pys2s::bindings
