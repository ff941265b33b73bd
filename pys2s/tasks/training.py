"""Trains captions and speech from lists of files, each with a tab and its text."""

import collections
import dataclasses
import functools
import itertools
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from pys2s.errors import InputError
from pys2s.evaluation.quality import validation_bleu
from pys2s.extras import needs_extra
from pys2s.model.config import AudioConfig, ImageConfig
from pys2s.model.folder import Model
from pys2s.model.presets import memory_config
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.options import from_keywords
from pys2s.text.lines import read_lines
from pys2s.text.tokenizer import normalize
from pys2s.training import corpus, trainer
from pys2s.training.batches import Example
from pys2s.training.corpus import Pair
from pys2s.training.loop import Course
from pys2s.training.settings import CaptionSettings, Observer, SpeechSettings
from pys2s.training.vocabulary import SPECIAL_TOKENS, learn_tokenizer

File = str | os.PathLike[str]


def train_captions(*, data: File, output: File, **others: Any) -> None:
    """Also takes `valid_data`, `folder`, and the fields of `CaptionSettings`."""
    _train(_CaptionTask, CaptionSettings, data, output, **others)


def train_speech(*, data: File, output: File, **others: Any) -> None:
    """Also takes `valid_data`, `folder`, and the fields of `SpeechSettings`."""
    _train(_SpeechTask, SpeechSettings, data, output, **others)


def read_list(
    path: Path, folder: File | None, encoding: str, say: Callable[[str], None]
) -> list[Pair]:
    """A file's name is relative to `folder`, or else to the list."""
    pairs = []
    for number, line in enumerate(read_lines(path, encoding), 1):
        name, tab, text = line.partition("\t")
        file = Path(folder or path.parent) / name.strip()
        if line.strip() and not tab:
            raise InputError(f"{path}, line {number}: expected a file's name, a tab and its text")
        if line.strip() and not file.is_file():
            raise InputError(f"{path}, line {number}: there is no file {file}; see --folder")
        pairs += [Pair(str(file), normalize(text), number)] if line.strip() else []
    return corpus.keep(pairs, [bool(pair.target) for pair in pairs], f"{path}: without text", say)


def _train(
    task: Any,
    kind: Any,
    data: File,
    output: File,
    valid_data: File | None = None,
    folder: File | None = None,
    observer: Observer | None = None,
    **keywords: Any,
) -> None:
    settings = from_keywords(kind, keywords)

    def open_task(observer: Observer) -> trainer.Task:
        read = functools.partial(
            read_list, folder=folder, encoding=settings.encoding, say=observer.say
        )
        pairs = read(Path(data))
        splits = (
            (pairs, read(Path(valid_data))) if valid_data else corpus.hold_out(pairs, observer.say)
        )
        initial = Model.load(settings.initial_model) if settings.initial_model else None
        return task(*splits, initial, settings, observer)

    trainer.run(open_task, Path(output), settings, observer or Observer())


def _examples(pairs: list[Pair], features: dict[str, np.ndarray], module: Seq2Seq) -> list[Example]:
    assert module.target_tokenizer
    texts = module.target_tokenizer.encode([pair.target for pair in pairs])
    eos = module.config.eos_id
    return [
        Example(features[pair.source], [*ids, eos]) for pair, ids in zip(pairs, texts, strict=True)
    ]


class _CaptionTask:
    def __init__(
        self,
        pairs: list[Pair],
        valid: list[Pair],
        initial: Model | None,
        settings: CaptionSettings,
        observer: Observer,
    ) -> None:
        from pys2s.tasks.images import ImageNetwork

        self._pairs, self._valid, self._initial, self._settings = pairs, valid, initial, settings
        local = Path(settings.network)
        network = str(local.resolve()) if local.is_dir() else settings.network
        image = (
            initial.config.image
            if initial
            else ImageConfig(network, settings.image_size, settings.grid)
        )
        if not image:
            raise InputError(f"{settings.initial_model} does not caption pictures")
        files = list(dict.fromkeys(pair.source for pair in pairs + valid))
        with trainer.torch_threads(settings.threads):
            found = ImageNetwork(image, settings.device).cached_features(
                list(map(Path, files)), settings.cache, observer.update
            )
        self._image, self._features = image, dict(zip(files, found, strict=True))

    def initial_model(self) -> Model:
        if self._initial:
            return self._initial
        settings, width = self._settings, next(iter(self._features.values())).shape[1]
        tokenizer = learn_tokenizer(
            [pair.target for pair in self._pairs], "sentencepiece", settings.vocab_size
        )
        sizes = (len(tokenizer.tokens), settings.embedding_size, settings.hidden_size, width)
        config = memory_config(*sizes, attends=bool(self._image.grid))
        return Seq2Seq(dataclasses.replace(config, image=self._image), None, tokenizer).to_model()

    def course(self, module: Seq2Seq) -> Course:
        examples, valid = (
            _examples(each, self._features, module) for each in (self._pairs, self._valid)
        )
        return Course(module, lambda _: examples, valid, ("bleu", self._bleu))

    def _bleu(self, model: Model, threads: int) -> float:
        from pys2s.tasks.captions import Captioner

        files, references = references_by_file(self._valid)
        features = np.stack([self._features[file] for file in files])
        results = Captioner(model, threads=threads).decode(features, beam_size=3)
        return validation_bleu([result.text for result in results], references)


