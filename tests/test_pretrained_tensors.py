"""Reading the weights files that torch, safetensors and transformers write, and damaged ones."""

import json
import pickle
import random
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from pys2s.errors import ModelError
from pys2s.pretrained.tensors import read_tensors, release_pages

FORMATS = ["safetensors", "zip", "old"]
TORCH_FORMATS = ["zip", "old"]


def save(tensors, folder, file_format, **options):
    if file_format == "safetensors":
        path = folder / "model.safetensors"
        safetensors.torch.save_file(tensors, path)
    else:
        path = folder / "pytorch_model.bin"
        torch.save(tensors, path, _use_new_zipfile_serialization=file_format == "zip", **options)
    return path


def assert_same(arrays, tensors):
    assert arrays.keys() == tensors.keys()
    for name, tensor in tensors.items():
        array = arrays[name]
        assert f"torch.{array.dtype}" == str(tensor.dtype)
        assert array.shape == tensor.shape
        assert np.array_equal(array.astype(np.float64), tensor.detach().double().numpy())
        assert not array.flags.writeable


def refusal(folder):
    """Returns the message of the error that `read_tensors` raises, which must be one line."""
    with pytest.raises(ModelError) as caught:
        read_tensors(folder)
    assert str(caught.value).isprintable()
    return str(caught.value)


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_dtype_is_read(tmp_path, file_format):
    names = ["float32", "float16", "bfloat16", "int64", "int32", "int16", "int8", "uint8", "bool"]
    tensors = {name: (torch.randn(3, 5) * 50).to(getattr(torch, name)) for name in names}
    tensors |= {"scalar": torch.tensor(2.5), "empty": torch.zeros(0, 4)}
    save(tensors, tmp_path, file_format)
    assert_same(read_tensors(tmp_path), tensors)


@pytest.mark.parametrize("file_format", TORCH_FORMATS)
@pytest.mark.parametrize("protocol", [2, 4])
def test_views_of_one_storage_share_memory(tmp_path, file_format, protocol):
    weight = torch.randn(6, 8)
    tensors = {
        "weight": weight,
        "tied": torch.nn.Parameter(weight),
        "transposed": weight.T,
        "part": weight[2:, 1::3],
    }
    save(tensors, tmp_path, file_format, pickle_protocol=protocol)
    arrays = read_tensors(tmp_path)
    assert_same(arrays, tensors)
    assert all(np.shares_memory(array, arrays["weight"]) for array in arrays.values())


@pytest.mark.parametrize("file_format", TORCH_FORMATS)
def test_a_state_dict_is_read(tmp_path, file_format):
    layers = [torch.nn.BatchNorm1d(3) for _ in range(20)]
    tensors = torch.nn.Sequential(torch.nn.Linear(2, 3), *layers).state_dict()
    save(tensors, tmp_path, file_format)
    assert_same(read_tensors(tmp_path), tensors)


@pytest.mark.parametrize(("shard_size", "sharded"), [("1GB", False), ("2KB", True)])
def test_what_save_pretrained_writes_is_read(tmp_path, shard_size, sharded):
    transformers = pytest.importorskip("transformers")
    config = transformers.T5Config(vocab_size=20, d_model=8, d_kv=4, d_ff=16, num_layers=1)
    model = transformers.T5ForConditionalGeneration(config)
    model.save_pretrained(tmp_path, max_shard_size=shard_size)
    assert (tmp_path / "model.safetensors.index.json").exists() == sharded
    tied = {"lm_head.weight", "encoder.embed_tokens.weight", "decoder.embed_tokens.weight"}
    stored = {name: tensor for name, tensor in model.state_dict().items() if name not in tied}
    assert_same(read_tensors(tmp_path), stored)


def write_index(folder, shards):
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))


def test_torch_shards_are_read(tmp_path):
    tensors = {"a": torch.randn(2), "b": torch.randn(3)}
    for name, tensor in tensors.items():
        torch.save({name: tensor}, tmp_path / f"{name}.bin")
    write_index(tmp_path, {"a": "a.bin", "b": "b.bin"})
    assert_same(read_tensors(tmp_path), tensors)


