#!/usr/bin/env bash
# Usage: tests/cross.sh [PROCESSOR...], of neon_bf16, neon, portable, avx2 and amx; all by default.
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

# run BEST KERNELS FILTER EMULATOR...: the processor's best back end must be BEST, each prefill kernel in the list
# KERNELS, such as int8/amx, must say that it ran, and no test in the filter may be skipped.
run() {
  local best=$1 kernels=$2 filter=$3 output kernel missing= start=$SECONDS status=0
  shift 3
  output=$("$@" "$program" --gtest_brief=1 --gtest_filter="IsaChoice.*:$filter" 2>&1) || status=1
  for kernel in $kernels; do
    [[ $output == *"Ran the ${kernel%/*} prefill of ${kernel#*/}."* ]] || missing+=" $kernel"
  done
  if ((status == 0)) && [[ -z $missing && $output == *"The best back end is $best."* && $output != *SKIPPED* ]]; then
    echo "PASSED on $best in $((SECONDS - start)) s, $(sed -n 's/^\[  PASSED  \] \(.*\)\.$/\1/p' <<<"$output"): $kernels"
  else
    printf '%s\nFAILED on %s: %s\nKernels that did not run:%s\n' "$output" "$best" "$filter" "${missing:- none}"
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
(($#)) || set -- amx neon_bf16 neon portable avx2
for processor; do
  case $processor in
    neon_bf16)
      build aarch64
      start neon_bf16 'bf16/neon_bf16 int8/neon' "Vectors.Neon:*/neon_bf16_*:*/neon_int8*-$slowest" qemu-aarch64 -cpu max
      ;;
    neon)
      build aarch64
      start neon f32/neon "$rows:Vectors.*:*/neon_default:*/neon_reproducible:*/portable_default-$slowest" qemu-aarch64 -cpu cortex-a53
      ;;
    portable)
      build x86_64
      start portable f32/portable "$rows:*/portable_*-Long*" qemu-x86_64 -cpu Nehalem
      ;;
    avx2) # Without VNNI, so 16-bit products take VPMADDWD. QEMU 7.2 wrongly flushes subnormal results of VCVTPS2PH.
      build x86_64
      start avx2 f16/avx2 'Vectors.Avx2:*/avx2_f16:*/avx2_int8_reproducible-Long*:*ExtremesOfF16*' qemu-x86_64 -cpu Haswell
      ;;
    amx)
      if [[ -z ${HOSTATTN_X86_EMULATOR:-} || $(uname -m) != x86_64 ]]; then
        echo "SKIPPED avx512, avx512_bf16 and amx: they need an x86-64 host and HOSTATTN_X86_EMULATOR."
        continue
      fi
      build x86_64
      read -ra emulator <<<"$HOSTATTN_X86_EMULATOR"
      export LIMIT=${LIMIT:-900} # in seconds, for an emulator that has a time-out
      # The emulator is slow, so the integer kernels that most x86 machines have get only the tests of precision.
      # It never frees memory, so there are two runs, in turn. Bochs gets AMX's signed bytes wrong, so they get one test.
      filter='*/amx_reproducible:Precisions.MaskAloneWeighsPositiveValues/amx_int8_reproducible'
      for target in amx_bf16 avx512_{f16,int8,bf16_bf16} avx2_{f16,int8}; do filter+=":Precisions.*/$target"; done
      kernels=$(echo {bf16,int8}/amx bf16/avx512_bf16 {f16,vpmaddwd,int8}/{avx512,avx2})
      run amx f32/avx512 'Vectors.Avx512:*/avx512_default-Long*' "${emulator[@]}" &&
        run amx "$kernels" "$filter-Long*" "${emulator[@]}" &
      runs+=($!)
      ;;
    *) sed -n '2,/^set/s/^# //p' tests/cross.sh >&2 && exit 2 ;;
  esac
done

status=0
for pid in "${runs[@]}"; do wait "$pid" || status=1; done
exit $status
