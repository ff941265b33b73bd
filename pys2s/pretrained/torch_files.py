"""Finds the tensors in a file that `torch.save` wrote, without torch and without running anything.

Such a file has a pickled dictionary of tensors, and the raw bytes of the storages of which those
tensors are views. Since torch 1.6 these are entries of a zip archive. Before, they simply followed
each other.
"""

import io
import math
import pickletools
import struct
import zipfile
from dataclasses import dataclass
from typing import Any, BinaryIO

# Each storage class has a dtype, and a size in bytes of one element.
_STORAGE_TYPES = {
    "torch.FloatStorage": ("float32", 4),
    "torch.HalfStorage": ("float16", 2),
    "torch.BFloat16Storage": ("bfloat16", 2),
    "torch.LongStorage": ("int64", 8),
    "torch.IntStorage": ("int32", 4),
    "torch.ShortStorage": ("int16", 2),
    "torch.CharStorage": ("int8", 1),
    "torch.ByteStorage": ("uint8", 1),
    "torch.BoolStorage": ("bool", 1),
}
_ORDERED_DICT = "collections.OrderedDict"
_REBUILD_TENSOR = "torch._utils._rebuild_tensor_v2"
_REBUILD_PARAMETER = "torch._utils._rebuild_parameter"
_ALLOWED_NAMES = {_ORDERED_DICT, _REBUILD_TENSOR, _REBUILD_PARAMETER, *_STORAGE_TYPES}

# A tensor takes about 200 bytes of pickle, and the largest models have about 2,000 tensors.
_LARGEST_PICKLE = 2 << 20
_MOST_DIMENSIONS = 32
_ZIP_SIGNATURE = b"PK\x03\x04"
# The header before a zip entry: its signature, and the lengths of the two fields that follow it.
_ZIP_HEADER = struct.Struct("<4s22xHH")
_OLD_FORMAT_SIGNATURE = 0x1950A86A20F9469CFC6C


class RefusedError(Exception):
    """The file holds something other than tensors that can be used. The message says what."""


@dataclass(frozen=True)
class TensorLayout:
    """Where a tensor lies in its file. The offset and strides are in bytes."""

    dtype: str
    shape: tuple[int, ...]
    offset: int
    strides: tuple[int, ...] | None = None


@dataclass(frozen=True)
class _Name:
    """A class or function that a pickle names. It is never imported."""

    text: str


@dataclass(frozen=True)
class _Storage:
    key: str
    dtype: str
    item_size: int
    length: int


@dataclass(frozen=True)
class _Tensor:
    """A view of a storage. The offset and strides count elements."""

    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_layouts(stream: BinaryIO) -> dict[str, TensorLayout]:
    """Returns where each tensor lies in the file. Raises ValueError if the file is damaged."""
    file_size = stream.seek(0, io.SEEK_END)
    stream.seek(0)
    is_zip = stream.read(len(_ZIP_SIGNATURE)) == _ZIP_SIGNATURE
    stream.seek(0)
    tensors, extents = _read_zip(stream) if is_zip else _read_old_format(stream, file_size)

    layouts = {}
    for name, tensor in tensors.items():
        storage = tensor.storage
        extent = extents.get(storage.key)
        if extent is None or extent.stop > file_size:
            raise ValueError(f"the data of {name!r} is missing")
        if storage.length * storage.item_size > extent.stop - extent.start:
            raise ValueError(f"the data of {name!r} is too short")
        if not _fits_its_storage(tensor):
            raise ValueError(f"{name!r} does not fit inside its storage")
        layouts[name] = TensorLayout(
            storage.dtype,
            tensor.shape,
            offset=extent.start + tensor.offset * storage.item_size,
            strides=tuple(stride * storage.item_size for stride in tensor.strides),
        )
    return layouts


def _fits_its_storage(tensor: _Tensor) -> bool:
    elements = math.prod(tensor.shape)
    if elements == 0:
        return tensor.offset <= tensor.storage.length
    steps = zip(tensor.shape, tensor.strides, strict=True)
    last = tensor.offset + sum((size - 1) * stride for size, stride in steps)
    # With strides of zero a tiny storage could pass for a tensor too large to copy.
    return last < tensor.storage.length and elements <= tensor.storage.length


