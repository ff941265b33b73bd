"""Training on text files: translation and its like, and language models."""

import copy
import dataclasses
import functools
import math
import random
import unicodedata
from pathlib import Path
from typing import Any

import numpy as np

from pys2s.errors import InputError
from pys2s.evaluation.quality import validation_bleu
from pys2s.model.config import ModelConfig
from pys2s.model.folder import Model
from pys2s.model.presets import preset_config
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.text.sentences import split_sentences, without_final_marks
from pys2s.text.tokenizer import Tokenizer, normalize
from pys2s.training import corpus, trainer
from pys2s.training.batches import Example
from pys2s.training.copying import CopyAugmenter
from pys2s.training.corpus import CorpusFiles, Pair
from pys2s.training.loop import TrainingData
from pys2s.training.settings import Observer, TrainingSettings
from pys2s.training.vocabulary import learn_tokenizer
from pys2s.translator import Translator

_MOST_MEASURED = 2000
# With fewer lines of several sentences than this, a model has not learned to translate such lines.
_SEVERAL_SENTENCES = 0.05
# People who leave out capitals often leave out accents too.
_UNACCENTED = 0.25


def train_network(
    files: CorpusFiles, output: Path, settings: TrainingSettings, observer: Observer
) -> None:
    """Trains a neural model, and saves it as `output`."""
    trainer.run(functools.partial(_TextTask, files, settings), output, settings, observer)


class _TextTask:
    """The `trainer.Task` for aligned text files, or for a language model's one file."""

    def __init__(self, files: CorpusFiles, settings: TrainingSettings, observer: Observer) -> None:
        self._files = files
        self._settings = settings
        self._say = observer.say
        self._initial = Model.load(settings.initial_model) if settings.initial_model else None
        if self._initial and (self._initial.config.image or self._initial.config.audio):
            raise InputError(
                f"{settings.initial_model} reads no text: use train-captions or train-speech"
            )
        has_sources = (
            bool(self._initial.config.encoder) if self._initial else settings.preset != "lm"
        )
        self._pairs, self._valid = corpus.read_splits(
            files, has_sources, settings.encoding, self._say
        )

    def initial_model(self) -> Model:
        settings = self._settings
        model = self._initial or self._new_model()
        source, target = model.source_tokenizer, model.target_tokenizer
        if not target or (model.config.encoder and not source):
            raise InputError(f"{settings.initial_model} has no tokenizers, so it cannot read text")
        if source and settings.lowercase_rate:
            source = copy.copy(source)
            source.fold_capitals = True
        config = dataclasses.replace(
            model.config, language=settings.language or model.config.language
        )
        return Model(config, model.weights, source, target, model.credit)

    def training_data(self, module: Seq2Seq) -> TrainingData:
        self._module = module
        settings, files = self._settings, self._files
        pairs, examples = self._short_enough(self._pairs, files.target)
        valid, valid_examples = self._short_enough(self._valid, files.valid_target or files.target)
        module.config = _with_length_factor(module.config, examples)
        assert module.target_tokenizer
        copier = None
        if settings.copy_rate:
            texts = [pair[:2] for pair in pairs]
            copier = CopyAugmenter(texts, module.target_tokenizer.tokens, settings.copy_rate)

        def epoch(rng: random.Random) -> list[Example]:
            if not (copier or settings.lowercase_rate or settings.unpunctuated_rate):
                return examples
            texts = copier.epoch(rng) if copier else [pair[:2] for pair in pairs]
            if settings.unpunctuated_rate:
                texts = [
                    _vary_final_marks(*pair, settings.unpunctuated_rate, rng) for pair in texts
                ]
            rate = settings.lowercase_rate
            return self._encode([Pair(_vary_case(s, rate, rng), t) for s, t in texts])

        measured = valid[:: math.ceil(len(valid) / _MOST_MEASURED)]
        bleu = ("bleu", functools.partial(_greedy_bleu, measured))
        return TrainingData(module, epoch, valid_examples, bleu if module.config.encoder else None)

    def _new_model(self) -> Model:
        """Returns an untrained model, with a vocabulary that is learned or taken from another."""
        settings = self._settings
        other = Model.load(settings.vocabulary_from) if settings.vocabulary_from else None
        if other:
            source, target = other.source_tokenizer, other.target_tokenizer
            if not target or (settings.preset != "lm" and not source):
                raise InputError(f"{settings.vocabulary_from} has no tokenizers to share")
        else:
            lines = [normalize(side) for pair in self._pairs for side in pair[:2] if side]
            source = target = learn_tokenizer(lines, settings.tokenizer, settings.vocab_size)
        sizes = (len(target.tokens), settings.embedding_size, settings.hidden_size)
        assert settings.preset != "statistical"
        config = preset_config(
            settings.preset, *sizes, settings.score, settings.layers, settings.reverse_source
        )
        if other:
            joint = source is not None and source.tokens == target.tokens
            config = _sharing_ids(config, other.config, joint)
        sample = self._pairs[:: math.ceil(len(self._pairs) / 2000)]
        several = [len(split_sentences(pair.source, settings.language)) > 1 for pair in sample]
        is_prose = any(pair.source.rstrip().endswith((".", "?", "!", "。")) for pair in sample)
        single = is_prose and sum(several) < _SEVERAL_SENTENCES * len(sample)
        config = dataclasses.replace(config, single_sentences=single)
        return Seq2Seq(config, source if config.encoder else None, target).to_model()

    def _encode(self, pairs: list[Pair]) -> list[Example]:
        module, threads = self._module, self._settings.threads or 1
        target: Any = module.target_tokenizer
        source_tokenizer: Tokenizer = module.source_tokenizer or target
        sources = source_tokenizer.encode([pair.source for pair in pairs], threads)
        targets = target.encode([pair.target for pair in pairs], threads)
        return [
            Example(s, [*t, module.config.eos_id]) for s, t in zip(sources, targets, strict=True)
        ]

    def _short_enough(self, pairs: list[Pair], name: Path) -> tuple[list[Pair], list[Example]]:
        """Returns the pairs within `max_length`, and their examples."""
        examples = dict(zip(pairs, self._encode(pairs), strict=True))
        lengths = [(len(source), len(target) - 1) for source, target in examples.values()]
        kept = corpus.keep_short(pairs, lengths, self._settings.max_length, name, self._say)
        return kept, [examples[pair] for pair in kept]


