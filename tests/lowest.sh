#!/usr/bin/env bash
# Runs the tests on a copy of the checkout, with each dependency at its lower bound.
# The arguments are a Python that can read TOML, the Python to test on, and any more for pytest.
set -euo pipefail
reader=$1 python=$2
shift 2
folder=$PWD/build/lowest
mkdir -p "$folder/source"

"$reader" - > "$folder/requirements.txt" << 'END'
import re, tomllib

with open("pyproject.toml", "rb") as stream:
    settings = tomllib.load(stream)
extras = settings["project"]["optional-dependencies"]
del extras["dev"]
groups = [settings["build-system"]["requires"], settings["project"]["dependencies"], *extras.values()]
for requirement in sum(groups, []):
    # An extra may include another, whose requirements are listed anyway.
    if not requirement.startswith("pys2s["):
        print(re.sub(r">=([\d.]+)[^;]*", r"==\1", requirement))
END

"$python" -m venv "$folder/venv"
"$folder/venv/bin/pip" install --quiet -r "$folder/requirements.txt" pytest pytest-xdist psutil
git ls-files -z --cached --others --exclude-standard | xargs -0 cp -p --parents -t "$folder/source"
ln -sfn "$PWD/../shared" "$folder/shared"
cd "$folder/source"
PYS2S_CUDA=0 "$folder/venv/bin/pip" install --quiet --no-deps --no-build-isolation --editable .
"$folder/venv/bin/pip" install --quiet --no-deps g2p-en==2.1.0
"$folder/venv/bin/pytest" -n 2 --dist loadgroup -k 'not emulator' "$@"
