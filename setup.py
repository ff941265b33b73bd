"""Builds the extension modules. The rest of the packaging is in pyproject.toml."""

import shutil
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

sys.path.insert(0, str(Path(__file__).parent))
import native_build

NVCC = native_build.find_nvcc()


class BuildWithNinja(build_ext):
    def build_extension(self, extension: Extension) -> None:
        if NVCC and extension.name == "pys2s._cuda":
            units, linker = native_build.cuda_units(NVCC), native_build.cuda_linker(NVCC)
        else:
            units, linker = native_build.native_units(), native_build.host_linker()
        target = Path(self.get_ext_fullpath(extension.name))
        # Not in pip's temporary folder, so that the next build reuses the objects.
        objects = Path("build", sys.implementation.cache_tag, extension.name)
        built = native_build.build(units, linker, objects, target.name)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(built, target)


setup(
    ext_modules=[Extension(name, []) for name in ["pys2s._native"] + ["pys2s._cuda"] * bool(NVCC)],
    cmdclass={"build_ext": BuildWithNinja},
)
