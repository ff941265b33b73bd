// Checks an op's arguments against each other, and keeps them alive.
#pragma once

#include <algorithm>
#include <climits>
#include <optional>

#include "bindings/batch.h"
#include "bindings/bound_op.h"

namespace pys2s::bindings {

using Array = py::handle;

// Converts a name to an enum. `names` are in the order of its values.
template <class Enum>
Enum choose(const std::string& value, std::initializer_list<const char*> names) {
  const auto found = std::find(names.begin(), names.end(), value);
  require(found != names.end(), value, "is not a known choice");
  return static_cast<Enum>(found - names.begin());
}

inline int64_t most_rows(const Batch& batch) {
  return int64_t{batch.capacity.sentences} * batch.rules.beam_size;
}

// Turns one op's Python arguments into pointers, and checks their devices, types and shapes. A
// matrix argument is an array, or a pair (array, index). The values of an index are trusted: the
// search itself writes them.
class Binder {
 public:
  static constexpr int kAnyWidth = -1;

  // Binds a matrix of the op's storage type, which the first such argument sets.
  Matrix matrix(py::handle argument, const char* name, int columns = kAnyWidth) {
    const Matrix matrix = any_matrix(argument, name, columns);
    require(matrix.type == type_.value_or(matrix.type), name, "differs in type from the others");
    type_ = matrix.type;
    return matrix;
  }

  Matrix float32_matrix(py::handle argument, const char* name, int columns = kAnyWidth) {
    const Matrix matrix = any_matrix(argument, name, columns);
    require(matrix.type == Type::float32, name, "must be float32");
    return matrix;
  }

  // Binds a matrix of any floating-point type.
  Matrix any_matrix(py::handle argument, const char* name, int columns = kAnyWidth) {
    const bool indexed = py::isinstance<py::tuple>(argument);
    View array = view(indexed ? py::object(argument[py::int_(0)]) : argument, name, columns);
    if (indexed) {
      const View index = integers(py::object(argument[py::int_(1)]), name);
      array.matrix.index = static_cast<const int*>(index.matrix.data);
      limit_rows(index.matrix.columns);
    } else if (!array.is_vector) {
      limit_rows(array.rows);
    }
    return array.matrix;
  }

  // Binds a matrix of at least `rows` rows, which the op's row count does not index.
  Matrix table(py::handle argument, const char* name, int64_t rows, int columns = kAnyWidth) {
    const View array = view(argument, name, columns);
    require(array.rows >= rows, name, "has too few rows");
    require(array.matrix.type == type_.value_or(array.matrix.type), name,
            "differs in type from the others");
    return array.matrix;
  }

  Sum sum(const py::list& terms, const char* name, int columns, size_t most = kMaxTerms) {
    require(terms.size() <= most, name, "has too many terms");
    Sum sum{};
    for (const py::handle term : terms) sum.terms[sum.size++] = matrix(term, name, columns);
    return sum;
  }

  // Binds a float32 vector of at least `least` elements.
  float* floats(py::handle argument, const char* name, int64_t least) {
    const View array = view(argument, name, kAnyWidth);
    require(array.is_vector && array.matrix.type == Type::float32, name,
            "must be a float32 vector");
    require(array.matrix.columns >= least, name, "is too short");
    return static_cast<float*>(array.matrix.data);
  }

  // Binds an int32 vector as room for `count` of T. If `shared`, it is on the host, whatever the
  // op's device.
  template <class T>
  T* int_buffer(py::handle argument, const char* name, int64_t count, bool shared = false) {
    const std::optional<int> device = device_;
    if (shared) device_ = kHost;
    const Matrix buffer = integers(argument, name).matrix;
    if (shared) device_ = device;
    require(buffer.columns * sizeof(int) >= count * sizeof(T), name, "is too short");
    require(reinterpret_cast<uintptr_t>(buffer.data) % alignof(T) == 0, name, "is misaligned");
    return static_cast<T*>(buffer.data);
  }

  // Returns a float32 op's body, and takes over its device, row limit and owners, to build another
  // op around it.
  template <class Body>
  Body extend(const BoundOp& op) {
    require(std::holds_alternative<Body>(op.body) && op.all_float32, "the op",
            "is of the wrong kind or type");
    use_device(op.device, "the op");
    limit_rows(op.rows);
    type_ = Type::float32;
    owners_ = op.owners;
    return std::get<Body>(op.body);
  }

  // Binds the buffer that holds the number of rows in use.
  const int* count(py::handle argument) {
    return static_cast<const int*>(integers(argument, "count").matrix.data);
  }

  const Batch& batch(py::handle argument) {
    const Batch& batch = keep<Batch>(argument);
    use_device(batch.device, "the batch");
    sentences_ = batch.capacity.sentences;
    return batch;
  }

  // Returns the C++ object behind an argument, and keeps it alive.
  template <class T>
  const T& keep(py::handle argument) {
    owners_.push_back(py::reinterpret_borrow<py::object>(argument));
    return argument.cast<const T&>();
  }

  // Returns the bound op, after checking that its buffers hold at least `rows` rows.
  template <class Body>
  BoundOp finish(const Body& body, int64_t rows = 0) {
    require(rows <= rows_, "a buffer", "has too few rows for the batch");
    return {body, device_.value_or(kHost), rows_, sentences_, all_float32_, std::move(owners_)};
  }

 private:
  View view(py::handle argument, const char* name, int columns) {
    const View array = owned(argument, name);
    require(array.matrix.type != Type::int32, name, "must hold floats");
    require(columns == kAnyWidth || array.matrix.columns == columns, name, "has the wrong width");
    all_float32_ &= array.matrix.type == Type::float32;
    return array;
  }

  View integers(py::handle argument, const char* name) {
    const View array = owned(argument, name);
    require(array.is_vector && array.matrix.type == Type::int32, name, "needs an int32 vector");
    return array;
  }

  // Views an array on the op's device, and keeps it alive.
  View owned(py::handle argument, const char* name) {
    const View array(argument, name);
    use_device(array.device, name);
    owners_.push_back(array.owner);
    return array;
  }

  void use_device(int device, const char* name) {
    require(device == device_.value_or(device), name, "is on another device than the others");
    device_ = device;
  }

  void limit_rows(int64_t rows) { rows_ = std::min(rows_, rows); }

  std::optional<Type> type_;
  std::optional<int> device_;
  int64_t rows_ = INT_MAX;
  int sentences_ = INT_MAX;
  bool all_float32_ = true;
  std::vector<py::object> owners_;
};

}  // namespace pys2s::bindings
