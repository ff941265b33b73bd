#!/usr/bin/env bash
# Unpacks Debian's arm64 Python into build/arm, and cross-compiles pys2s for it.
set -euo pipefail
python=$1
arm=$PWD/build/arm
root=$arm/root

if [ ! -e "$arm/ready" ]; then
  mkdir -p "$arm"/{lists/partial,cache/archives/partial,root}
  touch "$arm/status"
  apt=(apt-get -qq -y -oAPT::Architecture=arm64 -oAPT::Architectures=arm64 -oDebug::NoLocking=1
       -oDir::State::Lists="$arm/lists" -oDir::State::status="$arm/status" -oDir::Cache="$arm/cache")
  "${apt[@]}" update
  "${apt[@]}" install --download-only --no-install-recommends python3 libpython3-dev libstdc++6
  for package in "$arm"/cache/archives/*.deb; do dpkg -x "$package" "$root"; done
  [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
  version=$(readlink "$root/usr/bin/python3")
  "$python" -m pip install -q --target "$arm/site" --only-binary=:all: --python-version "${version#python}" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 numpy safetensors sentencepiece
  touch "$arm/ready"
fi

rm -rf "$arm/site/pys2s"
cp -r pys2s "$arm/site/"
CXX=aarch64-linux-gnu-g++ CXXFLAGS="-I$root/usr/include/$(readlink "$root/usr/bin/python3") -idirafter $root/usr/include" \
  "$python" - "$arm" <<'PYTHON'
import pathlib, shutil, sys
import native_build as nb
arm = pathlib.Path(sys.argv[1])
shutil.copy(nb.build(nb.native_units("aarch64"), nb.host_linker(), arm / "objects", "_native.so"), arm / "site/pys2s")
PYTHON
