// A fork-join thread pool, and a parallel loop over it.
#pragma once

#include <sys/types.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace pys2s::cpu {

// Helper threads that share one caller's work, such as the matmuls of a lone batch. A hand-over
// takes well under a microsecond while they spin; they sleep soon after the work stops. One caller
// at a time.
class ThreadPool {
 public:
  // OpenMP's GOMP_parallel, which calls a function on several threads.
  using Parallel = void (*)(void (*)(void*), void* data, unsigned threads, unsigned flags);

  // Starts `helpers` threads, or with `parallel` borrows a host library's. That library's threads
  // spin between its own calls, and would compete with ours for the cores.
  explicit ThreadPool(int helpers, Parallel parallel = nullptr);
  ~ThreadPool();

  int size() const { return size_; }  // the caller included

  // Calls work(part) for each part. The caller takes over any part that no helper has begun.
  // An exception from any part is thrown once they have all ended.
  template <class Work>
  void split(int parts, const Work& work) {
    run(
        parts, [](const void* erased, int part) { (*static_cast<const Work*>(erased))(part); },
        &work);
  }

 private:
  using Call = void (*)(const void*, int);
  class Helper;

  void run(int parts, Call call, const void* work);
  void run_on_helpers(int parts, Call call, const void* work);
  void run_on_host(int parts, Call call, const void* work);

  int size_;
  Parallel parallel_;
  std::vector<std::unique_ptr<Helper>> helpers_;
  pid_t process_;
};

// A parallel loop. Calls work(first, last) on ranges of `count` items, each of which costs about
// `cost` multiply-adds. `pool` may be null.
template <class Work>
void parallel_for(ThreadPool* pool, int count, int64_t cost, const Work& work) {
  // A helper's share must take longer than handing it over.
  constexpr int64_t kLeastCost = 1 << 17;
  const int parts = pool ? std::min<int64_t>({pool->size(), count, count * cost / kLeastCost}) : 1;
  if (parts < 2) return work(0, count);
  pool->split(parts, [&](int64_t part) { work(count * part / parts, count * (part + 1) / parts); });
}

}  // namespace pys2s::cpu
