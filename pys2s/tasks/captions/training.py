"""Trains a model on photos and their captions."""

import dataclasses
from pathlib import Path
from typing import Unpack

import numpy as np

from pys2s.arguments import File, from_keywords
from pys2s.errors import InputError
from pys2s.evaluation.quality import validation_bleu
from pys2s.model.config import ImageConfig
from pys2s.model.folder import Model
from pys2s.model.presets import memory_config
from pys2s.nn.seq2seq import Seq2Seq
from pys2s.tasks.captions.captioner import Captioner
from pys2s.tasks.captions.images import ImageNetwork
from pys2s.tasks.file_lists import make_examples, references_by_file, train_on_list
from pys2s.training import trainer
from pys2s.training.corpus import Pair
from pys2s.training.loop import TrainingData
from pys2s.training.settings import CaptionKeywords, CaptionSettings, Observer
from pys2s.training.vocabulary import learn_tokenizer


def train_captions(
    *,
    data: File,
    output: File,
    valid_data: File | None = None,
    folder: File | None = None,
    observer: Observer | None = None,
    **settings: Unpack[CaptionKeywords],
) -> None:
    """Trains a captioning model on a list of photos and captions, and saves it as `output`.

    The files' names are relative to `folder`, or else to the list.
    """
    chosen = from_keywords(CaptionSettings, settings)
    train_on_list(_CaptionTask, chosen, data, output, valid_data, folder, observer)


class _CaptionTask:
    """The `trainer.Task` for captions. It computes every photo's features once."""

    def __init__(
        self,
        pairs: list[Pair],
        valid: list[Pair],
        initial: Model | None,
        settings: CaptionSettings,
        observer: Observer,
    ) -> None:
        self._pairs, self._valid = pairs, valid
        self._initial = initial
        self._settings = settings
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
        self._image = image
        self._features = dict(zip(files, found, strict=True))

    def initial_model(self) -> Model:
        if self._initial:
            return self._initial
        settings = self._settings
        width = next(iter(self._features.values())).shape[1]
        tokenizer = learn_tokenizer(
            [pair.target for pair in self._pairs], "sentencepiece", settings.vocab_size
        )
        sizes = (len(tokenizer.tokens), settings.embedding_size, settings.hidden_size, width)
        config = memory_config(*sizes, attends=bool(self._image.grid))
        return Seq2Seq(dataclasses.replace(config, image=self._image), None, tokenizer).to_model()

    def training_data(self, module: Seq2Seq) -> TrainingData:
        examples, valid = (
            make_examples(each, self._features, module) for each in (self._pairs, self._valid)
        )
        return TrainingData(module, lambda _: examples, valid, ("bleu", self._bleu))

    def _bleu(self, model: Model, threads: int) -> float:
        files, references = references_by_file(self._valid)
        features = np.stack([self._features[file] for file in files])
        results = Captioner(model, threads=threads).decode(features, beam_size=3)
        return validation_bleu([result.text for result in results], references)
