"""What a PyTorch user would write for the jobs other than plain beam search."""

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pys2s import DecodingOptions
from pys2s.nn import Seq2Seq
from pys2s.nn.layers import Memory, State
from pys2s.nn.seq2seq import pad
from pys2s.speed.baseline import TorchDecoder
from pys2s.training.batches import packing


class OnePath(TorchDecoder):
    """Greedy search and sampling, without a beam's bookkeeping."""

    def search(self, sources: list[list[int]], limits: list[int]) -> Tensor:
        module, count = self.module, len(sources)
        memory, state = module.encode(sources)
        results = torch.full((count, max(limits)), -1)
        limit = torch.tensor(limits)
        embedded = module.first_input(count)
        alive = torch.arange(count)
        for step in range(max(limits)):
            features, state, _ = module.decoder.step(embedded, state, memory)
            logits = module.decoder.output(features)
            tokens = self._choose(logits.index_fill_(1, self.banned[step > 0], -torch.inf))
            results[alive, step] = tokens
            going = (tokens != module.config.eos_id) & (limit > step + 1)
            if not going.all():
                if not going.any():
                    break
                alive, tokens, limit, *state = (t[going] for t in (alive, tokens, limit, *state))
                if memory is not None:
                    memory = Memory(*(part[going] for part in memory))
            embedded = module.decoder.embedding(tokens)
        return results

    def _choose(self, logits: Tensor) -> Tensor:
        """Returns each row's best token, or a sampled one."""
        options, tokens = self.options, None
        if not options.sampling:
            return logits.max(1).indices
        if options.sampling_topk:
            logits, tokens = logits.topk(options.sampling_topk)
        elif options.sampling_topp:
            logits, tokens = logits.sort(descending=True)
        # This is several times faster than torch.multinomial.
        sums = (logits / (options.sampling_temperature or 1)).softmax(1).cumsum(1)
        draws = torch.rand(len(sums), 1) * sums[:, -1:] * (options.sampling_topp or 1)
        places = torch.searchsorted(sums, draws)
        return (places if tokens is None else tokens.gather(1, places))[:, 0]


class Blending(TorchDecoder):
    """Beam search with a second model: a copy in an ensemble, or a language model."""

    def __init__(self, module: Seq2Seq, other: Seq2Seq, lm_weight: float | None) -> None:
        super().__init__(module, DecodingOptions())
        self._other, self._lm_weight = other, lm_weight

    def encode(self, sources: list[list[int]]) -> tuple[Any, State]:
        memory, state = self.module.encode(sources)
        _, others = self._other.encode(sources)
        self._own_parts = len(state)
        return memory, state + others

    def predict(self, embedded: Tensor, state: State, memory: Memory) -> tuple[Tensor, State]:
        """Blends both models' log-probabilities. The second reuses the embeddings and memory."""
        log_probs, own = super().predict(embedded, state[: self._own_parts], memory)
        features, others, _ = self._other.decoder.step(embedded, state[self._own_parts :], memory)
        second = self._other.decoder.output(features).log_softmax(1)
        if self._lm_weight:
            return log_probs.add_(second, alpha=self._lm_weight), own + others
        return log_probs.logaddexp(second).sub_(math.log(2)), own + others


@torch.inference_mode()
def score(
    module: Seq2Seq, sources: Sequence[str], targets: Sequence[str], size: int
) -> list[float]:
    """Returns each target's log-probability, by teacher forcing on packed batches of `size`."""
    assert module.source_tokenizer and module.target_tokenizer
    source_ids = module.source_tokenizer.encode(sources)
    target_ids = [[*ids, module.config.eos_id] for ids in module.target_tokenizer.encode(targets)]
    order = sorted(range(len(source_ids)), key=lambda i: -len(target_ids[i]))
    sums = torch.zeros(len(source_ids))
    for batch in torch.tensor(order).split(size):
        padded, lengths = pad([target_ids[i] for i in batch.tolist()])
        sentences, times, sizes = packing(lengths)
        tokens = padded[sentences, times]
        encoded = module.encode([source_ids[i] for i in batch.tolist()])
        logits = module.decoder.output(module.features(encoded, tokens, sizes))
        sums.index_add_(0, batch[sentences], logits.log_softmax(1).gather(1, tokens[:, None])[:, 0])
    return sums.tolist()


def decoder(module: Seq2Seq, options: DecodingOptions) -> TorchDecoder:
    """Returns the fastest PyTorch decoder for these options."""
    one_path = options.sampling or options.beam_size == 1
    return (OnePath if one_path else TorchDecoder)(module, options)


def quantized(module: Seq2Seq) -> Seq2Seq:
    """Returns a copy of the module with PyTorch's dynamic int8 quantization."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return torch.ao.quantization.quantize_dynamic(copy.deepcopy(module), dtype=torch.qint8)