def _read_zip(stream: BinaryIO) -> tuple[dict[str, _Tensor], dict[str, range]]:
    """Returns the tensors of a zip archive, and the bytes of the file that each storage takes."""
    try:
        with zipfile.ZipFile(stream) as archive:
            # All entries are in one folder, whose name varies.
            entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
            if any(entry.compress_type != zipfile.ZIP_STORED for entry in entries.values()):
                raise ValueError("it is compressed, which torch.save never does")
            if "data.pkl" not in entries:
                raise ValueError("it has no data.pkl")
            with archive.open(entries["data.pkl"]) as entry_stream:
                pickled = entry_stream.read(_LARGEST_PICKLE)
            if "byteorder" in entries:
                with archive.open(entries["byteorder"]) as entry_stream:
                    if entry_stream.read(16) != b"little":
                        raise RefusedError("big-endian numbers")
            extents = {
                name.removeprefix("data/"): _zip_extent(stream, entry)
                for name, entry in entries.items()
                if name.startswith("data/")
            }
    except (zipfile.BadZipFile, EOFError, OSError, RuntimeError, struct.error) as error:
        raise ValueError(f"its zip archive cannot be read ({error})") from None
    return _as_tensors(_Unpickler().load(io.BytesIO(pickled))), extents


def _zip_extent(stream: BinaryIO, entry: zipfile.ZipInfo) -> range:
    """Returns the bytes of the file that hold an entry's data, which zipfile does not tell."""
    stream.seek(entry.header_offset)
    signature, name_length, extra_length = _ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size))
    if signature != _ZIP_SIGNATURE:
        raise ValueError(f"{entry.filename!r} has no header")
    start = entry.header_offset + _ZIP_HEADER.size + name_length + extra_length
    return range(start, start + entry.file_size)


def _read_old_format(
    stream: BinaryIO, file_size: int
) -> tuple[dict[str, _Tensor], dict[str, range]]:
    """Returns the tensors of an older file, and the bytes of the file that each storage takes.

    The file has five pickles, and then each storage's length and data.
    """
    pickles = io.BytesIO(stream.read(_LARGEST_PICKLE))
    unpickler = _Unpickler()
    if unpickler.load(pickles) != _OLD_FORMAT_SIGNATURE:
        raise ValueError("torch.save did not write it")
    unpickler.load(pickles)  # the format's version
    unpickler.load(pickles)  # facts about the machine that wrote it
    tensors = _as_tensors(unpickler.load(pickles))
    keys = unpickler.load(pickles)
    if not isinstance(keys, list):
        raise ValueError("it has no list of storages")

    extents = {}
    position = pickles.tell()
    for key in keys:
        if not isinstance(key, str) or key not in unpickler.storages:
            raise ValueError("it lists a storage that no tensor uses")
        storage = unpickler.storages[key]
        start = position + 8
        end = start + storage.length * storage.item_size
        if end > file_size:
            raise ValueError("it ends before its data does")
        stream.seek(position)
        if int.from_bytes(stream.read(8), "little") != storage.length:
            raise ValueError("a storage has the wrong length")
        extents[key] = range(start, end)
        position = end
    return tensors, extents


def _as_tensors(content: object) -> dict[str, _Tensor]:
    if not isinstance(content, dict):
        raise RefusedError("something other than a dictionary of tensors")
    for name, value in content.items():
        if not isinstance(value, _Tensor):
            raise RefusedError(f"{name!r}, which is not a tensor")
    return content


# Pickle's instructions, by what they do. Those of the first set push their argument.
_LITERALS = {"BININT", "BININT1", "BININT2", "LONG1", "BINFLOAT", "BINUNICODE", "SHORT_BINUNICODE"}
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLE_LENGTHS = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}


