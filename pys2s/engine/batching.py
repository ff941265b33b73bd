"""Cuts a request into batches of similar length, each within a budget of bytes."""

from collections.abc import Iterator

from pys2s import _native
from pys2s.devices.backend import Backend
from pys2s.engine.plan import Plan
from pys2s.engine.request import Mode, Request
from pys2s.graph.ops import KeyValues, Rows, SelfAttention

# The search keeps a back-pointer for each step of each hypothesis. Penalties and constraints also
# keep its tokens, and the tokens that they rank apart; see csrc/common/search.h.
_BYTES_PER_STEP = 4 * _native.INT_LAYOUT["Extension"]
_BYTES_PER_EDITED_STEP = 4 * _BYTES_PER_STEP


class MemoryBudget:
    """Works out how many sentences a batch has room for, from the buffers of a plan."""

    def __init__(self, plan: Plan, backend: Backend) -> None:
        self._per_sentence = plan.buffers.bytes_per_row(Rows.SENTENCE, backend.item_size)
        self._per_source_token = plan.buffers.bytes_per_row(Rows.SOURCE, backend.item_size)
        self._per_hypothesis = plan.buffers.bytes_per_row(Rows.HYPOTHESIS, backend.item_size)
        self._per_hypothesis += sum(backend.output_bytes(op.width) for op in plan.graph.outputs)
        self._per_cached_token = 0
        self._cached_share = backend.cached_share
        for op in plan.schedule.once_a_batch + plan.schedule.every_step:
            if isinstance(op, KeyValues):
                self._per_source_token += backend.cache_bytes(op.heads, op.head_size)
            elif isinstance(op, SelfAttention) and op.rows == Rows.HYPOTHESIS:
                self._per_cached_token += backend.cache_bytes(op.heads, op.head_size)
        # Every step reads the weights, which a large model can repay only with a large batch.
        self.bytes = max(backend.batch_bytes, plan.facts.parameters * backend.weight_size)

    def sentences(self, mode: Mode, length: int, limit: int) -> int:
        """Returns how many sentences of this source length and length limit fit; at least one."""
        per_step = _BYTES_PER_EDITED_STEP if mode.rules.edits else _BYTES_PER_STEP
        if mode.keeps_attention:
            per_step += 4 * length
        per_hypothesis = self._per_hypothesis + limit * per_step
        per_sentence = self._per_sentence + length * self._per_source_token
        per_sentence += (
            int(limit * max(mode.rules.beam_size, 2) * self._cached_share) * self._per_cached_token
        )
        return max(1, self.bytes // (per_sentence + mode.rules.beam_size * per_hypothesis))


def split_into_batches(
    request: Request, most_sentences: int, budget: MemoryBudget
) -> Iterator[list[int]]:
    """Yields the indices of each batch's sentences, the longest first."""
    lengths, limits = request.search.lengths, request.search.limits
    # A prefix or a forced target can make a limit long, whatever its source.
    keys = list(map(max, lengths, limits)) if request.search.constraints else lengths
    order = sorted(range(len(keys)), key=keys.__getitem__, reverse=True)
    first = 0
    while first < len(order):
        batch = order[first : first + most_sentences]
        longest_source = max(map(lengths.__getitem__, batch))
        longest_limit = max(map(limits.__getitem__, batch))
        batch = batch[: budget.sentences(request.mode, longest_source, longest_limit)]
        yield batch
        first += len(batch)
