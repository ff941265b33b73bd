"""Ten kinds of recurrent decoder, each in several of the spellings that people use.

Each is a module whose `forward` is a step function, and whose `arguments` are those of a search.
"""

import math

import torch
import torch.nn.functional as F
from torch import nn

DECODERS = {}


class Decoder(nn.Module):
    """The parts that most have. Subclasses are listed in DECODERS."""

    def __init_subclass__(cls):
        DECODERS[cls.__name__] = cls

    def __init__(self, width, vocabulary):
        super().__init__()
        self.width, self.vocabulary = width, vocabulary
        self.embedding = nn.Embedding(vocabulary, width)
        self.output = nn.Linear(width, vocabulary)
        # As sharp as a trained model's, so that near-ties are rare.
        nn.init.normal_(self.output.weight, std=4 / math.sqrt(width))
        self.build(width)
        self.eval()

    def source(self, batch, length):
        """Returns a memory, and a mask that is true at its real positions."""
        lengths = torch.randint(max(1, length // 2), length + 1, (batch,))
        lengths[0] = length
        return torch.randn(batch, length, self.width), torch.arange(length) < lengths[:, None]

    def h(self, *shape):
        return torch.randn(*shape, self.width).tanh()


# 1. No attention.


class StackedLstm(Decoder):
    def build(self, width):
        self.rnn = nn.LSTM(width, width, 2, dropout=0.3)

    def forward(self, tokens, state):
        x, state = self.rnn(self.embedding(tokens).unsqueeze(0), state)
        return self.output(x), state

    def arguments(self, batch, length):
        return {"state": (self.h(2, batch), self.h(2, batch)), "batch_dim": 1}


class OneHotCells(Decoder):
    def build(self, width):
        self.cells = nn.ModuleList([nn.GRUCell(self.vocabulary, width), nn.GRUCell(width, width)])

    def forward(self, tokens, state):
        x, states = F.one_hot(tokens, self.vocabulary).float(), []
        for cell, h in zip(self.cells, state, strict=True):
            x = cell(x, h)
            states.append(x)
        return F.log_softmax(self.output(x), -1), states

    def arguments(self, batch, length):
        return {"state": [self.h(batch), self.h(batch)], "normalize": False}


class TiedLanguageModel(Decoder):
    def build(self, width):
        self.rnn = nn.LSTM(width, 2 * width, batch_first=True, proj_size=width)
        self.dropout = nn.Dropout(0.5)

    def forward(self, tokens, state):
        x, state = self.rnn(self.dropout(self.embedding(tokens[:, None])), state)
        return (x[:, -1] @ self.embedding.weight.t() + self.output.bias) / 0.8, state

    def arguments(self, batch, length):
        return {"state": None, "batch_dim": 1, "batch_size": batch}


# 2. Additive attention.


class ConcatenatedAdditive(Decoder):
    def build(self, width):
        self.attention, self.energy = nn.Linear(2 * width, width), nn.Linear(width, 1, bias=False)
        self.rnn = nn.GRU(2 * width, width)
        self.output = nn.Linear(3 * width, self.vocabulary)

    def forward(self, tokens, h, constants):
        memory, mask = constants
        memory = memory.permute(1, 0, 2)
        embedded = self.embedding(tokens.unsqueeze(0))
        repeated = h.unsqueeze(1).repeat(1, memory.shape[1], 1)
        scores = self.energy(torch.tanh(self.attention(torch.cat((repeated, memory), dim=2))))
        weights = F.softmax(scores.squeeze(2).masked_fill(mask == 0, -1e10), dim=1)
        context = torch.bmm(weights.unsqueeze(1), memory).permute(1, 0, 2)
        x, h = self.rnn(torch.cat((embedded, context), dim=2), h.unsqueeze(0))
        assert (x == h).all()
        logits = self.output(torch.cat((x.squeeze(0), context.squeeze(0), embedded.squeeze(0)), 1))
        return logits, h.squeeze(0), weights

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        constants = (memory.transpose(0, 1).contiguous(), mask.long())
        return {"state": self.h(batch), "constants": constants, "constants_dim": (1, 0)}


class Bahdanau(Decoder):
    def build(self, width):
        self.query, self.key = nn.Linear(width, width), nn.Linear(width, width)
        self.energy = nn.Parameter(torch.randn(width) / math.sqrt(width))
        self.cell = nn.GRUCell(2 * width, width)

    def forward(self, tokens, state):
        memory = state["memory"]
        scores = (torch.tanh(self.query(state["h"])[:, None] + self.key(memory)) * self.energy).sum(
            -1
        )
        scores.data.masked_fill_(~state["mask"], -float("inf"))
        weights = scores.softmax(-1)
        context = (weights[..., None] * memory).sum(1)
        h = self.cell(torch.cat([self.embedding(tokens), context], -1), state["h"])
        return self.output(h), {"mask": state["mask"], "memory": memory, "h": h}, weights

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        return {"state": {"h": self.h(batch), "memory": memory, "mask": mask}}


# 3. Dot and general attention, with a mask and input feeding.


class GeneralWithFeeding(Decoder):
    def build(self, width):
        self.rnn = nn.LSTM(2 * width, width, batch_first=True)
        self.general, self.readout = (
            nn.Linear(width, width, bias=False),
            nn.Linear(2 * width, width),
        )

    def forward(self, tokens, state, constants):
        (memory, mask), (lstm, fed) = constants, state
        x, lstm = self.rnn(torch.cat([self.embedding(tokens), fed], 1).unsqueeze(1), lstm)
        scores = torch.bmm(self.general(x), memory.transpose(1, 2))
        scores.masked_fill_(~mask.unsqueeze(1), -math.inf)
        weights = torch.softmax(scores, 2)
        fed = torch.tanh(self.readout(torch.cat([weights @ memory, x], 2))).squeeze(1)
        return self.output(fed), (lstm, fed), weights

    def arguments(self, batch, length):
        state = ((self.h(1, batch), self.h(1, batch)), torch.zeros(batch, self.width))
        return {"state": state, "batch_dim": (1, 0), "constants": self.source(batch, length)}


class DotByEinsum(Decoder):
    def build(self, width):
        self.cell, self.readout = nn.GRUCell(2 * width, width), nn.Linear(2 * width, width)

    def forward(self, tokens, state, constants):
        memory, lengths = constants["memory"], constants["lengths"]
        fed = torch.zeros_like(state["h"]) if state["fed"] is None else state["fed"]
        h = self.cell(torch.cat([self.embedding(tokens), fed], 1), state["h"])
        scores = torch.einsum("bh,bsh->bs", h, memory) / math.sqrt(h.size(1))
        scores[torch.arange(memory.size(1), device=h.device) >= lengths[:, None]] = -math.inf
        weights = scores.softmax(1)
        fed = self.readout(torch.cat([torch.einsum("bs,bsh->bh", weights, memory), h], 1)).tanh()
        return self.output(fed), {"h": h, "fed": fed}, weights

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        constants = {"memory": memory, "lengths": mask.sum(1)}
        return {"state": {"h": self.h(batch), "fed": None}, "constants": constants}


# 4. Attention over a fixed number of positions.


class FixedPositions(Decoder):
    POSITIONS = 25

    def build(self, width):
        self.scores, self.combine = (
            nn.Linear(2 * width, self.POSITIONS),
            nn.Linear(2 * width, width),
        )
        self.rnn = nn.GRU(width, width)

    def forward(self, tokens, h, memory):
        embedded = self.embedding(tokens).view(1, -1, self.width)
        weights = F.softmax(self.scores(torch.cat((embedded[0], h[0]), 1)), dim=1)
        context = torch.bmm(weights.unsqueeze(1), memory)[:, 0]
        x = F.relu(self.combine(torch.cat((embedded[0], context), 1)).unsqueeze(0))
        x, h = self.rnn(x, h)
        return F.log_softmax(self.output(x[0]), dim=1), h, weights

    def arguments(self, batch, length):
        memory, _ = self.source(batch, self.POSITIONS)
        return {"state": self.h(1, batch), "batch_dim": 1, "constants": memory}


# 5. A ReLU in the score, and a gate on the context.


class Captioning(Decoder):
    def build(self, width):
        self.key, self.query, self.gate = (nn.Linear(width, width) for _ in range(3))
        self.energy, self.cell = nn.Linear(width, 1), nn.LSTMCell(2 * width, width)

    def forward(self, tokens, state, pixels):
        h, c = state
        scores = self.energy(F.relu(self.key(pixels) + self.query(h).unsqueeze(1))).squeeze(2)
        weights = nn.Softmax(dim=1)(scores)
        context = torch.sigmoid(self.gate(h)) * (pixels * weights.unsqueeze(2)).sum(dim=1)
        h, c = self.cell(torch.cat([self.embedding(tokens), context], dim=1), (h, c))
        return self.output(h), (h, c), weights

    def arguments(self, batch, length):
        return {"state": (self.h(batch), self.h(batch)), "constants": self.source(batch, length)[0]}


# 6. Location and coverage attention.


class Location(Decoder):
    def build(self, width):
        self.convolution = nn.Conv1d(2, 16, 9, padding=4, bias=False)
        self.location, self.query = nn.Linear(16, width // 2), nn.Linear(width, width // 2)
        self.energy, self.cell = nn.Linear(width // 2, 1), nn.LSTMCell(2 * width, width)

    def forward(self, tokens, state, constants):
        (memory, keys, padding), (h, c, context, last, total) = constants, state
        h, c = self.cell(torch.cat([self.embedding(tokens), context], -1), (h, c))
        located = self.location(self.convolution(torch.stack([last, total], 1)).transpose(1, 2))
        scores = self.energy(torch.tanh(self.query(h)[:, None] + located + keys)).squeeze(-1)
        weights = F.softmax(2 * scores.masked_fill(padding, -math.inf), dim=1)
        context = torch.matmul(weights[:, None], memory).squeeze(1)
        total += weights
        return self.output(h + context), (h, c, context, weights, total), weights

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        weights = [torch.zeros(batch, length) for _ in range(2)]
        constants = (memory, torch.randn(batch, length, self.width // 2), ~mask)
        return {
            "state": (self.h(batch), self.h(batch), self.h(batch), *weights),
            "constants": constants,
        }


class Coverage(Decoder):
    def build(self, width):
        self.convolution = nn.Conv2d(1, width, (1, 5), padding=(0, 2))
        self.key, self.query = nn.Conv1d(width, width, 1), nn.Linear(width, width)
        self.energy, self.cell = nn.Conv1d(width, 1, 1), nn.GRUCell(2 * width, width)

    def forward(self, tokens, state, constants):
        (memory, mask), (h, coverage) = constants, state
        covered = self.convolution(coverage[:, None, None]).squeeze(2)
        features = self.key(memory.mT) + self.query(h)[..., None] + covered
        weights = self.energy(features.tanh())[:, 0].softmax(1) * mask
        weights = weights / weights.sum(1, keepdim=True)
        h = self.cell(torch.cat([self.embedding(tokens), (weights[:, None] @ memory)[:, 0]], 1), h)
        return self.output(h), (h, coverage + weights), weights

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        return {
            "state": (self.h(batch), torch.zeros(batch, length)),
            "constants": (memory, mask.float()),
        }


# 7. Attention over a two-dimensional feature map.


class FeatureMap(Decoder):
    def build(self, width):
        self.rnn = nn.LSTM(width, width, batch_first=True)
        self.key, self.query = (
            nn.Conv2d(width, width // 2, 3, padding=1),
            nn.Linear(width, width // 2),
        )
        self.energy, self.readout = nn.Conv2d(width // 2, 1, 1), nn.Linear(2 * width, width)

    def forward(self, tokens, state, features):
        x, state = self.rnn(self.embedding(tokens)[:, None], state)
        batch, _, height, columns = features.size()
        query = self.query(x[:, 0]).view(batch, -1, 1, 1).expand(-1, -1, height, columns)
        scores = self.energy(torch.tanh(self.key(features) + query))
        weights = F.softmax(scores.view(batch, -1), -1)
        glimpse = torch.sum(features * weights.view(batch, 1, height, columns), (2, 3))
        return self.output(self.readout(torch.cat([x[:, 0], glimpse], 1))), state, weights

    def arguments(self, batch, length):
        features = torch.randn(batch, self.width, 3, -(-length // 3))
        return {
            "state": (self.h(1, batch), self.h(1, batch)),
            "batch_dim": 1,
            "constants": features,
        }


# 8. Multi-head attention between two cells.


class MultiHeadModule(Decoder):
    def build(self, width):
        self.first, self.second = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.attention = nn.MultiheadAttention(width, 4, dropout=0.1, batch_first=True)

    def forward(self, tokens, h, constants):
        memory, mask = constants
        h = self.first(self.embedding(tokens), h)
        context, weights = self.attention(h[:, None], memory, memory, key_padding_mask=~mask)
        h = self.second(context[:, 0], h)
        return self.output(h), h, weights

    def arguments(self, batch, length):
        return {"state": self.h(batch), "constants": self.source(batch, length)}


class MultiHeadByHand(Decoder):
    def build(self, width):
        self.first, self.second = nn.GRUCell(width, width), nn.GRUCell(width, width)
        self.query, self.merge = nn.Linear(width, width), nn.Linear(width, width)

    def forward(self, tokens, h, constants):
        keys, values, mask = constants
        h = self.first(self.embedding(tokens), h)
        query = self.query(h).view(len(h), 1, 4, -1).transpose(1, 2)
        context = F.scaled_dot_product_attention(query, keys, values, mask[:, None, None])
        h = self.second(self.merge(context.transpose(1, 2).reshape(len(h), -1)), h)
        return self.output(h), h

    def arguments(self, batch, length):
        memory, mask = self.source(batch, length)
        keys, values = (
            x.unflatten(2, (4, -1)).transpose(1, 2).contiguous() for x in (memory, memory.flip(2))
        )
        return {"state": self.h(batch), "constants": (keys, values, mask)}


# 9. Copy and pointer networks.


class PointerGenerator(Decoder):
    UNKNOWN, EXTRA_WORDS = 3, 4

    def build(self, width):
        self.cell, self.switch = nn.GRUCell(width, width), nn.Linear(3 * width, 1)

    def forward(self, tokens, h, constants):
        memory, mask, source_ids = constants
        embedded = self.embedding(tokens.masked_fill(tokens >= self.vocabulary, self.UNKNOWN))
        h = self.cell(embedded, h)
        scores = torch.bmm(memory, h.unsqueeze(2)).squeeze(2) / 4
        weights = torch.where(mask, scores, -math.inf).softmax(1)
        context = torch.bmm(weights.unsqueeze(1), memory).squeeze(1)
        generates = torch.sigmoid(self.switch(torch.cat([context, h, embedded], 1)))
        words = generates * F.softmax(self.output(h), dim=1)
        words = torch.cat([words, words.new_zeros(len(h), self.EXTRA_WORDS)], 1)
        mixed = words.scatter_add(1, source_ids, (1 - generates) * weights)
        return torch.log(mixed + 1e-12), h, weights

    def arguments(self, batch, length):
        ids = torch.randint(self.vocabulary + self.EXTRA_WORDS, (batch, length))
        return {
            "state": self.h(batch),
            "constants": (*self.source(batch, length), ids),
            "normalize": False,
        }


class Pointer(Decoder):
    """Its tokens are source positions. It reads the last one's memory, and repeats only padding."""

    def build(self, width):
        self.cell, self.query = nn.LSTMCell(width, width), nn.Linear(width, width)
        self.energy = nn.Parameter(torch.randn(width))

    def forward(self, tokens, state, memory):
        h, c, visited = state
        h, c = self.cell(memory[torch.arange(len(tokens), device=h.device), tokens], (h, c))
        visited = visited.scatter(1, tokens[:, None], True)
        scores = torch.tanh(memory + self.query(h)[:, None]) @ self.energy
        return scores - 5 * visited, (h, c, visited)

    def arguments(self, batch, length):
        length = max(length, 12)
        state = (self.h(batch), self.h(batch), torch.zeros(batch, length, dtype=torch.bool))
        return {"state": state, "constants": self.source(batch, length)[0]}


# 10. A cell written out by hand, with layer norm.


class NormalizedLstm(Decoder):
    def build(self, width):
        self.input, self.hidden = nn.Linear(width, 4 * width), nn.Linear(width, 4 * width)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for size in (4 * width, 4 * width, width))
        for parameter in self.norms.parameters():
            nn.init.uniform_(parameter, 0.2, 1)

    def forward(self, tokens, state):
        h, c = state
        gates = self.norms[0](self.input(self.embedding(tokens))) + self.norms[1](self.hidden(h))
        i, f, g, o = gates.chunk(4, 1)
        c = torch.sigmoid(f + 1) * c + torch.sigmoid(i) * torch.tanh(g)
        h = torch.sigmoid(o) * torch.tanh(self.norms[2](c))
        return self.output(h), (h, c)

    def arguments(self, batch, length):
        return {"state": (self.h(batch), self.h(batch))}


class NormalizedGru(Decoder):
    def build(self, width):
        self.gates, self.candidate = (
            nn.Parameter(torch.randn(2 * width, size) / math.sqrt(width))
            for size in (2 * width, width)
        )

    def forward(self, tokens, h):
        def norm(x):
            return (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + 1e-5)

        x = self.embedding.weight[tokens]
        reset, update = (
            norm(torch.mm(torch.cat([x, h], 1), self.gates)).sigmoid().split(self.width, 1)
        )
        candidate = norm(torch.cat([x, reset * h], 1) @ self.candidate).tanh()
        h = (1 - update) * h + update * candidate
        return torch.addmm(self.output.bias, h, self.output.weight.t()), h

    def arguments(self, batch, length):
        return {"state": self.h(batch)}
