#!/usr/bin/env bash
# Builds for this GPU, runs the parts that are named, or else all, and writes a report for each to
# reports/. Each part takes under 8 minutes, and needs no network. BENCH_INPUT may name a file of
# French sentences.
set -uo pipefail
python=${PYTHON:-python3}
all_parts=(tests transformers steps recurrent)
failed=0

say() { echo "$*" | tee -a "$report"; }

# Runs a command until the part's time is up.
limited() { timeout --signal INT --kill-after 10 $((deadline > SECONDS ? deadline - SECONDS : 1)) "$@"; }

benchmark() { limited "$python" -m "benchmarks.$1" "${@:2}" | tee -a "$report" || failed=1; }

sanitize() {
  # Without torch's cache each buffer is its own allocation, so memcheck sees where it ends.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 limited compute-sanitizer --tool "$1" --error-exitcode 99 \
    --kernel-name kns=pys2s "$python" -m pytest -m gpu "${@:2}" > "reports/$1.log" 2>&1
}

# Nothing is timed, so the tests and the sanitizers run side by side.
part_tests() {
  local -A jobs
  # These need extras, and have no test for a GPU.
  limited "$python" -m pytest -m gpu --continue-on-collection-errors \
    --ignore=tests/test_{ray,tasks,examples,docs,formats}.py > reports/tests.log 2>&1 &
  jobs[tests]=$!
  sanitize memcheck tests/test_every_kernel.py tests/test_kernels.py &
  jobs[memcheck]=$!
  # racecheck stops with an internal error where cuBLAS runs in half precision, which this file avoids.
  sanitize racecheck tests/test_every_kernel.py &
  jobs[racecheck]=$!
  for job in tests memcheck racecheck; do
    if wait "${jobs[$job]}"; then
      say "- $job: $(grep -E ' passed|SUMMARY' "reports/$job.log" | tr -d = | xargs)"
    elif [ $job != tests ] && grep -qE 'Device not supported|Failed to initialize|failed to run command' "reports/$job.log"; then
      say "- $job: NOT RUN, compute-sanitizer could not attach"
    else
      say "- $job: FAILED, see reports/$job.log"
      tail -n 20 "reports/$job.log"
      failed=1
    fi
  done
}

part_transformers() { benchmark gpu_transformers; }

part_steps() {
  benchmark gpu_kernels
  benchmark compiled_steps --device cuda
}

part_recurrent() { benchmark gpu_decoding ${BENCH_INPUT:+--input "$BENCH_INPUT"}; }

for part in "$@"; do
  declare -F "part_$part" > /dev/null || { echo "the parts are: ${all_parts[*]}" >&2; exit 2; }
done
architecture=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2> /dev/null) ||
  { echo "gpu-check needs a GPU, and a $python whose torch can use it" >&2; exit 1; }
title=$("$python" -c 'import torch; print(torch.cuda.get_device_name(), "- torch", torch.__version__)')
mkdir -p reports
PYS2S_CUDA=1 PYS2S_CUDA_ARCHS=$architecture "$python" setup.py --quiet build_ext --inplace > reports/build.log 2>&1 ||
  { cat reports/build.log; exit 1; }

# The first part's time includes the build.
began=0
for part in "${@:-${all_parts[@]}}"; do
  report=reports/gpu-$part.md deadline=$((began + 465))
  : > "$report"
  say "# $title: $part"
  say
  "part_$part"
  say "Finished in $((SECONDS - began)) s."
  began=$SECONDS
done
[ $failed = 0 ] && echo "No failures." || echo "FAILURES; see above."
exit $failed
