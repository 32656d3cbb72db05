#!/usr/bin/env bash
# Usage: tests/sanitize.sh [address] [thread]; both by default.
#   address   every test under ASan and UBSan
#   thread    the tests under TSan, less the long ones that stay on one thread
set -euo pipefail
cd "$(dirname "$0")/.."
source tools/packages.sh
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(getconf _NPROCESSORS_ONLN)}

need_packages g++ cmake ninja-build libeigen3-dev libgtest-dev libgmock-dev
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi

# The run-time libraries of g++ 12 cannot map their shadow memory where Linux randomises 32 bits of each address.
fixed_addresses=()
if setarch -R true 2>/dev/null; then fixed_addresses=(setarch -R); fi

# check NAME FLAGS [cmake option...]
check() {
  local tree=build/sanitize-$1
  cmake -S . -B "$tree" -G Ninja --log-level=WARNING -DHOSTATTN_BUILD_EXAMPLES=OFF \
    -DCMAKE_CXX_FLAGS="-O1 -g1 $2" -DCMAKE_C_FLAGS="$2" "${@:3}" >/dev/null
  cmake --build "$tree"
  "${fixed_addresses[@]}" ctest --test-dir "$tree" --output-on-failure --no-tests=error -j "$CMAKE_BUILD_PARALLEL_LEVEL"
}

# Instrumented kernels are slow to compile, so those that this processor cannot run are left out.
absent=
for pair in avx512f:AVX512 avx512_bf16:AVX512_BF16 amx_tile:AMX; do
  grep -qsw "${pair%:*}" /proc/cpuinfo || absent+="${pair#*:};"
done

(($#)) || set -- address thread
for sanitizer; do
  case $sanitizer in
    address)
      UBSAN_OPTIONS=print_stacktrace=1 check address '-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all' \
        "-DHOSTATTN_WITHOUT=${absent%;}"
      ;;
    thread)
      # Threads share the same memory on every back end, so the wider ones are left out. So is OpenMP: libgomp is not
      # instrumented, and TSan takes its barriers for races. It also allows no new thread in a child of fork.
      GTEST_FILTER='-LongProperty.*:LongShapes.*:LongKnownFaults.*:LongSpecialCases.*:LongSameBits.InAny*:LongSameBits.Repro*:Float16.*:CPool.*' \
        TSAN_OPTIONS=halt_on_error=1 \
        check thread -fsanitize=thread '-DHOSTATTN_WITHOUT=AVX512;VNNI;NEON_DOT;NEON_BF16' \
        -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON
      ;;
    *) sed -n '2,/^set/s/^# //p' tests/sanitize.sh >&2 && exit 2 ;;
  esac
done
