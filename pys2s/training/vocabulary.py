"""Learns one tokenizer for both languages."""

import io
from collections import Counter

import sentencepiece

from pys2s.errors import InputError
from pys2s.text.tokenizer import Tokenizer, TokenizerKind

SPECIAL_TOKENS = ["<unk>", "<pad>", "<s>", "</s>"]


def learn_tokenizer(lines: list[str], kind: TokenizerKind, size: int) -> Tokenizer:
    """Learns a tokenizer of at most `size` tokens; a small corpus gets fewer."""
    if kind == "sentencepiece":
        return Tokenizer(kind, sentencepiece_model=_learn_pieces(lines, size), normalized=True)
    counts = Counter(
        part for line in lines for part in (line.split() if kind == "whitespace" else line)
    )
    common = [token for token, _ in counts.most_common() if token not in SPECIAL_TOKENS]
    return Tokenizer(kind, (SPECIAL_TOKENS + common)[:size], normalized=True)


def _learn_pieces(lines: list[str], size: int) -> bytes:
    """Trains a SentencePiece model, and returns its bytes."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(lines),
            model_writer=model,
            vocab_size=size,
            hard_vocab_limit=False,
            # Single digits and bytes let a model spell any number or name.
            split_digits=True,
            byte_fallback=True,
            character_coverage=0.9999,
            # NFKC would keep a model from ever writing "…" or full-width punctuation.
            normalization_rule_name="identity",
            unk_id=0,
            pad_id=1,
            bos_id=2,
            eos_id=3,
            input_sentence_size=2_000_000,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise InputError(
            f"SentencePiece could not learn {size} pieces from this text: it needs lines under "
            "4 kB, and a vocab_size of 260 more than the text has distinct characters"
        ) from error
    return model.getvalue()
