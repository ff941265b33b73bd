// The token loop: replays CUDA graphs of two steps each, and polls between them.
#pragma once

#include <functional>
#include <map>

#include "common/search.h"

namespace pys2s::cuda {

constexpr int kStepsPerGraph = 2;

// Rounds up to one of four sizes in each octave, so that few graphs serve every size.
int bucket(int size);

class Loop {
 public:
  // Returns the cudaGraphExec_t of an even and an odd step for that many sentences.
  using Capture = std::function<uintptr_t(int sentences)>;

  Loop(const Search& search, int device, void* stream, Capture capture);
  ~Loop();

  // `opening` is a graph that starts the staged batch and takes its first two steps, or 0 to go on.
  // True when every sentence is done. Returns early now and then, so that Ctrl-C is heard,
  // and after every graph if `stepwise`.
  bool run(uintptr_t opening, bool stepwise);

 private:
  void submit(uintptr_t graph);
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