class _Unpickler:
    """Reads pickles that hold nothing but tensors, plain values and containers.

    Restricting `pickle.Unpickler.find_class` would not be enough for a damaged file: a few wrong
    bytes make that class allocate gigabytes, and deeply nested dictionary keys crash it.
    """

    def __init__(self) -> None:
        self.storages: dict[str, _Storage] = {}
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def load(self, stream: io.BytesIO) -> object:
        """Returns the value of the stream's next pickle."""
        self._stack, self._marks, self._memo = [], [], {}
        try:
            for instruction, argument, _ in pickletools.genops(stream):
                self._follow(instruction.name, argument)
            return self._stack.pop()
        except (AttributeError, LookupError, TypeError):
            raise ValueError("its pickle is malformed") from None

    def _follow(self, instruction: str, argument: Any) -> None:
        """Applies one instruction to the stack. The module pickletools documents each of them."""
        stack = self._stack
        if instruction in _LITERALS:
            stack.append(argument)
        elif instruction in _CONSTANTS:
            stack.append(_CONSTANTS[instruction])
        elif instruction in ("BINPUT", "LONG_BINPUT"):
            self._memo[argument] = stack[-1]
        elif instruction == "MEMOIZE":
            self._memo[len(self._memo)] = stack[-1]
        elif instruction in ("BINGET", "LONG_BINGET"):
            stack.append(self._memo[argument])
        elif instruction == "MARK":
            self._marks.append(len(stack))
        elif instruction == "TUPLE":
            stack.append(tuple(self._pop_to_mark()))
        elif instruction in _TUPLE_LENGTHS:
            stack.append(tuple(self._pop(_TUPLE_LENGTHS[instruction])))
        elif instruction == "EMPTY_LIST":
            stack.append([])
        elif instruction in ("APPEND", "APPENDS"):
            items = self._pop(1) if instruction == "APPEND" else self._pop_to_mark()
            stack[-1].extend(items)
        elif instruction == "EMPTY_DICT":
            stack.append({})
        elif instruction in ("SETITEM", "SETITEMS"):
            items = self._pop(2) if instruction == "SETITEM" else self._pop_to_mark()
            _set_items(stack[-1], items)
        elif instruction in ("GLOBAL", "INST"):
            stack.append(_allowed_name(*argument.split(" ", 1)))
        elif instruction == "STACK_GLOBAL":
            stack.append(_allowed_name(*self._pop(2)))
        elif instruction == "REDUCE":
            stack.append(_call(*self._pop(2)))
        elif instruction == "BINPERSID":
            stack.append(self._storage(stack.pop()))
        elif instruction == "BUILD":
            # This sets attributes, such as a state dict's `_metadata`. None of them is needed.
            stack.pop()
        elif instruction not in ("PROTO", "FRAME", "STOP"):
            raise ValueError(f"its pickle has the unexpected instruction {instruction}")

    def _pop(self, count: int) -> list[Any]:
        """Removes the top `count` values of the stack, and returns them with the top one last."""
        return [self._stack.pop() for _ in range(count)][::-1]

    def _pop_to_mark(self) -> list[Any]:
        return self._pop(len(self._stack) - self._marks.pop())

    def _storage(self, reference: Any) -> _Storage:
        """Returns the storage that a persistent id describes."""
        _, storage_type, key, _device, length = reference[:5]
        if not isinstance(key, str) or not _is_count(length):
            raise ValueError("a storage has an invalid name or length")
        # The older format has a sixth field, which has been None since torch 0.4.
        if len(reference) > 5 and reference[5] is not None:
            raise RefusedError("a view of a storage, from before torch 0.4")
        dtype, item_size = _STORAGE_TYPES[storage_type.text]
        storage = _Storage(key, dtype, item_size, length)
        if self.storages.setdefault(key, storage) != storage:
            raise ValueError("a storage has two types or lengths")
        return storage


def _set_items(dictionary: dict[str, Any], keys_and_values: list[Any]) -> None:
    for key, value in zip(keys_and_values[::2], keys_and_values[1::2], strict=True):
        if not isinstance(key, str):
            raise RefusedError("a dictionary whose keys are not names")
        dictionary[key] = value


def _allowed_name(module: str, name: str) -> _Name:
    text = ".".join([module, name])
    if text not in _ALLOWED_NAMES:
        raise RefusedError(f"a pickled {text!r}")
    return _Name(text)


def _call(function: _Name, arguments: Any) -> object:
    """Returns what stands for the result of calling one of the allowed functions."""
    if function.text == _ORDERED_DICT and not arguments:
        return {}
    if function.text == _REBUILD_PARAMETER:
        return arguments[0]
    if function.text != _REBUILD_TENSOR:
        raise ValueError(f"its pickle has an unexpected call of {function.text}")

    storage, offset, shape, strides = arguments[:4]
    if not isinstance(storage, _Storage):
        raise ValueError("a tensor has no storage")
    if len(shape) != len(strides) or len(shape) > _MOST_DIMENSIONS:
        raise ValueError("a tensor has an invalid number of dimensions")
    if not all(_is_count(number) for number in (offset, *shape, *strides)):
        raise ValueError("a tensor has an invalid offset, size or stride")
    # A seventh argument marks a view whose values are the negatives of what is stored.
    if len(arguments) > 6 and arguments[6]:
        raise RefusedError("a negated view of a tensor")
    return _Tensor(storage, offset, tuple(shape), tuple(strides))


def _is_count(number: object) -> bool:
    return type(number) is int and 0 <= number < 2**63
