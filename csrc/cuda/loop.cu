// Launches the decoding loop's CUDA graphs, and polls for finished sentences.
#include <chrono>

#include "cuda/launch.cuh"
#include "cuda/loop.h"

namespace pys2s::cuda {
namespace {

// Up to this many rows, spare rows cost less than an idle GPU, so the next graph is queued before
// the last one's count is known.
constexpr int kRowsQueuedAhead = 128;

}  // namespace

int bucket(int size) {
  int unit = 1;
  while (unit * 8 < size) unit *= 2;
  return blocks_for(size, unit) * unit;
}

Loop::Loop(const Search& search, int device, void* stream, Capture capture)
    : search_(search), device_(device), stream_(stream), capture_(std::move(capture)) {
  const DeviceGuard guard(device_);
  for (void*& event : events_) {
    check(cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t*>(&event), cudaEventDisableTiming));
  }
}

Loop::~Loop() {
  try {
    const DeviceGuard guard(device_);
    // Queued work may still write to buffers that are about to be freed.
    for (void* event : events_) {
      cudaEventSynchronize(static_cast<cudaEvent_t>(event));
      cudaEventDestroy(static_cast<cudaEvent_t>(event));
    }
  } catch (const std::runtime_error&) {
    // CUDA has shut down, or this is a forked child, so nothing is running.
  }
}

bool Loop::run(uintptr_t opening, bool stepwise) {
  const DeviceGuard guard(device_);
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  if (opening) {
    submitted_ = completed_ = 0;
    live_ = search_.staged.header->sentences;
    submit(opening);
  }
  while (live_ > 0) {
    const int depth = live_ * search_.beam_size <= kRowsQueuedAhead ? 2 : 1;
    while (submitted_ < completed_ + depth) submit(steps_for(bucket(live_)));
    check(cudaEventSynchronize(static_cast<cudaEvent_t>(events_[completed_++ % 2])));
    live_ = count_live();
    if (stepwise || std::chrono::steady_clock::now() > deadline) break;
  }
  return live_ == 0;
}

void Loop::submit(uintptr_t graph) {
  const auto stream = static_cast<cudaStream_t>(stream_);
  check(cudaGraphLaunch(reinterpret_cast<cudaGraphExec_t>(graph), stream));
  check(cudaEventRecord(static_cast<cudaEvent_t>(events_[submitted_++ % 2]), stream));
}

uintptr_t Loop::steps_for(int sentences) {
  uintptr_t& graph = graphs_[sentences];
  if (!graph) graph = capture_(sentences);
  return graph;
}

// Counts the sentences that are not done. A sentence that ends in a graph that is still running
// counts as live: its results may not have reached the host yet.
int Loop::count_live() const {
  const volatile Outcome* outcomes = search_.outcomes;
  int live = 0;
  for (int s = 0; s < search_.staged.header->sentences; ++s) {
    const int steps = outcomes[s].steps;
    if (steps == 0 || steps > completed_ * kStepsPerGraph) ++live;
  }
  return live;
}

}  // namespace pys2s::cuda
