"""Beam search in pure PyTorch, written to be fast: the baseline for our speed.

Batches are sorted by length, keys are projected once and shared by a sentence's beams, the first
step has one row a sentence, and finished sentences leave the batch.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pys2s.errors import ModelError
from pys2s.nn import Seq2Seq
from pys2s.nn.layers import Memory, State
from pys2s.options import DecodingOptions


class Candidates(NamedTuple):
    """Extensions of each sentence's beam, [sentences, count], the best first."""

    totals: Tensor
    parents: Tensor
    tokens: Tensor


class Finished(NamedTuple):
    """Each sentence's finished hypotheses so far."""

    scores: Tensor  # [sentences, beam × patience], the best first
    best: Tensor  # [sentences, limit]: the best one's ids, then -1


class TorchDecoder:
    """Runs a `Seq2Seq` with batched beam search in eager PyTorch."""

    def __init__(self, module: Seq2Seq, options: DecodingOptions, threads: int = 1) -> None:
        self.module, self.options, self.threads = module.eval(), options, threads
        self.device = module.decoder.embedding.weight.device
        config = module.config
        # Rows 0 and 1 are added to the first step's log-probabilities and to the others'.
        self.masks = torch.zeros(2, config.decoder.vocab_size, device=self.device)
        self.masks[:, config.banned_ids] = self.masks[0, config.eos_id] = -torch.inf
        self.banned = [mask.nonzero()[:, 0] for mask in self.masks]

    def translate(self, lines: Sequence[str], batch_size: int) -> list[str]:
        source, target = self.module.source_tokenizer, self.module.target_tokenizer
        if not source or not target:
            raise ModelError("this model has no tokenizers, so it cannot translate text")
        return target.decode(
            self.translate_ids(source.encode(lines, self.threads), batch_size), self.threads
        )

    @torch.inference_mode()
    def translate_ids(self, sources: list[list[int]], batch_size: int) -> list[list[int]]:
        """Returns each source's best output ids, decoding in batches sorted by length."""
        order = sorted((i for i, ids in enumerate(sources) if ids), key=lambda i: -len(sources[i]))
        results: list[list[int]] = [[] for _ in sources]
        for first in range(0, len(order), batch_size):
            indices = order[first : first + batch_size]
            batch = [sources[i] for i in indices]
            limits = [
                self.options.max_decoding_length or self.module.config.length_limit(len(ids))
                for ids in batch
            ]
            best = self.search(batch, limits)
            for index, ids, length in zip(
                indices, best.tolist(), (best >= 0).sum(1).tolist(), strict=True
            ):
                results[index] = ids[:length]
        return results

    def search(self, sources: list[list[int]], limits: list[int]) -> Tensor:
        """Returns the ids of each sentence's best hypothesis, padded with -1."""
        count, beam, device = len(sources), self.options.beam_size, self.device
        memory, state = self.encode(sources)
        embedded = self.module.first_input(count)
        totals = torch.zeros(count, 1, device=device)
        results = torch.full((count, max(limits)), -1, device=device)
        history = results[:, None].clone()
        finished_shape = (count, max(1, round(beam * self.options.patience)))
        finished = Finished(torch.full(finished_shape, -torch.inf, device=device), results.clone())
        limit = torch.tensor(limits, device=device)
        shortest = min(limits)
        alive = torch.arange(count, device=device)
        none_finished = True
        for step in range(max(limits)):
            log_probs, state = self.predict(embedded, state, memory)
            live = self.extend(log_probs.index_fill_(1, self.banned[step > 0], -torch.inf), totals)
            offsets = torch.arange(0, totals.numel(), totals.size(1), device=device)[:, None]
            none_finished = (
                none_finished
                and step + 1 < shortest
                and not (live.tokens == self.module.config.eos_id).any()
            )
            if none_finished:
                live = Candidates(*(part[:, :beam] for part in live))
            else:
                live, finished, done = self.settle(live, finished, history, limit == step + 1, step)
                if done.any():
                    results[alive] = finished.best
                    rows = (~done).nonzero()[:, 0]
                    if not len(rows):
                        break
                    live = Candidates(*(t[rows] for t in live))
                    finished = Finished(*(t[rows] for t in finished))
                    memory = Memory(*(t[rows] for t in memory))
                    alive, limit, offsets = alive[rows], limit[rows], offsets[rows]
            parents = (live.parents + offsets).flatten()
            state = [part.index_select(0, parents) for part in state]
            history = history.flatten(0, 1).index_select(0, parents).unflatten(0, live.tokens.shape)
            history[:, :, step] = live.tokens
            embedded = self.module.decoder.embedding(live.tokens.flatten())
            totals = live.totals
        return results

    def encode(self, sources: list[list[int]]) -> tuple[Any, State]:
        return self.module.encode(sources)

    def predict(self, embedded: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """Runs one decoder step. Returns the next token's log-probabilities, and the state."""
        features, state, _ = self.module.decoder.step(embedded, state, memory)
        return self.module.decoder.output(features).log_softmax(1, dtype=torch.float32), state

    def extend(self, log_probs: Tensor, totals: Tensor) -> Candidates:
        """Returns each sentence's 2 × beam best extensions. Overwrites `log_probs`."""
        vocabulary = log_probs.size(1)
        extended = log_probs.add_(totals.reshape(-1, 1)).view(len(totals), -1)
        best, places = extended.topk(min(2 * self.options.beam_size, extended.size(1)))
        return Candidates(best, places // vocabulary, places % vocabulary)

    def settle(
        self,
        candidates: Candidates,
        finished: Finished,
        history: Tensor,
        at_limit: Tensor,
        step: int | Tensor,
    ) -> tuple[Candidates, Finished, Tensor]:
        """Moves the candidates that end into `finished`, and keeps the best of the others.

        Returns the live candidates, the finished ones, and which sentences are done.
        """
        beam = self.options.beam_size
        divisor = (step + 1) ** self.options.length_penalty
        ends = (candidates.tokens == self.module.config.eos_id) | at_limit[:, None]
        scores = (candidates.totals / divisor).masked_fill(~ends, -torch.inf)[:, :beam]
        top, rank = scores.max(1, keepdim=True)
        parent = candidates.parents.gather(1, rank)[:, :, None].expand(-1, 1, history.size(2))
        here = torch.arange(history.size(2), device=self.device) == step
        ids = torch.where(here, candidates.tokens.gather(1, rank), history.gather(1, parent)[:, 0])
        finished = Finished(
            torch.cat([finished.scores, scores], 1).topk(finished.scores.size(1)).values,
            torch.where(top > finished.scores[:, :1], ids, finished.best),
        )
        totals, kept = candidates.totals.masked_fill(ends, -torch.inf).topk(min(beam, ends.size(1)))
        done = totals[:, 0] / divisor <= finished.scores[:, -1]
        return (
            Candidates(
                totals, candidates.parents.gather(1, kept), candidates.tokens.gather(1, kept)
            ),
            finished,
            done,
        )