def _sharing_ids(config: ModelConfig, other: ModelConfig, joint: bool) -> ModelConfig:
    """Returns `config` with the special ids and source format of the model `other`."""
    ids = {name: getattr(other, name) for name in ("eos_id", "bos_id", "pad_id", "banned_id")}
    encoder = config.encoder
    if encoder and other.encoder:
        names = ("vocab_size", "prefix_ids", "suffix_ids", "reverse")
        encoder = dataclasses.replace(
            encoder, **{name: getattr(other.encoder, name) for name in names}
        )
    tied = "output" if config.tied == "all" and not joint else config.tied
    return dataclasses.replace(config, encoder=encoder, tied=tied, **ids)


def _with_length_factor(config: ModelConfig, examples: list[Example]) -> ModelConfig:
    """Raises the length limit for a task whose outputs are much longer than its inputs."""
    ratios = [(len(target) - 10) / len(source) for source, target in examples if source]
    needed = math.ceil(np.quantile(ratios, 0.999)) if ratios else 0
    return dataclasses.replace(config, length_factor=min(max(config.length_factor, needed), 100))


def _vary_case(text: str, rate: float, rng: random.Random) -> str:
    """Lower-cases the text with probability `rate`, and then sometimes strips its accents."""
    if (draw := rng.random()) >= rate:
        return text
    if draw > rate * _UNACCENTED:
        return text.lower()
    letters = unicodedata.normalize("NFD", text.lower())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))


def _vary_final_marks(source: str, target: str, rate: float, rng: random.Random) -> tuple[str, str]:
    """Removes the final marks of both sides with probability `rate`, unless one would be empty."""
    if rng.random() >= rate:
        return source, target
    bare_source, bare_target = without_final_marks(source), without_final_marks(target)
    if not bare_target or (source and not bare_source):
        return source, target
    return bare_source, bare_target


def _greedy_bleu(pairs: list[Pair], model: Model, threads: int) -> float:
    translator = Translator(model, threads=threads)
    results = translator.translate([pair.source for pair in pairs], beam_size=1)
    references = [normalize(pair.target) for pair in pairs]
    return validation_bleu([result.text for result in results], [references])
