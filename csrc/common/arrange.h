// The Arrange op, which lays out a search's rows for a caller's model. Each sentence has a slot of
// equally many rows, so what the caller keeps for a sentence moves only when the last slot fills a
// finished one's place.
#pragma once

#include "common/ops.h"

namespace pys2s {

// Assigns sentences to slots, then writes the token and the parent of each of the caller's rows. A
// slot's spare rows repeat its first row.
template <class Threads>
PYS2S_DEVICE void arrange_rows(const Arrange& op) {
  const Search& search = op.search;
  const Rows& rows = search.current;
  const Counts counts = *rows.counts;
  if (Threads::lane() == 0) {
    Arrange::Summary summary = *op.summary;
    if (counts.step == 0) {
      summary = {0, counts.sentences, op.drops_finished ? 1 : search.beam_size};
      for (int slot = 0; slot < summary.slots; ++slot) op.slots[slot] = slot;
    }
    for (int slot = 0; op.drops_finished && summary.slots > counts.sentences;) {
      if (search.progress[op.slots[slot]].live) {
        ++slot;
      } else {
        op.slots[slot] = op.slots[--summary.slots];
      }
    }
    summary.live = counts.sentences;
    if (counts.rows > counts.sentences) summary.width = search.beam_size;
    *op.summary = *op.report = summary;
  }
  Threads::sync();
  const int width = op.summary->width;
  for (int caller_row = Threads::lane(); caller_row < op.summary->slots * width;
       caller_row += Threads::lanes()) {
    const BeamState progress = search.progress[op.slots[caller_row / width]];
    const int beam = caller_row % width,
              row = progress.first_row + (beam < progress.live ? beam : 0);
    if (beam < progress.live) op.place[row] = caller_row;
    if (progress.live) op.tokens[caller_row] = rows.token[row];
    op.parents[caller_row] =
        progress.live && counts.step ? op.old_place[rows.parent[row]] : caller_row;
  }
}

}  // namespace pys2s
