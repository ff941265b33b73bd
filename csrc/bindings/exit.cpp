// Lets the program exit cleanly while a daemon thread is in native code.
//
// Before version 3.14, Python ends such a thread by unwinding its stack when it asks for the GIL
// again. pybind11 asks in a destructor, where unwinding calls std::terminate. That holds for our
// module, SentencePiece's and torch's alike, so the remedy is a terminate handler. It does what
// Python 3.14 does: the thread sleeps until the process is gone.
#include <unistd.h>

#include <exception>
#include <thread>

#include "bindings/bound_op.h"

namespace pys2s::bindings {
namespace {

std::terminate_handler previous_handler;
std::thread::id exiting_thread;

[[noreturn]] void sleep_if_python_has_ended() {
  if (!Py_IsInitialized() && std::this_thread::get_id() != exiting_thread) {
    for (;;) pause();
  }
  previous_handler();
  std::abort();
}

}  // namespace

void register_exit_handler() {
  py::module_::import("atexit").attr("register")(py::cpp_function([] {
    exiting_thread = std::this_thread::get_id();
    previous_handler = std::set_terminate(sleep_if_python_has_ended);
  }));
}

}  // namespace pys2s::bindings
