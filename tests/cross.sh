#!/usr/bin/env bash
# Usage: tests/cross.sh [PROCESSOR...], of neon_bf16, neon, portable and amx; all by default.
# Runs the kernel tests, statically linked, on an emulated processor whose best back end has that name.
# QEMU has no AVX-512, so amx needs HOSTATTN_X86_EMULATOR: a command, such as "sde64 -spr --", that runs a program on a
# processor with AVX-512, AVX512-BF16 and AMX.
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh
unset HOSTATTN_ISA
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

if [[ $(uname -s) != Linux ]]; then
  echo "SKIPPED: emulating single programs needs Linux."
  exit 0
fi

# build ARCHITECTURE: sets `program`.
build() {
  local options=() tree=build/cross-$1
  need_packages g++ cmake ninja-build libeigen3-dev libgtest-dev googletest qemu-user
  if [[ $1 != "$(uname -m)" ]]; then
    need_packages "g++-${1/_/-}-linux-gnu"
    options=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR="$1"
      -DCMAKE_C_COMPILER="$1-linux-gnu-gcc" -DCMAKE_CXX_COMPILER="$1-linux-gnu-g++"
      -DCMAKE_DISABLE_FIND_PACKAGE_GTest=ON -DBUILD_GMOCK=OFF)
    if [[ -d /usr/src/googletest ]]; then options+=(-DFETCHCONTENT_SOURCE_DIR_GTEST=/usr/src/googletest); fi
  fi
  if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
  cmake -S . -B "$tree" -G Ninja --log-level=WARNING -DHOSTATTN_BUILD_EXAMPLES=OFF -DCMAKE_EXE_LINKER_FLAGS=-static \
    "${options[@]}" >/dev/null
  cmake --build "$tree" --target hostattn_kernel_tests
  program=$tree/tests/core/hostattn_kernel_tests
}

# run BEST FILTER EMULATOR...: the processor's best back end must be BEST, and no test in the filter may be skipped.
run() {
  local best=$1 filter=$2 output start=$SECONDS
  shift 2
  if output=$("$@" "$program" --gtest_brief=1 --gtest_filter="IsaChoice.*:$filter" 2>&1) &&
    [[ $output == *"The best back end is $best."* && $output != *SKIPPED* ]]; then
    echo "PASSED on $best in $((SECONDS - start)) s, $(sed -n 's/^\[  PASSED  \] \(.*\)\.$/\1/p' <<<"$output"): $filter"
  else
    printf '%s\nFAILED on %s: %s\n' "$output" "$best" "$filter"
    return 1
  fi
}

# Runs go on in the background, so that the slow emulators share the cores with the builds.
runs=()
start() {
  run "$@" &
  runs+=($!)
}

rows='Append.*:Convert.*:Merge.*' # These take the best back end, and so have none in their names.
slowest='LongProperty.*:LongSameBits.*:LongKnownFaults.*'
(($#)) || set -- amx neon_bf16 neon portable
for processor; do
  case $processor in
    neon_bf16)
      build aarch64
      start neon_bf16 "*/neon_bf16_*-$slowest" qemu-aarch64 -cpu max
      ;;
    neon)
      build aarch64
      start neon "$rows:*/neon_default:*/neon_reproducible:*/portable_default-$slowest" qemu-aarch64 -cpu cortex-a53
      ;;
    portable)
      build x86_64
      start portable "$rows:*/portable_*-Long*" qemu-x86_64 -cpu Nehalem
      ;;
    amx)
      if [[ -z ${HOSTATTN_X86_EMULATOR:-} || $(uname -m) != x86_64 ]]; then
        echo "SKIPPED avx512, avx512_bf16 and amx: they need an x86-64 host and HOSTATTN_X86_EMULATOR."
        continue
      fi
      build x86_64
      read -ra emulator <<<"$HOSTATTN_X86_EMULATOR"
      export LIMIT=${LIMIT:-900} # in seconds, for an emulator that has a time-out
      start amx '*/avx512_default:*/avx512_bf16_reproducible:*/amx_reproducible-Long*' "${emulator[@]}"
      ;;
    *) sed -n '2,/^set/s/^# //p' tests/cross.sh >&2 && exit 2 ;;
  esac
done

status=0
for pid in "${runs[@]}"; do wait "$pid" || status=1; done
exit $status
