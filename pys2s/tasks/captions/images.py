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

from pys2s.errors import InputError, ModelError
from pys2s.extras import needs_extra
from pys2s.files import replacing
from pys2s.model.config import ImageConfig
from pys2s.precision import real_float32

with needs_extra("transformers"):
    import transformers
    from PIL import Image, ImageOps
    from transformers.image_processing_base import ImageProcessingMixin

BATCH = 16


def read_image(photo: Any) -> Any:
    """From a file or a PIL image: upright, in RGB, and on white where it is transparent."""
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
    """Gives a vector for the whole picture, then one for each region, row by row."""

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
        self._mean, self._spread = (
            torch.tensor(scaling.get(name, 0.5)).reshape(-1, 1, 1)
            for name in ("image_mean", "image_std")
        )
        stretches = (
            "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        )
        self._arguments = {"interpolate_pos_encoding": True} if stretches else {}

    @torch.no_grad()
    @real_float32()
    def features(self, photos: Sequence[Any]) -> np.ndarray:
        """[photos, 1 + grid², width]. Nothing is cropped, so the regions cover the whole photo."""
        size, grid = self._config.size, self._config.grid
        images = [
            read_image(photo).resize((size, size), Image.Resampling.BICUBIC) for photo in photos
        ]
        pixels = (
            torch.tensor(np.stack(images)).permute(0, 3, 1, 2) / 255 - self._mean
        ) / self._spread
        found = self._network(pixels.to(self._device), **self._arguments).last_hidden_state
        if found.ndim == 3:
            # A transformer's patches come after any tokens for the whole.
            side = math.isqrt(found.size(1))
            patches = found[:, -side * side :].mT.unflatten(2, (side, side))
            whole = found[:, 0] if found.size(1) > side * side else found.mean(1)
        else:
            patches, whole = found, found.mean((2, 3))
        regions = [functional.adaptive_avg_pool2d(patches, grid).flatten(2).mT] if grid else []
        features = torch.cat([whole[:, None], *regions], 1)
        return functional.layer_norm(features, features.shape[-1:]).half().cpu().numpy()

    def cached_features(
        self, files: Sequence[Path], cache: Path | None, update: Callable[[float, str], None]
    ) -> list[np.ndarray]:
        """They are found again by the bytes of the network and of the picture."""
        key = hashlib.sha256(repr((self._config.size, self._config.grid, self._mean)).encode())
        for tensor in self._network.state_dict().values():
            key.update(tensor.cpu().numpy().tobytes())
        home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = (cache or home / "pys2s") / f"features-{key.hexdigest()[:16]}"
        folder.mkdir(parents=True, exist_ok=True)
        places = [
            folder / f"{hashlib.sha256(file.read_bytes()).hexdigest()[:32]}.npy" for file in files
        ]
        missing = [pair for pair in zip(files, places, strict=True) if not pair[1].exists()]
        for first in range(0, len(missing), BATCH):
            update(first / len(missing), "reading pictures")
            batch = missing[first : first + BATCH]
            for (_, place), features in zip(
                batch, self.features([f for f, _ in batch]), strict=True
            ):
                with replacing(place, folder / f"{uuid.uuid4().hex}.npy") as stream:
                    np.save(stream, features)
        return [np.load(place) for place in places]
