"""Captions for photos."""

import functools
import os
from typing import Any

import numpy as np

from pys2s.decoding.alignment import word_attention
from pys2s.errors import InputError, ModelError
from pys2s.results import Hypothesis, Translation
from pys2s.tasks.captions.images import BATCH, ImageNetwork, read_image
from pys2s.translator import Translator

# A caption has no source to hold its length, and the usual penalty lets it ramble.
OPTIONS: dict[str, Any] = {"max_decoding_length": 60, "length_penalty": 0.4}


class Captioner:
    """Takes the arguments of `Translator`. A photo is a file or a PIL image."""

    def __init__(self, model: Any, device: str = "cpu", *arguments: Any, **keywords: Any) -> None:
        self.translator = Translator(model, device, *arguments, **keywords)
        if not (image := self.translator.model.config.image):
            raise ModelError("this model does not caption pictures: see train-captions")
        self._image, self._device = image, device.split(",")[0]

    @functools.cached_property
    def network(self) -> ImageNetwork:
        return ImageNetwork(self._image, self._device)

    def caption(self, photos: Any, **options: Any) -> Any:
        """A `Translation` for a photo, or a list of them for a list."""
        if isinstance(photos, str | os.PathLike) or not hasattr(photos, "__iter__"):
            return self.caption([photos], **options)[0]
        photos = list(photos)
        features = [
            self.network.features(photos[i : i + BATCH]) for i in range(0, len(photos), BATCH)
        ]
        return self.decode(np.concatenate(features), **options) if features else []

    def decode(self, features: np.ndarray, **options: Any) -> list[Translation]:
        """From what `network.features` gave."""
        return self.translator.decode(features, **OPTIONS | options)

    def draw(self, photo: Any, hypothesis: Hypothesis, kind: str = "png") -> bytes:
        """An image of where each word looked. The hypothesis must have its attention."""
        from pys2s.evaluation import plots

        tokenizer, grid = self.translator.model.target_tokenizer, self._image.grid
        if not grid or hypothesis.attention is None or not tokenizer:
            raise InputError("drawing needs a model with a grid, and return_attention")
        words, regions = hypothesis.text.split(), range(-1, grid * grid)
        shape = (len(words), grid * grid)
        weights = word_attention(
            hypothesis.attention, regions, tokenizer.word_numbers(hypothesis.tokens), shape
        )
        picture = read_image(photo)
        picture.thumbnail((320, 320))
        return plots.looks(np.asarray(picture), words, weights.reshape(-1, grid, grid), kind)
