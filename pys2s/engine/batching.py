"""Cuts a job into batches of similar length."""

from collections.abc import Iterator

from pys2s.engine.workspace import Job

# A batch of long sentences gets fewer of them, so that its buffers stay as small as any other's.
_TOKENS_PER_SENTENCE = 64
_MOST_HISTORY = 1 << 23
_MOST_ATTENTION = 1 << 25


def split_job(job: Job, most_sentences: int) -> Iterator[list[int]]:
    """The indices of each batch's sentences, the longest first."""
    lengths, limits = job.lengths()
    longest_limit = max(limits)
    keys = list(map(max, lengths, limits)) if job.mode.forced else lengths
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=True)
    first = 0
    while first < len(order):
        length = keys[order[first]]
        limit = min(length, longest_limit) if job.mode.forced else limits[order[first]]
        history = limit * job.mode.beam_size
        count = min(
            most_sentences,
            most_sentences * _TOKENS_PER_SENTENCE // length,
            _MOST_HISTORY // history,
        )
        if job.mode.attention:
            count = min(count, _MOST_ATTENTION // (history * length))
        yield order[first : first + max(count, 1)]
        first += max(count, 1)
