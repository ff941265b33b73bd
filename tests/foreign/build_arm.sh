#!/usr/bin/env bash
# Puts conda-forge's arm64 Python into build/arm, and cross-compiles pys2s for it.
set -euo pipefail
python=$1
version=$(cat .python-version)
arm=$PWD/build/arm
root=$arm/root

if [ ! -e "$arm/ready" ]; then
  micromamba create --quiet --yes --prefix "$root" --platform linux-aarch64 --no-pyc \
    --override-channels --channel conda-forge "python=$version" libstdcxx
  "$python" -m pip install -q --target "$arm/site" --only-binary=:all: --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy safetensors sentencepiece ml-dtypes
  touch "$arm/ready"
fi

rm -rf "$arm/site/pys2s"
cp -r pys2s "$arm/site/"
CXX=aarch64-linux-gnu-g++ CXXFLAGS="-I$root/include/python$version" "$python" - "$arm" <<'PYTHON'
import pathlib, shutil, sys
import native_build as nb
arm = pathlib.Path(sys.argv[1])
shutil.copy(nb.build(nb.native_units("aarch64"), nb.host_linker(), arm / "objects", "_native.so"), arm / "site/pys2s")
PYTHON
