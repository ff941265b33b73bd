"""Reads photos, and turns them into features with a frozen network."""

import hashlib
import inspect
import math
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from pys2s.arguments import File
from pys2s.errors import InputError, ModelError
from pys2s.extras import needs_extra
from pys2s.files import atomic_write
from pys2s.model.config import ImageConfig
from pys2s.precision import real_float32

with needs_extra("transformers"):
    import transformers
    from PIL import Image, ImageOps
    from transformers.image_processing_base import ImageProcessingMixin

Photo = File | Image.Image

BATCH = 16


def read_image(photo: Photo) -> Image.Image:
    """Reads a file or a PIL image as upright RGB, with white where it is transparent."""
    if not isinstance(photo, Image.Image):
        try:
            with Image.open(photo) as opened:
                return read_image(opened)
        except FileNotFoundError:
            raise
        except (
            OSError,
            ValueError,
            SyntaxError,
            AttributeError,
            Image.DecompressionBombError,
        ) as error:
            raise InputError(f"{photo} cannot be read as a picture: {error}") from error
    image: Any = ImageOps.exif_transpose(photo)
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit greys at 255.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    white = Image.new("RGBA", image.size, "white")
    return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


class ImageNetwork:
    """A frozen network that gives a vector for a whole photo, then its regions' row by row."""

    def __init__(self, config: ImageConfig, device: str = "cpu") -> None:
        self._config, self._device = config, device
        try:
            scaling, _ = ImageProcessingMixin.get_image_processor_dict(config.network)
            network = transformers.AutoModel.from_pretrained(
                config.network, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise ModelError(f"cannot load the image network {config.network}: {error}") from error
        self._network = getattr(network, "vision_model", network).to(device, torch.float32).eval()
        self._mean, self._std = (
            torch.tensor(scaling.get(name, 0.5)).reshape(-1, 1, 1)
            for name in ("image_mean", "image_std")
        )
        can_interpolate = (
            "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        )
        self._arguments = {"interpolate_pos_encoding": True} if can_interpolate else {}

    @torch.no_grad()
    @real_float32()
    def features(self, photos: Sequence[Photo]) -> np.ndarray:
        """Returns features [photos, 1 + grid², width]. Photos are resized, never cropped."""
        size, grid = self._config.size, self._config.grid
        images = [
            read_image(photo).resize((size, size), Image.Resampling.BICUBIC) for photo in photos
        ]
        pixels = torch.tensor(np.array(images)).permute(0, 3, 1, 2) / 255
        pixels = (pixels - self._mean) / self._std
        hidden = self._network(pixels.to(self._device), **self._arguments).last_hidden_state
        if hidden.ndim == 3:
            # A transformer's patches come after any tokens for the whole.
            side = math.isqrt(hidden.size(1))
            patches = hidden[:, -side * side :].mT.unflatten(2, (side, side))
            whole = hidden[:, 0] if hidden.size(1) > side * side else hidden.mean(1)
        else:
            patches, whole = hidden, hidden.mean((2, 3))
        regions = [functional.adaptive_avg_pool2d(patches, grid).flatten(2).mT] if grid else []
        features = torch.cat([whole[:, None], *regions], 1)
        return functional.layer_norm(features, features.shape[-1:]).half().cpu().numpy()

    def cached_features(
        self, files: Sequence[Path], cache: Path | None, update: Callable[[float, str], None]
    ) -> list[np.ndarray]:
        """Returns each file's features, computing those that are not yet cached on disk.

        The cache is keyed by hashes of the network's weights and of the file.
        """
        key = hashlib.sha256(repr((self._config.size, self._config.grid, self._mean)).encode())
        for tensor in self._network.state_dict().values():
            key.update(tensor.cpu().numpy().tobytes())
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = (cache or home / "pys2s") / f"features-{key.hexdigest()[:16]}"
        folder.mkdir(parents=True, exist_ok=True)
        cache_files = [
            folder / f"{hashlib.sha256(file.read_bytes()).hexdigest()[:32]}.npy" for file in files
        ]
        missing = [pair for pair in zip(files, cache_files, strict=True) if not pair[1].exists()]
        for first in range(0, len(missing), BATCH):
            update(first / len(missing), "reading pictures")
            batch = missing[first : first + BATCH]
            computed = self.features([file for file, _ in batch])
            for (_, cache_file), features in zip(batch, computed, strict=True):
                with atomic_write(cache_file, folder / f"{uuid.uuid4().hex}.npy") as stream:
                    np.save(stream, features)
        return [np.load(cache_file) for cache_file in cache_files]
