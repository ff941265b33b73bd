// The hash table that holds the tries of n-grams, words and phrases.
#pragma once

#include <cstdint>
#include <vector>

namespace pys2s {

// The edges of a tree, as a hash table from a node and a label to a child. The root is node 0.
class Edges {
 public:
  static constexpr int kNone = -1;

  // Returns the child, or kNone.
  int find(int node, int label) const { return slots_[place(node, label)].child; }

  // Returns the child, after adding it as node `fresh` if there was none.
  int find_or_add(int node, int label, int fresh) {
    if (2 * ++size_ > slots_.size()) grow();
    Slot& slot = slots_[place(node, label)];
    if (slot.child == kNone) slot = {node, label, fresh};
    if (slot.child != fresh) --size_;  // the edge was already there
    return slot.child;
  }

 private:
  struct Slot {
    int node = 0, label = 0, child = kNone;
  };

  // The slot that holds this edge, or the empty one where it belongs, by linear probing.
  size_t place(int node, int label) const {
    const uint64_t key =
        (uint64_t{static_cast<uint32_t>(node)} << 32) | static_cast<uint32_t>(label);
    size_t index = key * 0x9e3779b97f4a7c15 >> shift_;
    while (slots_[index].child != kNone &&
           (slots_[index].node != node || slots_[index].label != label)) {
      index = (index + 1) & (slots_.size() - 1);
    }
    return index;
  }

  void grow() {
    std::vector<Slot> old(2 * slots_.size());
    old.swap(slots_);
    --shift_;
    for (const Slot& slot : old) {
      if (slot.child != kNone) slots_[place(slot.node, slot.label)] = slot;
    }
  }

  std::vector<Slot> slots_ = std::vector<Slot>(16);
  size_t size_ = 0;
  int shift_ = 60;  // 64 - log2(slots)
};

}  // namespace pys2s
