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
    """Returns the model of the file `path`, with its tokenizers and their special ids."""
    source, target = files.source_vocab, files.target_vocab
    if not source or not target:
        found = _named_in_config(path) or _guess_from_folder(path, model)
        source, target = source or found[0], target or found[1]
    return _with_vocabularies(model, source, target, files)


def _with_vocabularies(model: Model, source: Path, target: Path, files: TextFiles) -> Model:
    encoder, decoder = model.config.encoder, model.config.decoder
    assert encoder
    source_vocab = read_vocabulary(source, encoder.vocab_size)
    target_vocab = read_vocabulary(target, decoder.vocab_size)
    config = dataclasses.replace(
        model.config,
        encoder=dataclasses.replace(encoder, suffix_ids=(source_vocab.eos_id,)),
        eos_id=target_vocab.eos_id,
        banned_id=target_vocab.unk_id,
    )
    return Model(
        config,
        model.weights,
        _tokenizer(source_vocab, encoder.vocab_size, files.source_subwords, files.pretokenized),
        _tokenizer(target_vocab, decoder.vocab_size, files.target_subwords, files.pretokenized),
    )


def _named_in_config(model: Path) -> list[Path]:
    """Returns the source and target vocabularies that a config beside the model names, or []."""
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


def _guess_from_folder(path: Path, model: Model) -> list[Path]:
    """Returns the source and target vocabularies among the `.spm` files beside the model.

    Of two, the target's is the one in which the model spells its output as SentencePiece would.
    """
    candidates = sorted(path.parent.glob("*.spm"))
    if len(candidates) == 1:
        return candidates * 2
    if len(candidates) == 2:
        orders = [candidates, candidates[::-1]]
        counts = [
            _count_canonical_outputs(_with_vocabularies(model, a, b, NO_FILES)) for a, b in orders
        ]
        if max(counts) > _PROBES / 2 and min(counts) < max(counts) / 2:
            return orders[counts.index(max(counts))]
    raise ModelError(f"{path} does not say which vocabularies are its own: name them with {_FLAGS}")


def _count_canonical_outputs(model: Model) -> int:
    """Counts the outputs for random sources that are split as the tokenizer would split them."""
    assert model.config.encoder and model.target_tokenizer
    rng = random.Random(0)
    common_ids = range(3, min(500, model.config.encoder.vocab_size))
    sources = [rng.choices(common_ids, k=8) for _ in range(_PROBES)]
    results = Translator(model, threads=1).translate_batch(sources, beam_size=1)
    eos, tokenizer = model.config.eos_id, model.target_tokenizer
    outputs = [[id for id in result.hypotheses[0].ids if id != eos] for result in results]
    return sum(map(list.__eq__, tokenizer.encode(tokenizer.decode(outputs)), outputs))


def _tokenizer(
    vocabulary: Vocabulary, size: int, subwords: Path | None, pretokenized: bool
) -> Tokenizer:
    """Returns the tokenizer of one side, for which the model has `size` ids."""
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
