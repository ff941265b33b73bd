// Runs a long native job on several threads, without the GIL, while Ctrl-C still stops it.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <thread>

#include "bindings/view.h"
#include "cpu/thread_pool.h"

namespace pys2s::bindings {

// Tells the threads of a job when to give up. Python runs signal handlers only on its main thread,
// so the thread that began the job takes the GIL now and then to let them run.
class Cancellation {
 public:
  // Whether the job should stop. Call it every millisecond or so, from any of the job's threads.
  bool requested() {
    if (!requested_ && std::this_thread::get_id() == caller_ && Clock::now() > next_check_) {
      const py::gil_scoped_acquire acquire;
      if (PyErr_CheckSignals() != 0) request();
      next_check_ = Clock::now() + kInterval;
    }
    return requested_;
  }

  void request() { requested_ = true; }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::milliseconds kInterval{100};

  const std::thread::id caller_ = std::this_thread::get_id();
  Clock::time_point next_check_ = Clock::now() + kInterval;
  std::atomic<bool> requested_{false};
};

// Processes `count` items on up to `threads` threads. Each thread calls make_work(cancelled) once,
// and then calls the result for each item that it takes. Raises what a signal handler raised, or
// the first exception of any thread.
template <class MakeWork>
void in_parallel(int count, int threads, const MakeWork& make_work) {
  Cancellation cancellation;
  const std::function<bool()> cancelled = [&] { return cancellation.requested(); };
  {
    const py::gil_scoped_release release;
    cpu::ThreadPool pool(std::clamp(threads, 1, std::max(count, 1)) - 1);
    std::atomic<int> next{0}, done{0};
    pool.split(pool.size(), [&](int part) {
      try {
        auto work = make_work(cancelled);
        for (int item; !cancelled() && (item = next++) < count; ++done) work(item);
      } catch (const std::exception&) {
        cancellation.request();
        throw;
      }
      // Part 0 is the caller's, which must keep checking for signals until the others have
      // finished.
      while (part == 0 && done < count && !cancelled())
        std::this_thread::sleep_for(std::chrono::microseconds(20));
    });
  }
  if (PyErr_Occurred()) throw py::error_already_set();
}

}  // namespace pys2s::bindings
