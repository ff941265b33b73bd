// Reads the pointer, type and shape of a numpy array or a torch tensor, without linking libtorch.
#include "bindings/view.h"

#include <climits>
#include <optional>

namespace pys2s::bindings {
namespace {

// An array's type and shape, with strides in elements. An unsupported type is left empty.
struct Layout {
  std::optional<Type> type;
  py::ssize_t dimensions = 0, shape[2] = {}, strides[2] = {};
};

// Reads an array through the buffer protocol, and sets the view's pointer.
Layout read_buffer(py::handle array, View& view) {
  const py::buffer_info info = py::reinterpret_borrow<py::buffer>(array).request();
  view.matrix.data = info.ptr;
  Layout layout{std::nullopt, info.ndim};
  if (info.format == "f") layout.type = Type::float32;
  if (info.format == "i") layout.type = Type::int32;
  for (int axis = 0; axis < info.ndim && axis < 2; ++axis) {
    const py::ssize_t bytes = info.strides[axis];
    layout.shape[axis] = info.shape[axis];
    layout.strides[axis] = bytes % info.itemsize ? -1 : bytes / info.itemsize;
  }
  return layout;
}

// Reads a tensor through its Python attributes, and sets the view's pointer and device. Training
// binds thousands of tensors a batch, so names are made once and types compared as objects.
Layout read_tensor(py::handle tensor, const char* name, View& view) {
  const auto intern = [](const char* text) { return py::handle(PyUnicode_InternFromString(text)); };
  static const py::handle data_ptr = intern("data_ptr"), shape = intern("shape"),
                          stride = intern("stride"), dtype = intern("dtype"),
                          is_cpu = intern("is_cpu");
  static const py::handle types = py::dict().release();
  require(py::hasattr(tensor, data_ptr), name, "must be a numpy array or a torch tensor");
  if (types.cast<py::dict>().empty()) {
    const py::module_ torch = py::module_::import("torch");
    int type = 0;
    for (const char* each : {"float32", "float16", "bfloat16", "int32"})
      types[torch.attr(each)] = type++;
  }
  if (!tensor.attr(is_cpu).cast<bool>()) {
    require(tensor.attr("is_cuda").cast<bool>(), name, "must be on the CPU or on CUDA");
    view.device = tensor.attr("get_device")().cast<int>();
  }
  view.matrix.data = reinterpret_cast<void*>(tensor.attr(data_ptr)().cast<uintptr_t>());
  const py::tuple sizes = tensor.attr(shape), strides = tensor.attr(stride)();
  Layout layout{std::nullopt, static_cast<py::ssize_t>(sizes.size())};
  if (const py::handle type = PyDict_GetItem(types.ptr(), tensor.attr(dtype).ptr()))
    layout.type = static_cast<Type>(type.cast<int>());
  for (int axis = 0; axis < layout.dimensions && axis < 2; ++axis) {
    layout.shape[axis] = sizes[axis].cast<py::ssize_t>();
    layout.strides[axis] = strides[axis].cast<py::ssize_t>();
  }
  return layout;
}

}  // namespace

void require(bool condition, std::string_view name, const char* problem) {
  if (!condition) throw py::value_error(std::string(name) + " " + problem);
}

View on_host(py::handle array, const char* name, int64_t rows, int columns, Type type) {
  View view(array, name);
  require(view.device == kHost && view.matrix.type == type, name, "has the wrong type or device");
  require((rows == kAny ? view.rows <= INT_MAX : view.rows == rows) &&
              (columns == kAny || view.matrix.columns == columns),
          name, "has the wrong shape");
  return view;
}

View::View(py::handle array, const char* name) : owner(py::reinterpret_borrow<py::object>(array)) {
  const auto [type, dimensions, shape, strides] = PyObject_CheckBuffer(array.ptr())
                                                      ? read_buffer(array, *this)
                                                      : read_tensor(array, name, *this);
  require(type.has_value(), name, "has an unsupported type");
  require(dimensions == 1 || dimensions == 2, name, "must have one or two dimensions");
  const py::ssize_t columns = shape[dimensions - 1];
  require(shape[0] > 0 && columns > 0, name, "is empty");
  require(columns <= INT_MAX, name, "is too wide");
  require((strides[dimensions - 1] == 1 || columns == 1) && strides[0] >= 0, name,
          "must have contiguous rows");
  is_vector = dimensions == 1;
  rows = is_vector ? 1 : shape[0];
  matrix.type = *type;
  matrix.columns = static_cast<int>(columns);
  matrix.stride = is_vector ? 0 : strides[0];
}

}  // namespace pys2s::bindings
