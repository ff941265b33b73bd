"""A hand-written attention model, decoded by the engine and compared with its own greedy loop."""

import torch
from torch import Tensor, nn

import pys2s
from pys2s.nn import Seq2Seq

BOS, EOS, TOKENS, SIZE, LIMIT = 1, 2, 500, 64, 12


class MyModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.source, self.target = nn.Embedding(TOKENS, SIZE), nn.Embedding(TOKENS, SIZE)
        self.encoder = nn.GRU(SIZE, SIZE, bidirectional=True)
        self.bridge, self.cell = nn.Linear(2 * SIZE, SIZE), nn.GRUCell(3 * SIZE, SIZE)
        self.attn, self.v = nn.Linear(3 * SIZE, SIZE), nn.Linear(SIZE, 1, bias=False)
        self.out = nn.Linear(4 * SIZE, TOKENS)

    def encode(self, source: Tensor) -> tuple[Tensor, Tensor]:
        memory, last = self.encoder(self.source(source))
        return memory, self.bridge(last.flatten()).tanh()

    def step(self, token: Tensor, h: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        energy = self.attn(torch.cat([h.expand(len(memory), -1), memory], 1)).tanh()
        context, embedded = self.v(energy)[:, 0].softmax(0) @ memory, self.target(token)
        h = self.cell(torch.cat([embedded, context]), h)
        return self.out(torch.cat([h, context, embedded])), h

    def forward(self, source: Tensor, inputs: Tensor) -> Tensor:
        (memory, h), steps = self.encode(source[0]), []
        for token in inputs[0]:
            logits, h = self.step(token, h, memory)
            steps.append(logits)
        return torch.stack(steps)

    @torch.no_grad()
    def greedy(self, source: list[int]) -> list[int]:
        (memory, h), ids = self.encode(torch.tensor(source)), [BOS]
        while len(ids) <= LIMIT and ids[-1] != EOS:
            logits, h = self.step(torch.tensor(ids[-1]), h, memory)
            logits[BOS] = -torch.inf
            ids.append(int(logits.argmax()))
        return ids[1:]


torch.manual_seed(0)
model = MyModel().eval()
module = Seq2Seq.from_modules(
    source_embedding=model.source,
    encoder=model.encoder,
    bridge=model.bridge,
    embedding=model.target,
    rnn=model.cell,
    attention=[model.attn, model.v],
    output=model.out,
    bos_id=BOS,
    eos_id=EOS,
    check=model,
)
sources = torch.randint(3, TOKENS, (100, 9)).tolist()
print(
    pys2s.compare(
        model.greedy,
        # Untrained weights give many near-ties, which `default` may break the other way.
        pys2s.Translator(module, compute_type="float32"),
        sources,
        beam_size=1,
        min_decoding_length=0,
        max_decoding_length=LIMIT,
    )
)
