"""Models as their authors write them. Each has `roles`, and maps a source and inputs to logits."""

import torch
from torch import nn

SOURCES, TARGETS, SIZE = 23, 19, 16


class PlainLstm(nn.Module):
    def __init__(self):
        super().__init__()
        self.source, self.target = nn.Embedding(SOURCES, SIZE), nn.Embedding(TARGETS, SIZE)
        self.encoder, self.decoder = (nn.LSTM(SIZE, SIZE, 2, dropout=0.5) for _ in range(2))
        self.out = nn.Linear(SIZE, TARGETS)

    def forward(self, source, inputs):
        _, state = self.encoder(self.source(source.T))
        return self.out(self.decoder(self.target(inputs.T), state)[0])

    def roles(self):
        return {
            "source_embedding": self.source,
            "encoder": self.encoder,
            "embedding": self.target,
            "rnn": self.decoder,
            "output": self.out,
        }


class FedSummary(PlainLstm):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = nn.GRU(SIZE, SIZE), nn.GRU(2 * SIZE, SIZE)
        self.out = nn.Linear(3 * SIZE, TARGETS)

    def forward(self, source, inputs):
        _, summary = self.encoder(self.source(source.T))
        embedded, context = self.target(inputs.T).relu(), summary.expand(inputs.size(1), -1, -1)
        states, _ = self.decoder(torch.cat([context, embedded], 2), summary)
        return self.out(torch.cat([embedded, states, context], 2)).log_softmax(2)


class JointAdditive(PlainLstm):
    def __init__(self):
        super().__init__()
        self.encoder, self.decoder = (
            nn.GRU(SIZE, SIZE // 2, bidirectional=True),
            nn.GRUCell(2 * SIZE, SIZE),
        )
        self.bridge, self.out = nn.Linear(SIZE, SIZE), nn.Linear(3 * SIZE, TARGETS)
        self.joint, self.v = nn.Linear(2 * SIZE, 9), nn.Linear(9, 1)

    def mix(self, h, memory):
        return self.joint(torch.cat([memory, h.expand(len(memory), -1)], 1))

    def forward(self, source, inputs):
        memory, last = self.encoder(self.source(source[0]))
        h, logits = self.bridge(torch.cat([last[-2], last[-1]])).tanh(), []
        for embedded in self.target(inputs[0]):
            context = self.v(self.mix(h, memory).tanh())[:, 0].softmax(0) @ memory
            h = self.decoder(torch.cat([embedded, context]), h)
            logits.append(self.out(torch.cat([context, h, embedded])))
        return torch.stack(logits)

    def roles(self):
        return super().roles() | {"attention": [self.joint, self.v], "bridge": self.bridge}


class SeparateAdditive(JointAdditive):
    def __init__(self):
        super().__init__()
        self.keys, self.query = nn.Linear(SIZE, 9), nn.Linear(SIZE, 9)

    def mix(self, h, memory):
        return self.query(h) + self.keys(memory)

    def roles(self):
        return super().roles() | {"attention": (self.keys, self.query, self.v)}


class SummedLuong(PlainLstm):
    """Its start state is the first rows of the encoder's, as chatbot tutorials have it."""

    def __init__(self, method):
        super().__init__()
        self.encoder, self.decoder = (
            nn.GRU(SIZE, SIZE, 2, bidirectional=True),
            nn.GRU(SIZE, SIZE, 2),
        )
        self.method, self.concat = method, nn.Linear(2 * SIZE, SIZE)
        self.attn = nn.Linear(SIZE * (2 if method == "concat" else 1), SIZE)
        self.v = nn.Parameter(torch.randn(SIZE))

    def forward(self, source, inputs):
        memory, last = self.encoder(self.source(source[0]))
        memory = memory[:, :SIZE] + memory[:, SIZE:]
        states, _ = self.decoder(self.target(inputs[0]), last[:2])
        if self.method == "concat":
            scores = (
                self.attn(
                    torch.cat(torch.broadcast_tensors(states[:, None], memory[None]), 2)
                ).tanh()
                @ self.v
            )
        else:
            scores = states @ (self.attn(memory) if self.method == "general" else memory).T
        features = self.concat(torch.cat([states, scores.softmax(1) @ memory], 1)).tanh()
        return self.out(features).softmax(1)

    def roles(self):
        attention = {"dot": "dot", "general": self.attn, "concat": (self.attn, self.v)}[self.method]
        return super().roles() | {"attention": attention, "readout": self.concat}


class FedLuong(PlainLstm):
    """Four LSTM layers with input feeding, in which everything has the same width."""

    def __init__(self, size):
        super().__init__()
        self.source, self.target = nn.Embedding(SOURCES, size), nn.Embedding(TARGETS, size)
        self.encoder, self.decoder = nn.LSTM(size, size, 4), nn.LSTM(2 * size, size, 4)
        self.attn, self.concat = nn.Linear(size, size, bias=False), nn.Linear(2 * size, size)
        self.out = nn.Linear(size, TARGETS)

    def forward(self, source, inputs):
        memory, state = self.encoder(self.source(source[0]))
        fed, logits = torch.zeros(memory.size(1)), []
        for embedded in self.target(inputs[0]):
            (h,), state = self.decoder(torch.cat([embedded, fed])[None], state)
            context = (self.attn(memory) @ h).softmax(0) @ memory
            fed = self.concat(torch.cat([context, h])).tanh()
            logits.append(self.out(fed))
        return torch.stack(logits)

    def roles(self):
        return super().roles() | {"attention": self.attn, "readout": self.concat}


class Ocr(nn.Module):
    """One-hot input, and a memory from its author's own encoder."""

    def __init__(self):
        super().__init__()
        self.i2h, self.h2h = nn.Linear(24, SIZE, bias=False), nn.Linear(SIZE, SIZE)
        self.score, self.generator = nn.Linear(SIZE, 1, bias=False), nn.Linear(SIZE, TARGETS)
        self.rnn = nn.LSTMCell(24 + TARGETS, SIZE)

    def forward(self, memory, inputs):
        state, logits = (torch.zeros(SIZE),) * 2, []
        for one_hot in torch.eye(TARGETS)[inputs[0]]:
            weights = self.score((self.i2h(memory[0]) + self.h2h(state[0])).tanh())[:, 0].softmax(0)
            state = self.rnn(torch.cat([weights @ memory[0], one_hot]), state)
            logits.append(self.generator(state[0]))
        return torch.stack(logits)

    def roles(self):
        return {
            "rnn": self.rnn,
            "output": self.generator,
            "attention": [self.i2h, self.h2h, self.score],
        }
