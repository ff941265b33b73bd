// Lays a search's rows out for a caller's model. Each sentence has a slot of equally many rows, so
// what the caller keeps for a sentence moves only when the last slot fills a finished one's place.
#pragma once

#include "common/ops.h"

namespace pys2s {

template <class Crew>
PYS2S_DEVICE void arrange_rows(const Arrange& op) {
  const Search& search = op.search;
  const Rows& rows = search.current;
  const Counts counts = *rows.counts;
  if (Crew::lane() == 0) {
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
  Crew::sync();
  const int width = op.summary->width;
  for (int given = Crew::lane(); given < op.summary->slots * width; given += Crew::lanes()) {
    const Progress progress = search.progress[op.slots[given / width]];
    const int beam = given % width, row = progress.first_row + (beam < progress.live ? beam : 0);
    if (beam < progress.live) op.place[row] = given;
    if (progress.live) op.tokens[given] = rows.token[row];
    op.parents[given] = progress.live && counts.step ? op.old_place[rows.parent[row]] : given;
  }
}

}  // namespace pys2s
