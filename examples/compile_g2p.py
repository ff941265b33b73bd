"""Compiles the decoder of g2p-en's pretrained model, and compares it with that package's own code.

pip install --no-deps g2p-en
python examples/compile_g2p.py [FILE_OF_WORDS]
"""

import importlib
import sys
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

import pys2s

WORDS = ["activationist", "recurrent", "pneumatic", "quixotic", "zeitgeist", "bourgeois"]
BOS, EOS, LONGEST = 2, 3, 20

# Importing the package downloads a dictionary and a tagger, which its network does not use.
unused = ("nltk", "nltk.corpus", "nltk.tokenize", "inflect")
sys.modules |= {name: mock.MagicMock() for name in unused}
theirs = importlib.import_module("g2p_en").G2p()
weights = {name: torch.tensor(array) for name, array in theirs.variables.items()}


def cell(side: str, ids: Tensor, h: Tensor) -> Tensor:
    parameters = (weights[f"{side}_{name}"] for name in ("w_ih", "w_hh", "b_ih", "b_hh"))
    return torch.gru_cell(weights[f"{side}_emb"][ids], h, *parameters)


def encode(word: str) -> Tensor:
    h = torch.zeros(1, 256)
    for letter in [*word, "</s>"]:
        h = cell("enc", torch.tensor([theirs.g2idx.get(letter, theirs.g2idx["<unk>"])]), h)
    return h


@pys2s.compile
def step(tokens: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
    h = cell("dec", tokens, h)
    return h @ weights["fc_w"].T + weights["fc_b"], h


words = Path(sys.argv[1]).read_text().split() if sys.argv[1:] else WORDS
starts = torch.cat([encode(word) for word in words])
found = pys2s.beam_search(step, starts, BOS, EOS, beam_size=1, max_decoding_length=LONGEST)
ours = [[theirs.idx2p[id] for id in best.ids if id != EOS] for (best,) in found]
print(words[0], *ours[0])
same = sum(sounds == theirs.predict(word) for word, sounds in zip(words, ours, strict=True))
print(f"{same} of {len(words)} words are as in g2p-en")
