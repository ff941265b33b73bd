"""Finds and reads a Marian model's vocabularies, which its model file does not name."""

import random
from pathlib import Path

import yaml

from pys2s.convert.common import find_file, subword_tokenizer
from pys2s.convert.files import TextFiles
from pys2s.errors import ModelError
from pys2s.model.folder import Model
from pys2s.model.storage import reading
from pys2s.text.lines import read_lines
from pys2s.text.tokenizer import Tokenizer
from pys2s.translator import Translator

EOS, UNK = 0, 1

_SIDES = ("source", "target")
_FLAGS = "--source-vocab and --target-vocab"
_PROBES = 40


def find_tokenizers(path: Path, model: Model, files: TextFiles) -> list[Tokenizer]:
    assert model.config.encoder
    vocabularies = [files.vocab(side) for side in _SIDES]
    if not all(vocabularies):
        found = _named_in_config(path) or _beside(path, model)
        vocabularies = [given or other for given, other in zip(vocabularies, found, strict=True)]
    sizes = (model.config.encoder.vocab_size, model.config.decoder.vocab_size)
    return [
        _tokenizer(vocabulary, size, files.subwords(side), files.pretokenized)
        for side, vocabulary, size in zip(_SIDES, vocabularies, sizes, strict=True)
        if vocabulary
    ]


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
    if len(found) == 2 and model.config.encoder:
        rng, common = random.Random(0), range(2, min(500, model.config.encoder.vocab_size))
        sources = [rng.choices(common, k=8) for _ in range(_PROBES)]
        results = Translator(model, threads=1).translate_batch(sources, beam_size=1)
        outputs = [[id for id in result.hypotheses[0].ids if id != EOS] for result in results]
        fits = []
        for candidate in found:
            pieces = _tokenizer(candidate, model.config.decoder.vocab_size, None, False)
            fits.append(sum(map(list.__eq__, pieces.encode(pieces.decode(outputs)), outputs)))
        if max(fits) > _PROBES / 2 and min(fits) < max(fits) / 2:
            return found if fits[1] > fits[0] else found[::-1]
    raise ModelError(f"{path} does not say which vocabularies are its own: name them with {_FLAGS}")


def _tokenizer(path: Path, size: int, subwords: Path | None, pretokenized: bool) -> Tokenizer:
    with reading(path, yaml.YAMLError, AttributeError):
        if path.suffix == ".fsv":
            raise ModelError("factored vocabularies are not supported")
        if path.suffix == ".spm":
            pieces = Tokenizer(
                "sentencepiece",
                sentencepiece_model=path.read_bytes(),
                unk_id=UNK,
                special_ids=[EOS],
            )
            if len(pieces.tokens) == size and not pretokenized:
                return pieces
            words, subwords = dict(enumerate(pieces.tokens)), path
        elif path.suffix in (".yml", ".yaml", ".json"):
            # Every key is a word, even "no" and "1.0".
            loader = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
            words = {int(id): word for word, id in yaml.load(path.read_bytes(), loader).items()}
        else:
            words = dict(enumerate(read_lines(path)))
        if (words.get(EOS), words.get(UNK)) not in (("</s>", "<unk>"), ("eos", "UNK")):
            raise ModelError("a Marian vocabulary must begin with </s> and <unk>")
    # dim-vocabs may cut a vocabulary short, or leave room after it.
    tokens = [words.get(id, f"<unused{id}>") for id in range(size)]
    if subwords and not pretokenized:
        return subword_tokenizer(subwords, tokens, unk_id=UNK, special_ids=[EOS])
    return Tokenizer("whitespace", tokens, unk_id=UNK, special_ids=[EOS])
