// Binds the CPU's matmuls and loss for training. They run at once, not as bound ops, since their
// buffers change with every call.
#include <numeric>

#include "bindings/bound_op.h"
#include "cpu/training_matmul.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace pys2s::bindings {
namespace {

float* optional_vector(py::handle array, const char* name, int size) {
  return array.is_none() ? nullptr : static_cast<float*>(on_host(array, name, 1, size).matrix.data);
}

void pack_matrix(cpu::TrainingMatmul& matmul, py::handle matrix, bool by_columns, py::handle bias,
                 cpu::ThreadPool* pool) {
  const View view = on_host(matrix, "matrix");
  const float* biases = optional_vector(bias, "bias", by_columns ? view.matrix.columns : view.rows);
  const py::gil_scoped_release release;
  matmul.pack(view.matrix, view.rows, by_columns, biases, pool);
}

void multiply(const cpu::TrainingMatmul& matmul, py::handle out, py::handle input, bool adds,
              cpu::ThreadPool* pool) {
  const View x = on_host(input, "input", kAny, matmul.depth());
  const View result = on_host(out, "out", x.rows, matmul.outputs());
  const py::gil_scoped_release release;
  matmul.multiply(result.matrix, x.matrix, x.rows, adds, pool);
}

void multiply_columns(const cpu::TrainingMatmul& matmul, py::handle out, py::handle input,
                      py::handle sums, bool adds, cpu::ThreadPool* pool) {
  const View x = on_host(input, "input", matmul.depth(), kAny);
  const View result = on_host(out, "out", x.matrix.columns, matmul.outputs());
  float* totals = optional_vector(sums, "sums", x.matrix.columns);
  const py::gil_scoped_release release;
  matmul.multiply_columns(result.matrix, x.matrix, totals, adds, pool);
}

// Returns the sum of the rows' label-smoothed losses, and overwrites the logits with the gradient.
double cross_entropy(const std::string& isa, py::handle logits, py::handle targets, float smoothing,
                     cpu::ThreadPool* pool) {
  const cpu::Kernels& kernels = kernels_named(isa);
  const View view = on_host(logits, "logits");
  const int rows = view.rows, size = view.matrix.columns;
  const int* ids = row_of<int>(on_host(targets, "targets", 1, rows, Type::int32).matrix, 0);
  for (int row = 0; row < rows; ++row)
    require(0 <= ids[row] && ids[row] < size, "a target", "is not in the vocabulary");
  const py::gil_scoped_release release;
  std::vector<float> losses(rows);
  cpu::parallel_for(pool, rows, int64_t{16} * size, [&](int first, int last) {
    for (int row = first; row < last; ++row)
      losses[row] =
          kernels.cross_entropy(row_of<float>(view.matrix, row), size, ids[row], smoothing);
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

// Tells glibc to keep freed memory. Otherwise it hands each batch's large tensors back to the
// system, and the next batch faults their pages in again.
void keep_freed_memory() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
#endif
}

}  // namespace

void register_training(py::module_& module) {
  py::class_<cpu::TrainingMatmul>(module, "TrainingMatmul")
      .def(py::init([](const std::string& isa, bool int16) {
        return cpu::TrainingMatmul(kernels_named(isa), int16);
      }))
      .def("pack", &pack_matrix)
      .def("multiply", &multiply)
      .def("multiply_columns", &multiply_columns);
  module.def("has_fast_int16",
             [](const std::string& isa) { return kernels_named(isa).fast_int16; });
  module.def("cross_entropy", &cross_entropy);
  module.def("keep_freed_memory", &keep_freed_memory);
}

}  // namespace pys2s::bindings