def test_a_wrong_index_is_refused(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    assert "has no weights" in refusal(folder)
    for path in (tmp_path / "outside.bin", folder / "inside.bin"):
        torch.save({"a": torch.zeros(1)}, path)
    for shards, message in [
        ({"a": "../outside.bin"}, "not a file beside it"),
        ({"a": str(tmp_path / "outside.bin")}, "not a file beside it"),
        ({"a": 1}, "not a file beside it"),
        ({"a": "absent.bin"}, "absent.bin is missing"),
        ({"b": "inside.bin"}, "inside.bin lacks 'b'"),
        ([], "has no weight_map"),
    ]:
        write_index(folder, shards)
        assert message in refusal(folder)
    (folder / "pytorch_model.bin.index.json").write_text("{")
    assert "is not valid JSON" in refusal(folder)


def resident_megabytes(path):
    """Returns how much of a mapped file is in this process's memory."""
    mappings = Path("/proc/self/smaps").read_text().split(f"{path}\n")[1:]
    return sum(int(mapping.partition("Rss:")[2].split()[0]) for mapping in mappings) / 1024


@pytest.mark.skipif(not Path("/proc/self/smaps").exists(), reason="needs Linux")
@pytest.mark.parametrize("file_format", FORMATS)
def test_pages_are_resident_only_from_use_until_release(tmp_path, file_format):
    path = save({name: torch.ones(1024, 1024) for name in "ab"}, tmp_path, file_format)
    first, second = read_tensors(tmp_path).values()
    assert resident_megabytes(path) == 0
    assert first.sum() == second.sum() == 1024 * 1024
    assert resident_megabytes(path) >= 8
    release_pages(first.T[::-1, ::-1])
    # The system may drop a whole huge page of 2 MB, which the second tensor shares.
    assert 2 <= resident_megabytes(path) < 4.1
    release_pages(np.asarray(memoryview(second.view(np.uint8))))
    assert resident_megabytes(path) < 0.1
    assert first.sum() == 1024 * 1024


def test_other_memory_is_not_released(tmp_path):
    # Releasing the pages of a copy-on-write map would lose what was written to them.
    np.zeros(4096).tofile(tmp_path / "zeros")
    for array in (np.zeros(4096), np.memmap(tmp_path / "zeros", np.float64, "c")):
        array[:] = 1
        release_pages(array[1:])
        assert array.sum() == 4096


@pytest.mark.parametrize(
    ("file_format", "name"),
    [("safetensors", "F64"), ("zip", "DoubleStorage"), ("old", "DoubleStorage")],
)
def test_another_dtype_is_refused_by_name(tmp_path, file_format, name):
    save({"a": torch.zeros(2, dtype=torch.float64)}, tmp_path, file_format)
    assert name in refusal(tmp_path)


class Call:
    """Is pickled as a call of a function."""

    def __init__(self, function, *arguments):
        self.call = (function, arguments)

    def __reduce__(self):
        return self.call


@pytest.mark.parametrize("file_format", TORCH_FORMATS)
@pytest.mark.parametrize("protocol", [2, 4])
def test_a_pickled_call_is_refused_by_name_and_not_run(tmp_path, file_format, protocol):
    witness = tmp_path / "witness"
    call = Call(exec, f"open({str(witness)!r}, 'w').close()")
    save({"a": call}, tmp_path, file_format, pickle_protocol=protocol)
    assert ".exec'" in refusal(tmp_path)
    assert not witness.exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (torch.nn.Linear(1, 1), "torch.nn.modules.linear.Linear"),
        ([torch.zeros(1)], "something other than a dictionary"),
        ({"epoch": 3}, "'epoch', which is not a tensor"),
        ({(1, 2): torch.zeros(1)}, "keys are not names"),
        ({"a": torch.ones(2)._neg_view()}, "negated view"),
    ],
)
def test_anything_but_named_tensors_is_refused(tmp_path, content, message):
    save(content, tmp_path, "zip")
    assert message in refusal(tmp_path)


