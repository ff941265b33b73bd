"""Compiles the decoder of e2k, which spells English words in katakana, and checks its output.

It has multi-head attention between two GRUs, which `from_modules` cannot express.

pip install e2k
python examples/compile_e2k.py [FILE_OF_WORDS]
"""

import sys
from importlib import import_module, resources
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_sequence, pad_packed_sequence

import pys2s

WORDS = ["compiler", "recurrent", "attention", "quixotic", "strawberry", "go"]
LONGEST = 16


class Katakana(nn.Module):
    """The network, with the names that e2k's weights have."""

    def __init__(self, letters: int, kana: int, width: int) -> None:
        super().__init__()
        self.e_emb, self.k_emb = nn.Embedding(letters, width), nn.Embedding(kana, width)
        self.encoder = nn.GRU(width, width, bidirectional=True)
        self.encoder_fc = nn.Sequential(nn.Linear(2 * width, width), nn.Tanh())
        self.pre_decoder, self.post_decoder = nn.GRU(width, width), nn.GRU(2 * width, width)
        self.attn = nn.MultiheadAttention(width, 4)
        self.fc = nn.Linear(width, kana)

    def encode(self, words: list[list[int]]) -> tuple[Tensor, Tensor]:
        """Returns the memory, and a mask that is true at its padding."""
        packed = pack_sequence(
            [self.e_emb(torch.tensor(ids)) for ids in words], enforce_sorted=False
        )
        states, lengths = pad_packed_sequence(self.encoder(packed)[0])
        return self.encoder_fc(states), torch.arange(len(states)) >= lengths[:, None]

    def step(
        self, tokens: Tensor, state: tuple[Tensor | None, ...], source: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        memory, padding = source
        x, first = self.pre_decoder(self.k_emb(tokens[None]), state[0])
        context, _ = self.attn(x, memory, memory, key_padding_mask=padding)
        x, second = self.post_decoder(torch.cat([x, context], -1), state[1])
        return self.fc(x), (first, second)


theirs = import_module("e2k").C2K(max_len=LONGEST)
bos, eos = theirs.s2s.sos_idx, theirs.s2s.eos_idx
weights = safetensors.torch.load(
    (resources.files("e2k.models") / "model-c2k.safetensors").read_bytes()
)
model = Katakana(len(theirs.in_table), *weights["k_emb.weight"].shape).eval()
model.load_state_dict(weights)

words = Path(sys.argv[1]).read_text().lower().split() if sys.argv[1:] else WORDS
with torch.no_grad():
    source = model.encode(
        [[bos, *(theirs.in_table[c] for c in word if c in theirs.in_table), eos] for word in words]
    )
found = pys2s.beam_search(
    pys2s.compile(model.step),
    (None, None),
    bos,
    eos,
    batch_dim=1,
    constants=source,
    constants_dim=(1, 0),
    beam_size=1,
    max_decoding_length=LONGEST,
)
ours = ["".join(theirs.out_table[id] for id in best.ids if id != eos) for (best,) in found]
print(words[0], ours[0])
same = sum(kana == theirs(word) for word, kana in zip(words, ours, strict=True))
print(f"{same} of {len(words)} words are as in e2k")
