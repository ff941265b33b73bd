"""No instruction of a faster build may leak into the baseline through the linker."""

import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pys2s import _native


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"),
    reason="needs x86-64 and qemu-user",
)
def test_a_cpu_without_avx_runs_the_baseline():
    command = [sys.executable, Path(__file__).parent / "foreign" / "every_op.py", _native.__file__]
    here = subprocess.check_output(command, text=True).splitlines()
    there = subprocess.check_output(
        ["qemu-x86_64", "-cpu", "Nehalem", *command], text=True
    ).splitlines()
    assert there == ["['baseline']", *here[1:]]
