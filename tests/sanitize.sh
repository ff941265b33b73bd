#!/usr/bin/env bash
# Builds a copy of the package with each sanitizer, and runs tests on it.
set -euo pipefail
python=$(realpath -s "$1")

check() {
  local sanitizers=$1 runtime=$2 folder=build/sanitize-$2
  shift 2
  mkdir -p "$folder"
  tar -c --exclude='*.so' csrc pys2s tests setup.py native_build.py pyproject.toml README.md LICENSE |
    tar -x -C "$folder"
  (
    cd "$folder"
    export LDFLAGS=-fsanitize=$sanitizers PYS2S_CUDA=0
    CXXFLAGS="$LDFLAGS -fno-sanitize-recover=all -O1 -g1" "$python" setup.py -q build_ext --inplace
    # Python is not built with the runtime, nor with libstdc++, whose exceptions the runtime wraps.
    # The thread sanitizer needs the usual address layout, and does not see that glibc frees a
    # thread's local variables only after that thread has ended, nor how the tokenizer libraries'
    # own threads wait for each other.
    printf 'race:%s\n' _dl_deallocate_tls _sentencepiece tokenizers.abi3 > suppressions
    # Python never joins a daemon thread, such as tqdm's.
    echo thread:do_start_joinable_thread >> suppressions
    LD_PRELOAD="$(c++ -print-file-name="$runtime.so") $(c++ -print-file-name=libstdc++.so)" \
      ASAN_OPTIONS=detect_leaks=0 TSAN_OPTIONS=halt_on_error=1:suppressions=suppressions \
      setarch -R "$python" -m pytest --capture=sys "$@"
  )
}

check address,undefined libasan -k 'not emulator and not baseline and not compiles and not opcheck' \
  tests/test_{damage,bindings,kernels,search,screening,options,beam_search,ops,fused,ctc}.py \
  tests/test_{transformer_kernels,pretrained_models,generic_kernels,compile}.py
check thread libtsan -k 'threads and not emulator' \
  tests/test_{serving,translator,search,beam_search,fused,ctc,pretrained_models}.py
