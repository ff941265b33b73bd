// Vectors that are aligned to cache lines, and helpers for sizing buffers.
#pragma once

#include <cstddef>
#include <new>
#include <vector>

namespace pys2s::cpu {

// Allocates on cache-line boundaries, since a vector load that straddles two lines costs double.
template <class T>
struct CacheLineAllocator {
  using value_type = T;
  static constexpr std::align_val_t kAlignment{64};

  CacheLineAllocator() = default;
  template <class U>
  CacheLineAllocator(const CacheLineAllocator<U>&) {}

  T* allocate(size_t size) { return static_cast<T*>(::operator new(size * sizeof(T), kAlignment)); }
  void deallocate(T* data, size_t) { ::operator delete(data, kAlignment); }
  bool operator==(const CacheLineAllocator&) const { return true; }
  bool operator!=(const CacheLineAllocator&) const { return false; }
};

template <class T>
using AlignedVector = std::vector<T, CacheLineAllocator<T>>;

// Grows a scratch vector to at least `size`, and returns its data. It never shrinks.
template <class Vector>
auto* grow_to(Vector& scratch, size_t size) {
  if (scratch.size() < size) scratch.resize(size);
  return scratch.data();
}

// Rounds `size` up to a multiple of `unit`.
inline int padded(int size, int unit) { return (size + unit - 1) / unit * unit; }

}  // namespace pys2s::cpu
