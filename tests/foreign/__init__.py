"""Runs the engine on an emulated CPU, while the tests and their PyTorch oracle stay on this one."""

import functools
import os
import pickle
import shlex
import subprocess
from pathlib import Path

# The command that starts Python on the other CPU, and the instruction set that it should choose.
PYTHON = os.environ.get("PYS2S_FOREIGN_PYTHON")
INSTRUCTION_SET = os.environ.get("PYS2S_FOREIGN_ISA")


@functools.cache
def server():
    command = [*shlex.split(PYTHON), Path(__file__).with_name("serve.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


class ForeignTranslator:
    def __init__(self, module, compute_type, threads):
        self._arguments = (module.to_model(), "cpu", compute_type, threads)

    def __getattr__(self, method):
        def call(*arguments, **options):
            pickle.dump((self._arguments, method, arguments, options), server().stdin)
            server().stdin.flush()
            description, result = pickle.load(server().stdout)
            assert f"({INSTRUCTION_SET})" in description
            if isinstance(result, Exception):
                raise result
            return result

        return call