def references_by_file(pairs: list[Pair]) -> tuple[list[str], list[list[str]]]:
    """The files, and as many references as any has; a blank where it has fewer."""
    texts = collections.defaultdict(list)
    for file, text, _ in pairs:
        texts[file].append(text)
    return list(texts), list(map(list, itertools.zip_longest(*texts.values(), fillvalue="")))


class _SpeechTask:
    def __init__(
        self,
        pairs: list[Pair],
        valid: list[Pair],
        initial: Model | None,
        settings: SpeechSettings,
        observer: Observer,
    ) -> None:
        from pys2s.tasks import audio

        self._initial, self._settings, self._disturb = initial, settings, audio.disturb
        files = list(dict.fromkeys(pair.source for pair in pairs + valid))
        if initial:
            config = initial.config.audio
        else:
            # Filters cut in just below half the sample rate.
            top = min(16_000, *(audio.read_clip(file).rate for file in files)) * 0.47
            config = AudioConfig(
                int(top), settings.hidden_size, settings.layers, settings.ctc_weight
            )
        if not config:
            raise InputError(f"{settings.initial_model} does not transcribe speech")
        self._audio, self._say = config, observer.say
        self._features = {file: audio.log_mels(audio.read_clip(file), config) for file in files}
        self._pairs, self._valid = (
            corpus.keep(
                each,
                [len(self._features[p.source]) > 0 for p in each],
                "silent clips",
                observer.say,
            )
            for each in (pairs, valid)
        )

    def initial_model(self) -> Model:
        if self._initial:
            return self._initial
        settings, texts = self._settings, [pair.target for pair in self._pairs]
        few = len(set(" ".join(texts).split())) + len(SPECIAL_TOKENS) <= settings.vocab_size
        kind = settings.tokenizer or ("whitespace" if few else "characters")
        tokenizer = learn_tokenizer(texts, kind, settings.vocab_size)
        # A model of CTC alone keeps the least decoder there is, which holds its vocabulary.
        sizes = (
            (1, 1) if settings.ctc_weight == 1 else (settings.embedding_size, settings.hidden_size)
        )
        config = memory_config(len(tokenizer.tokens), *sizes, self._audio.output_size, attends=True)
        config = dataclasses.replace(config, audio=self._audio, length_factor=1.0)
        return Seq2Seq(config, None, tokenizer).to_model()

    def course(self, module: Seq2Seq) -> Course:
        examples, valid = (self._learnable(each, module) for each in (self._pairs, self._valid))

        def epoch(rng: random.Random) -> list[Example]:
            return [Example(self._disturb(frames, rng), ids) for frames, ids in examples]

        return Course(module, epoch, valid, ("word_accuracy", self._accuracy))

    def _learnable(self, pairs: list[Pair], module: Seq2Seq) -> list[Example]:
        """CTC needs a step for each token."""
        examples = _examples(pairs, self._features, module)
        stride = self._audio.stride if self._audio.ctc_weight else 0
        usable = [stride * (len(ids) - 2) < len(frames) for frames, ids in examples]
        corpus.keep(pairs, usable, "clips with more tokens than steps", self._say)
        return list(itertools.compress(examples, usable))

    def _accuracy(self, model: Model, threads: int) -> float:
        from pys2s.tasks.speech import Transcriber

        with needs_extra("speech"):
            import jiwer
        features = [self._features[pair.source] for pair in self._valid]
        texts = [result.text for result in Transcriber(model, threads=threads).decode(features)]
        return 100 * (1 - jiwer.wer([pair.target for pair in self._valid], texts))
