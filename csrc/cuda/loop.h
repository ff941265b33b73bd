// The token loop: replays CUDA graphs of two steps each, and polls between them.
#pragma once

#include <functional>
#include <map>

#include "common/search.h"

namespace pys2s::cuda {

constexpr int kStepsPerGraph = 2;

// Rounds a size up to one of four between each power of two and the next, so that few graphs serve
// every size.
int bucket(int size);

// Runs a search by replaying graphs, and moves to smaller ones as sentences finish.
class Loop {
 public:
  // Returns the cudaGraphExec_t of an even and an odd step for that many sentences.
  using Capture = std::function<uintptr_t(int sentences)>;

  Loop(const Search& search, int device, void* stream, Capture capture);
  ~Loop();

  // Decodes, and returns true when every sentence is done. `opening` is a graph that starts the
  // staged batch and takes its first two steps, or 0 to resume. Returns early after about 100 ms,
  // so that Python can handle Ctrl-C, and after every graph if `stepwise`.
  bool run(uintptr_t opening, bool stepwise);

 private:
  void submit(uintptr_t graph);
  // The graph for that many sentences, which is captured on first use.
  uintptr_t steps_for(int sentences);
  int count_live() const;

  const Search search_;
  const int device_;
  void* const stream_;
  const Capture capture_;
  std::map<int, uintptr_t> graphs_;
  void* events_[2] = {};
  int submitted_ = 0, completed_ = 0, live_ = 0;
};

}  // namespace pys2s::cuda
