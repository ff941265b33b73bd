// The thread pool's helper threads, and its use of a host library's OpenMP threads.
#include "cpu/thread_pool.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>

namespace pys2s::cpu {

// A thread that runs one fixed part of each job. It spins for kSpinTime after a job, then sleeps.
class alignas(128) ThreadPool::Helper {
 public:
  explicit Helper(int part) : part_(part), thread_([this] { serve(); }) {}

  ~Helper() {
    publish(State::stopped);
    thread_.join();
  }

  // Makes a job available to the thread.
  void offer(Call call, const void* work) {
    call_ = call;
    work_ = work;
    publish(State::offered);
  }

  // Waits for the part to end, or runs it here if the thread has not begun it.
  void finish() {
    if (claim(State::idle)) return call_(work_, part_);
    for (int spins = 0; state_ != State::idle; ++spins) {
      if (spins > kSpinsPerYield) std::this_thread::yield();
    }
  }

 private:
  enum class State { idle, offered, taken, stopped };
  static constexpr int kSpinsPerYield = 1 << 14;
  static constexpr std::chrono::microseconds kSpinTime{200};

  // Takes the offered part. Returns false if there is none, or the other side took it first.
  bool claim(State next) {
    State expected = State::offered;
    return state_.compare_exchange_strong(expected, next);
  }

  // Sets the state, and wakes the thread if it is asleep.
  void publish(State state) {
    state_ = state;
    if (!asleep_.exchange(false)) return;
    const std::lock_guard lock(mutex_);
    woken_.notify_one();
  }

  void await_work() {
    const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
    for (int spins = 1; state_ == State::idle; ++spins) {
      if (spins % kSpinsPerYield) continue;
      if (std::chrono::steady_clock::now() < deadline) {
        std::this_thread::yield();
        continue;
      }
      std::unique_lock lock(mutex_);
      asleep_ = true;
      woken_.wait(lock, [this] { return !asleep_ || state_ != State::idle; });
      return;
    }
  }

  void serve() {
    while (state_ != State::stopped) {
      await_work();
      if (!claim(State::taken)) continue;
      call_(work_, part_);
      state_ = State::idle;
    }
  }

  std::atomic<State> state_{State::idle};
  std::atomic<bool> asleep_{false};
  Call call_ = nullptr;
  const void* work_ = nullptr;
  const int part_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::thread thread_;
};

ThreadPool::ThreadPool(int helpers, Parallel parallel)
    : size_(helpers + 1), parallel_(parallel), process_(getpid()) {
  try {
    for (int part = 1; !parallel && part <= helpers; ++part)
      helpers_.push_back(std::make_unique<Helper>(part));
  } catch (const std::system_error&) {
    // The system has no room for more threads, and fewer give the same results.
    size_ = helpers_.size() + 1;
  }
}

ThreadPool::~ThreadPool() {
  if (getpid() == process_) return;
  // A forked child has none of the threads, and would wait for them for ever.
  for (auto& helper : helpers_) static_cast<void>(helper.release());
}

// Runs the parts on the host library's OpenMP threads.
void ThreadPool::run_on_host(int parts, Call call, const void* work) {
  // OpenMP orders the threads' start and end. This counter shows that order to a sanitizer.
  static std::atomic<unsigned> sync_counter{0};
  struct Job {
    std::atomic<int> left;
    Call call;
    const void* work;
  } job{{parts}, call, work};
  const auto take = [](void* erased) {
    ++sync_counter;
    Job& job = *static_cast<Job*>(erased);
    for (int part; (part = --job.left) >= 0;) job.call(job.work, part);
    ++sync_counter;
  };
  ++sync_counter;
  // It may start fewer threads than it is asked for. Asking for fewer would end some of its own.
  parallel_(take, &job, size_, 0);
  ++sync_counter;
}

void ThreadPool::run(int parts, Call call, const void* work) {
  // An exception that left a helper would end the process, and one that left the caller would free
  // what the helpers are still using. So the first is kept until all have finished.
  struct Guarded {
    Call call;
    const void* work;
    mutable std::atomic<bool> failed{false};
    mutable std::exception_ptr error{};
  } guarded{call, work};
  const Call catching = [](const void* erased, int part) {
    const Guarded& job = *static_cast<const Guarded*>(erased);
    try {
      job.call(job.work, part);
    } catch (const std::exception&) {
      if (!job.failed.exchange(true)) job.error = std::current_exception();
    }
  };
  if (parallel_) {
    run_on_host(parts, catching, &guarded);
  } else {
    run_on_helpers(parts, catching, &guarded);
  }
  if (guarded.error) std::rethrow_exception(guarded.error);
}

void ThreadPool::run_on_helpers(int parts, Call call, const void* work) {
  for (int part = 1; part < parts; ++part) helpers_[part - 1]->offer(call, work);
  call(work, 0);
  for (int part = 1; part < parts; ++part) helpers_[part - 1]->finish();
}

}  // namespace pys2s::cpu
