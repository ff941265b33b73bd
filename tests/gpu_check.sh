#!/usr/bin/env bash
# Builds for this GPU, tests on it, runs compute-sanitizer and the benchmarks, and writes
# reports/gpu-check.md. Needs no network. BENCH_INPUT may name a file of French sentences, and
# TEST_SECONDS limits the tests and each sanitizer.
set -uo pipefail
python=${PYTHON:-python3}
report=reports/gpu-check.md
failed=0
mkdir -p reports

say() { echo "$*" | tee -a "$report"; }

architecture=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2> /dev/null) ||
  { echo "gpu-check needs a GPU, and a $python whose torch can use it" >&2; exit 1; }
: > "$report"
say "# $("$python" -c 'import torch; print(torch.cuda.get_device_name(), "- torch", torch.__version__)')"

PYS2S_CUDA=1 PYS2S_CUDA_ARCHS=$architecture "$python" setup.py --quiet build_ext --inplace > reports/build.log 2>&1 ||
  { cat reports/build.log; exit 1; }

# Nothing is timed yet, so the tests and the sanitizers run side by side.
limited() { timeout --signal INT --kill-after 10 "${TEST_SECONDS:-420}" "$@"; }
sanitize() {
  # Without torch's cache each buffer is its own allocation, so memcheck sees where it ends.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 limited compute-sanitizer --tool "$1" --error-exitcode 99 \
    --kernel-name kns=pys2s "$python" -m pytest -m gpu "${@:2}" > "reports/$1.log" 2>&1
}
declare -A jobs
# These need extras, and have no test for a GPU.
limited "$python" -m pytest -m gpu --ignore=tests/test_{ray,tasks,examples,docs}.py > reports/tests.log 2>&1 &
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

say
timeout 40 "$python" -m benchmarks.gpu_kernels | tee -a "$report" || failed=1
timeout 240 "$python" -m benchmarks.gpu_decoding ${BENCH_INPUT:+--input "$BENCH_INPUT"} | tee -a "$report" || failed=1
timeout 240 "$python" -m benchmarks.gpu_transformers | tee -a "$report" || failed=1
say "Finished in $SECONDS s, with $([ $failed = 0 ] && echo no failures || echo FAILURES)."
exit $failed
