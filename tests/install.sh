#!/usr/bin/env bash
# Installs the last commit from a git URL, an sdist and a wheel, and translates outside the checkout
# with the bundled model and one from the Hub. None of that may install torch.
set -euo pipefail
python=$PWD/$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone --quiet . "$work/clone"
cd "$work"
"$python" -m build --outdir dist clone > build.log 2>&1 || { cat build.log; exit 1; }
"$python" -m venv env
for package in dist/*.whl dist/*.tar.gz "git+file://$work/clone"; do
  env/bin/pip install --quiet --no-cache-dir "$package"
  answer=$(echo "Où est la gare ?" | env/bin/pys2s translate)
  echo "$package: $answer"
  [[ $answer == Where*station* ]]
  answer=$(echo "The house is small." | env/bin/pys2s translate google-t5/t5-small --target-language de)
  echo "$package, t5-small: $answer"
  [[ $answer == *Haus* ]]
  refusal=$(env/bin/pys2s translate --device cuda 2>&1 < /dev/null || true)
  [[ $refusal == *'pys2s[torch]'* ]]
  env/bin/pip uninstall --quiet --yes pys2s
done
