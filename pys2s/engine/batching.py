"""Cuts a job into batches of similar length."""

from collections.abc import Iterator

from pys2s.engine.request import Request

# A batch of long sentences gets fewer of them, so that its buffers stay as small as any other's.
_TOKENS_PER_SENTENCE = 64
_MOST_HISTORY = 1 << 23
# Edits keep several times more for each token of each row.
_EDIT_COST = 4
_MOST_ATTENTION = 1 << 25


def split_into_batches(request: Request, most_sentences: int) -> Iterator[list[int]]:
    """The indices of each batch's sentences, the longest first."""
    lengths, limits, beam_size = (
        request.search.lengths,
        request.search.limits,
        request.mode.rules.beam_size,
    )
    # A prefix or a forced target can make a limit long, whatever its source.
    keys = list(map(max, lengths, limits)) if request.search.constraints else lengths
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=True)
    longest_limit, first = max(limits), 0
    while first < len(order):
        length = keys[order[first]]
        history = beam_size * (
            min(length, longest_limit) if request.search.constraints else limits[order[first]]
        )
        count = min(
            most_sentences,
            most_sentences * _TOKENS_PER_SENTENCE // length,
            _MOST_HISTORY // (history * (_EDIT_COST if request.mode.rules.edits else 1)),
        )
        if request.mode.keeps_attention:
            count = min(count, _MOST_ATTENTION // (history * length))
        yield order[first : first + max(count, 1)]
        first += max(count, 1)
