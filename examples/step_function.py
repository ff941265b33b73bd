"""Beam search and sampling over a model that the engine lacks: a GRU with multi-head attention."""

import torch
from torch import Tensor, nn

import pys2s

torch.manual_seed(0)
embedding, output = nn.Embedding(50, 32), nn.Linear(32, 50)
rnn, attention = nn.GRU(32, 32, num_layers=2), nn.MultiheadAttention(32, 4, batch_first=True)
memory = torch.randn(3, 10, 32)  # your encoder's output, for three sentences


def step(tokens: Tensor, h: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    states, h = rnn(embedding(tokens)[None], h)
    context, weights = attention(states[0, :, None], memory, memory)
    return output(context[:, 0] + states[0]), h, weights[:, 0]


start = torch.zeros(2, 3, 32)  # nn.GRU has its batch on axis 1
for search in (pys2s.beam_search, pys2s.sample):
    found = search(
        step,
        start,
        1,
        2,
        batch_dim=1,
        constants=memory,
        max_decoding_length=[4, 6, 8],
        no_repeat_ngram_size=1,
        return_attention=True,
    )
    print([hypotheses[0].ids for hypotheses in found])