@pytest.mark.filterwarnings("ignore:TypedStorage")
@pytest.mark.parametrize("file_format", TORCH_FORMATS)
@pytest.mark.parametrize(
    ("offset", "shape", "strides", "message"),
    [
        (1, (2, 3), (3, 1), "does not fit"),
        (0, (7,), (1,), "does not fit"),
        (0, (2, 3), (4, 1), "does not fit"),
        (0, (2**30, 2**30), (0, 0), "does not fit"),
        (0, (2,), (2**62,), "does not fit"),
        (7, (0,), (1,), "does not fit"),
        (-1, (2,), (1,), "invalid offset"),
        (0, (2,), (-1,), "invalid offset"),
        (0, (-2,), (1,), "invalid offset"),
        (0, (2**80,), (1,), "invalid offset"),
        (0, (2, 3), (1,), "number of dimensions"),
    ],
)
def test_a_tensor_outside_its_storage(tmp_path, file_format, offset, shape, strides, message):
    storage = torch.zeros(6).storage()
    tensor = Call(torch._utils._rebuild_tensor_v2, storage, offset, shape, strides, False, {})
    # The second tensor makes the file long enough for the first to reach into.
    save({"a": tensor, "b": torch.zeros(100)}, tmp_path, file_format)
    assert message in refusal(tmp_path)


def rewrite_zip(path, replacements, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, data in entries.items():
            archive.writestr(name, replacements.get(name.partition("/")[2], data))


@pytest.mark.parametrize(
    ("replacements", "compression", "message"),
    [
        ({"data/0": bytes(20)}, zipfile.ZIP_STORED, "too short"),
        ({"byteorder": b"big"}, zipfile.ZIP_STORED, "big-endian"),
        ({}, zipfile.ZIP_DEFLATED, "compressed"),
    ],
)
def test_an_altered_archive_is_refused(tmp_path, replacements, compression, message):
    rewrite_zip(save({"a": torch.zeros(6)}, tmp_path, "zip"), replacements, compression)
    assert message in refusal(tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        pickle.NONE + pickle.LONG_BINPUT + (2**26).to_bytes(4, "little") + pickle.STOP,
        pickle.BYTEARRAY8 + (2**29).to_bytes(8, "little"),
        pickle.BINUNICODE + (2**29).to_bytes(4, "little"),
    ],
    ids=["memo", "bytes", "text"],
)
def test_a_huge_number_in_a_pickle_allocates_nothing(tmp_path, content):
    (tmp_path / "pytorch_model.bin").write_bytes(content)
    tracemalloc.start()
    try:
        assert "damaged" in refusal(tmp_path)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 10e6


def test_a_git_lfs_pointer_is_explained(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "git lfs pull" in refusal(tmp_path)


def small_file(folder, file_format):
    weight = torch.randn(2, 3)
    return save({"weight": weight, "ids": torch.arange(3)}, folder, file_format)


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_truncated_file_is_refused(tmp_path, file_format):
    path = small_file(tmp_path, file_format)
    whole = path.read_bytes()
    for length in [*range(0, len(whole), 7), len(whole) - 1]:
        path.write_bytes(whole[:length])
        assert str(path) in refusal(tmp_path)


def damage(content, rng):
    """Returns the content with a few bytes overwritten, inserted or deleted."""
    damaged = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        start = rng.randrange(len(damaged))
        length = rng.choice([1, 1, 1, 4])
        other = rng.randrange(len(content))
        new = rng.choice([rng.randbytes(length), b"\xff" * length, content[other:][:length]])
        damaged[start : start + rng.choice([length, length, 0, 2 * length])] = new
    return bytes(damaged)


@pytest.mark.filterwarnings("ignore:invalid .*escape")
@pytest.mark.parametrize("file_format", FORMATS)
def test_random_damage_gives_tensors_or_one_line(tmp_path, file_format):
    rng = random.Random(0)
    path = small_file(tmp_path, file_format)
    whole = path.read_bytes()
    trials = 600
    refused = 0
    for _ in range(trials):
        # Overwriting a file would make some file systems wait for the disk.
        path.unlink()
        path.write_bytes(damage(whole, rng))
        try:
            sizes = [len(array.tobytes()) for array in read_tensors(tmp_path).values()]
        except ModelError as error:
            assert str(path) in str(error)
            assert str(error).isprintable()
            refused += 1
        else:
            assert all(size < len(whole) for size in sizes)
    assert 0 < refused < trials
