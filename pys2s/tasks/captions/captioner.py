"""Captions for photos."""

import functools
import os
from collections.abc import Iterable, Sequence
from typing import Unpack, overload

import numpy as np

from pys2s.decoding.alignment import word_attention
from pys2s.errors import InputError, ModelError
from pys2s.model.folder import Model
from pys2s.options import DecodingKeywords
from pys2s.results import Hypothesis, Translation
from pys2s.tasks.captions.images import BATCH, ImageNetwork, Photo, read_image
from pys2s.translator import ModelLike, Translator

# A caption has no source length to limit its own, and the usual penalty makes it too long.
LENGTH_LIMIT = 60
OPTIONS: DecodingKeywords = {"max_decoding_length": LENGTH_LIMIT, "length_penalty": 0.4}


class Captioner:
    """Captions photos, which are files or PIL images. Takes the arguments of `Translator`."""

    def __init__(
        self,
        model: ModelLike | Sequence[ModelLike],
        device: str = "cpu",
        compute_type: str = "default",
        threads: int | None = None,
        lm: ModelLike | None = None,
    ) -> None:
        self.translator = Translator(model, device, compute_type, threads, lm)
        opened = self.translator.model
        if not isinstance(opened, Model) or not (image := opened.config.image):
            raise ModelError("this model does not caption pictures: see train-captions")
        self._image = image
        self._device = device.split(",")[0]

    @functools.cached_property
    def network(self) -> ImageNetwork:
        return ImageNetwork(self._image, self._device)

    @overload
    def caption(self, photos: Photo, **options: Unpack[DecodingKeywords]) -> Translation: ...  # type: ignore[overload-overlap]

    @overload
    def caption(
        self, photos: Iterable[Photo], **options: Unpack[DecodingKeywords]
    ) -> list[Translation]: ...

    def caption(
        self, photos: Photo | Iterable[Photo], **options: Unpack[DecodingKeywords]
    ) -> Translation | list[Translation]:
        """Returns a `Translation` for a photo, or a list of them for a list."""
        if isinstance(photos, str | os.PathLike) or not isinstance(photos, Iterable):
            return self.caption([photos], **options)[0]
        photos = list(photos)
        features = [
            self.network.features(photos[i : i + BATCH]) for i in range(0, len(photos), BATCH)
        ]
        return self.decode(np.concatenate(features), **options) if features else []

    def decode(
        self, features: np.ndarray, **options: Unpack[DecodingKeywords]
    ) -> list[Translation]:
        """Returns captions for features that `network.features` computed."""
        return self.translator.decode(features, **OPTIONS | options)

    def draw(self, photo: Photo, hypothesis: Hypothesis, kind: str = "png") -> bytes:
        """Returns an image of each word's attention over the photo.

        The hypothesis must come from a call with `return_attention`.
        """
        from pys2s.evaluation import plots

        tokenizer, grid = self.translator.model.target_tokenizer, self._image.grid
        if not grid or hypothesis.attention is None or not tokenizer:
            raise InputError("drawing needs a model with a grid, and return_attention")
        words = hypothesis.text.split()
        regions = range(-1, grid * grid)  # -1 is the vector for the whole photo
        shape = (len(words), grid * grid)
        weights = word_attention(
            hypothesis.attention, regions, tokenizer.word_numbers(hypothesis.tokens), shape
        )
        picture = read_image(photo)
        picture.thumbnail((320, 320))
        return plots.attention_overlays(
            np.asarray(picture), words, weights.reshape(-1, grid, grid), kind
        )
