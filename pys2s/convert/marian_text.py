"""Finds a Marian model's vocabularies, which its model file does not name."""

import dataclasses
import random
from pathlib import Path
from typing import Any

import yaml

from pys2s.convert.common import find_file, subword_tokenizer
from pys2s.convert.files import NO_FILES, TextFiles
from pys2s.convert.marian_vocabulary import Vocabulary, read_vocabulary
from pys2s.errors import ModelError
from pys2s.model.folder import Model
from pys2s.model.storage import reading
from pys2s.text.tokenizer import Tokenizer
from pys2s.translator import Translator

_FLAGS = "--source-vocab and --target-vocab"
_PROBES = 40


def add_vocabularies(path: Path, model: Model, files: TextFiles) -> Model:
    """The model of the file `path`, with its tokenizers and with their special ids."""
    source, target = files.source_vocab, files.target_vocab
    if not source or not target:
        found = _named_in_config(path) or _beside(path, model)
        source, target = source or found[0], target or found[1]
    return _with_vocabularies(model, source, target, files)


def _with_vocabularies(model: Model, source: Path, target: Path, files: TextFiles) -> Model:
    encoder, decoder = model.config.encoder, model.config.decoder
    assert encoder
    reads = read_vocabulary(source, encoder.vocab_size)
    writes = read_vocabulary(target, decoder.vocab_size)
    config = dataclasses.replace(
        model.config,
        encoder=dataclasses.replace(encoder, suffix_ids=(reads.eos_id,)),
        eos_id=writes.eos_id,
        banned_id=writes.unk_id,
    )
    return Model(
        config,
        model.weights,
        _tokenizer(reads, encoder.vocab_size, files.source_subwords, files.pretokenized),
        _tokenizer(writes, decoder.vocab_size, files.target_subwords, files.pretokenized),
    )


def _named_in_config(model: Path) -> list[Path]:
    for path in (
        Path(f"{model}.decoder.yml"),
        Path(f"{model}.yml"),
        model.with_name("model.npz.yml"),
    ):
        if path.is_file():
            with reading(path, yaml.YAMLError):
                source, target = yaml.safe_load(path.read_bytes())["vocabs"]
            return [find_file(model.parent, name, _FLAGS) for name in (source, target)]
    return []


def _beside(path: Path, model: Model) -> list[Path]:
    """Of two SentencePiece models, the target's is the one in which the model spells its output as
    SentencePiece would."""
    found = sorted(path.parent.glob("*.spm"))
    if len(found) == 1:
        return found * 2
    if len(found) == 2:
        orders = [found, found[::-1]]
        fits = [_usual_spellings(_with_vocabularies(model, a, b, NO_FILES)) for a, b in orders]
        if max(fits) > _PROBES / 2 and min(fits) < max(fits) / 2:
            return orders[fits.index(max(fits))]
    raise ModelError(f"{path} does not say which vocabularies are its own: name them with {_FLAGS}")


def _usual_spellings(model: Model) -> int:
    """How many outputs for random sources are in the pieces that the tokenizer would choose."""
    assert model.config.encoder and model.target_tokenizer
    rng, common = random.Random(0), range(3, min(500, model.config.encoder.vocab_size))
    sources = [rng.choices(common, k=8) for _ in range(_PROBES)]
    results = Translator(model, threads=1).translate_batch(sources, beam_size=1)
    eos, pieces = model.config.eos_id, model.target_tokenizer
    outputs = [[id for id in result.hypotheses[0].ids if id != eos] for result in results]
    return sum(map(list.__eq__, pieces.encode(pieces.decode(outputs)), outputs))


def _tokenizer(
    vocabulary: Vocabulary, size: int, subwords: Path | None, pretokenized: bool
) -> Tokenizer:
    path, words, eos, unk = vocabulary
    settings: dict[str, Any] = {"unk_id": unk, "special_ids": [eos], "strip": False}
    if path.suffix == ".spm":
        if len(words) == size and not pretokenized:
            return Tokenizer("sentencepiece", sentencepiece_model=path.read_bytes(), **settings)
        subwords = path
    # dim-vocabs may cut a vocabulary short, or leave room after it.
    tokens = [words.get(id, f"<unused{id}>") for id in range(size)]
    if subwords and not pretokenized:
        return subword_tokenizer(subwords, tokens, **settings)
    return Tokenizer("whitespace", tokens, spaces_only=True, **settings)
