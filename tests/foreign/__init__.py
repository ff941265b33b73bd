"""Runs the engine on an emulated CPU, while the tests and their PyTorch oracle stay on this one."""

import functools
import os
import pickle
import shlex
import subprocess
from pathlib import Path

# The command that starts an Arm Python; `make test-neon` sets it.
PYTHON = os.environ.get("PYS2S_ARM_PYTHON")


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
            assert "(neon)" in description
            if isinstance(result, Exception):
                raise result
            return result

        return call
