"""Runs the pretrained spelling-to-sound model of g2p-en, beside that package's own decoder.

pip install --no-deps g2p-en
python examples/g2p.py [FILE_OF_WORDS]
"""

import importlib
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import pys2s
from pys2s.nn import Seq2Seq

WORDS = "activationist recurrent encoder decoder pneumatic quixotic zeitgeist bourgeois".split()  # noqa: SIM905
CELL = ("w_ih", "w_hh", "b_ih", "b_hh")

# Importing the package downloads a dictionary and a tagger, which its network does not use.
unused = ("nltk", "nltk.corpus", "nltk.tokenize", "inflect")
sys.modules |= {name: mock.MagicMock() for name in unused}
theirs = importlib.import_module("g2p_en").G2p()
arrays = theirs.variables  # its checkpoint20.npz


def logits(source: Any, inputs: Any) -> Any:
    """The package's own network, for one word."""

    def run(side: str, ids: Any, start: Any) -> Any:
        weights = [arrays[f"{side}_{name}"] for name in CELL]
        return theirs.gru(arrays[f"{side}_emb"][ids.numpy()], ids.size(1), *weights, h0=start)

    states = run("dec", inputs, run("enc", source, None)[:, -1])
    return states @ arrays["fc_w"].T + arrays["fc_b"]


module = Seq2Seq.from_modules(
    check=logits,
    source_embedding=arrays["enc_emb"],
    encoder=tuple(arrays[f"enc_{name}"] for name in CELL),
    embedding=arrays["dec_emb"],
    rnn=tuple(arrays[f"dec_{name}"] for name in CELL),
    output=(arrays["fc_w"], arrays["fc_b"]),
    bos_id=2,
    eos_id=3,
    source_suffix_ids=[2],
    source_tokenizer=pys2s.Tokenizer("characters", theirs.graphemes, unk_id=1, special_ids=[0, 2]),
    target_tokenizer=pys2s.Tokenizer(
        "whitespace", theirs.phonemes, unk_id=1, special_ids=[0, 2, 3]
    ),
)
translator = pys2s.Translator(module, threads=1)
print(WORDS[0], translator.translate(WORDS[0]).text)

words = Path(sys.argv[1]).read_text().split() if sys.argv[1:] else WORDS
print(pys2s.compare(theirs.predict, translator, words, beam_size=1, max_decoding_length=20))
