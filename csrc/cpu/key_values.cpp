#include "cpu/key_values.h"

#include <algorithm>

namespace pys2s::cpu {
namespace {

constexpr int kSlotsInBlock = 64;

HeadLayout make_layout(int heads, int size, bool int16) {
  const int scale_offset = padded(size * (int16 ? 2 : 4), 64);
  return {heads, size, int16, scale_offset, scale_offset + static_cast<int>(sizeof(float))};
}

}  // namespace

KeyValues::KeyValues(int heads, int head_size, bool int16)
    : layout(make_layout(heads, head_size, int16)),
      pair_bytes(2 * layout.bytes),
      token_bytes(heads * pair_bytes) {}

void KeyValues::reserve_source(int tokens) {
  if (tokens <= source_tokens_) return;
  source_tokens_ = 0;
  source_.reset();
  source_.reset(new char[tokens * token_bytes]);
  source_tokens_ = tokens;
}

void KeyValues::extend_hypotheses(const Search& search) {
  const int rows = search.current.counts->rows, step = search.current.counts->step;
  length_ = step + 1;
  paths_.swap(old_paths_);
  paths_.resize(int64_t{rows} * length_);
  std::fill(is_used_.begin(), is_used_.end(), false);
  for (int64_t row = 0; row < rows; ++row) {
    const int* inherited = old_paths_.data() + int64_t{search.current.parent[row]} * step;
    std::copy_n(inherited, step, &paths_[row * length_]);
    for (int t = 0; t < step; ++t) is_used_[inherited[t]] = true;
  }
  size_t slot = 0;
  for (int64_t row = 0; row < rows; ++row, ++slot) {
    while (slot < slots_.size() && is_used_[slot]) ++slot;
    if (slot == slots_.size()) add_slots();
    paths_[row * length_ + step] = slot;
  }
  tokens_.resize(paths_.size());
  std::transform(paths_.begin(), paths_.end(), tokens_.begin(), [&](int i) { return slots_[i]; });
}

void KeyValues::add_slots() {
  blocks_.push_back(std::unique_ptr<char[]>(new char[kSlotsInBlock * token_bytes]));
  is_used_.resize(slots_.size() + kSlotsInBlock);
  for (int i = 0; i < kSlotsInBlock; ++i) slots_.push_back(blocks_.back().get() + i * token_bytes);
}

}  // namespace pys2s::cpu
