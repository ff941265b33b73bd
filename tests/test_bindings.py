"""Bad buffers raise; they never crash."""

import ast
from pathlib import Path

import numpy as np
import pytest
import torch

from pys2s import _native
from tests.emulator import emulated_kernels
from tests.rig import Rig

GOOD = np.zeros((2, 8), np.float32)


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (np.zeros((2, 16), np.float32)[:, ::2], "contiguous"),
        (GOOD[::-1], "contiguous"),
        (torch.zeros(8, 2).T, "contiguous"),
        (GOOD.astype(np.float64), "type"),
        (GOOD.astype(np.int32), "floats"),
        (np.zeros((2, 7), np.float32), "width"),
        (np.zeros((1, 2, 8), np.float32), "dimensions"),
        (torch.zeros(2, 8, device="meta"), "CPU or on CUDA"),
        (torch.zeros(2, 8, dtype=torch.float16), "float32"),
        ([[0.0] * 8] * 2, "numpy array or a torch tensor"),
    ],
)
def test_a_bad_matrix(bad, message):
    with pytest.raises(ValueError, match=message):
        _native.Runner("baseline").run([_native.add(np.array([2], np.int32), GOOD, [bad])])


@pytest.mark.parametrize(
    ("lengths", "limits"),
    [([0], [1]), ([4], [1]), ([1], [0]), ([1], [7]), ([1] * 3, [1] * 3), ([1], [])],
)
def test_a_batch_that_does_not_fit(target, lengths, limits):
    with pytest.raises(ValueError, match="does not fit"):
        Rig(target, "float32").batch([3, 2], 2, 10).load(lengths, limits)


def test_a_launch_past_the_buffers(cuda):
    rig = Rig(cuda, "float32")
    count = rig.count(2)
    with pytest.raises(ValueError, match="that many rows"):
        rig.run(
            [rig.backend.kernel(count, _native.add(count.value, rig.poisoned(2, 8), []))],
            rows=3,
        )


def stubbed(body):
    nodes = [node for node in body if not isinstance(node, ast.Import | ast.ImportFrom | ast.Expr)]
    named = {getattr(node, "name", None) or node.target.id: node for node in nodes}
    return {name: node for name, node in named.items() if not name.startswith("_")}


@pytest.mark.parametrize("name", ["_native", "_cuda"], ids=["native", "emulator"])
def test_the_stubs_name_what_the_extensions_have(name):
    def public(thing):
        return {name for name in dir(thing) if not name.startswith("_")}

    module = _native if name == "_native" else emulated_kernels()
    nodes = stubbed(ast.parse(Path(_native.__file__).with_name(f"{name}.pyi").read_text()).body)
    assert nodes.keys() == public(module)
    for node in nodes.values():
        if isinstance(node, ast.ClassDef):
            assert stubbed(node.body).keys() == public(getattr(module, node.name))
