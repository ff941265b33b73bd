"""Reads a pretrained model's tensors as views of its memory-mapped files."""

import json
import mmap
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import safetensors

from pys2s.errors import ModelError
from pys2s.pretrained import hub, torch_files
from pys2s.pretrained.torch_files import RefusedError, TensorLayout

_LayoutReader = Callable[[BinaryIO], dict[str, TensorLayout]]

_SAFETENSORS_DTYPES = {
    "F32": "float32",
    "F16": "float16",
    "BF16": "bfloat16",
    "I64": "int64",
    "I32": "int32",
    "I16": "int16",
    "I8": "int8",
    "U64": "uint64",
    "U32": "uint32",
    "U16": "uint16",
    "U8": "uint8",
    "BOOL": "bool",
}
_GIT_LFS_POINTER = b"version https://git-lfs"


class _WeightsMap(mmap.mmap):
    """A read-only map of a weights file. Its type tells `release_pages` that it is one of ours."""


def read_tensors(folder: Path) -> dict[str, np.ndarray]:
    """Returns all the tensors of a model folder, as read-only views of its files.

    No data is read until it is used. The arrays lie in memory as they do in the file, so they may
    be neither contiguous nor aligned; those of torch's older format are seldom aligned.
    """
    path = hub.find_weights(folder)
    if path is None:
        raise ModelError(f"{folder} has no weights: no model.safetensors or pytorch_model.bin")
    read_layouts: _LayoutReader = torch_files.read_layouts
    if ".safetensors" in path.name:
        read_layouts = _read_safetensors_layouts
    if not hub.is_index(path.name):
        return _read_file(path, read_layouts)

    shards: dict[str, dict[str, np.ndarray]] = {}
    tensors = {}
    for name, shard in hub.read_index(path).items():
        if shard not in shards:
            if not (folder / shard).is_file():
                raise ModelError(f"{folder / shard} is missing, though {path.name} lists it")
            shards[shard] = _read_file(folder / shard, read_layouts)
        if name not in shards[shard]:
            raise ModelError(f"{folder / shard} lacks {name!r:.200}, which {path.name} puts there")
        tensors[name] = shards[shard][name]
    return tensors


def release_pages(array: np.ndarray) -> None:
    """Gives back the memory behind a view of a weights file. Does nothing for any other array.

    The array stays valid: its pages are read from the file again if it is used.
    """
    owner: Any = array
    while owner is not None and not isinstance(owner, _WeightsMap):
        owner = owner.obj if isinstance(owner, memoryview) else getattr(owner, "base", None)
    if owner is None or array.size == 0:
        return

    first = array.ctypes.data - np.frombuffer(owner, np.uint8).ctypes.data
    spans = [(size - 1) * stride for size, stride in zip(array.shape, array.strides, strict=True)]
    start = first + sum(span for span in spans if span < 0)
    end = first + sum(span for span in spans if span > 0) + array.itemsize
    start -= start % mmap.PAGESIZE
    owner.madvise(mmap.MADV_DONTNEED, start, end - start)


def _read_file(path: Path, read_layouts: _LayoutReader) -> dict[str, np.ndarray]:
    """Maps one weights file, and returns a view for each of its tensors."""
    with path.open("rb") as stream:
        if stream.read(len(_GIT_LFS_POINTER)) == _GIT_LFS_POINTER:
            raise ModelError(f"{path} is only a Git LFS pointer: run `git lfs pull` in its folder")
        stream.seek(0)
        try:
            layouts = read_layouts(stream)
            data = np.frombuffer(_WeightsMap(stream.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
            return {name: _view(data, layout) for name, layout in layouts.items()}
        except RefusedError as error:
            raise ModelError(
                f"{path} holds {_one_line(error)}: only tensors of float32, float16, bfloat16, "
                "integers or booleans can be read, as save_pretrained writes them"
            ) from None
        except (ValueError, OverflowError, safetensors.SafetensorError) as error:
            raise ModelError(f"{path} is truncated or damaged: {_one_line(error)}") from None


def _one_line(error: Exception) -> str:
    """Returns an error's message as one short line. It may quote anything from a damaged file."""
    return "".join(letter if letter.isprintable() else " " for letter in str(error)[:300])


def _view(data: np.ndarray, layout: TensorLayout) -> np.ndarray:
    dtype: Any = layout.dtype
    if dtype == "bfloat16":
        import ml_dtypes

        dtype = ml_dtypes.bfloat16
    return np.ndarray(layout.shape, dtype, data, layout.offset, layout.strides)


def _read_safetensors_layouts(stream: BinaryIO) -> dict[str, TensorLayout]:
    """Returns where each tensor lies in a safetensors file."""
    # The library checks the header against the file. It would copy the tensors, though, and does
    # not tell their offsets, so the header is then read again here.
    with safetensors.safe_open(stream.name, "numpy"):
        pass
    header_size = int.from_bytes(stream.read(8), "little")
    header = json.loads(stream.read(header_size))
    header.pop("__metadata__", None)

    layouts = {}
    for name, entry in header.items():
        if not isinstance(entry, dict) or not isinstance(entry["dtype"], str):
            raise ValueError(f"the entry of {name!r} is malformed")
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise RefusedError(f"{name!r} of type {entry['dtype']}")
        offset = 8 + header_size + entry["data_offsets"][0]
        dtype = _SAFETENSORS_DTYPES[entry["dtype"]]
        layouts[name] = TensorLayout(dtype, tuple(entry["shape"]), offset)
    return layouts
