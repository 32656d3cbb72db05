#!/usr/bin/env bash
# Builds the library as its hosts do: other compilers and flags, and each kind of packaging. With arguments, it runs
# just those checks, in that order. Compile times are printed and never judged. Logs are kept in build/hosts.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/packages.sh
need_packages g++ g++-12 clang-14 clang-19 cmake ninja-build git pkgconf binutils qemu-user libeigen3-dev \
  libdlpack-dev libomp-14-dev libgtest-dev libgmock-dev

here=$PWD/tests/hosts
out=$PWD/build/hosts
outside=$(mktemp -d)
trap 'rm -rf "$outside"' EXIT
rm -rf "$out"
mkdir -p "$out"
ulimit -c 0

warnings=(-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Werror)
common=("${warnings[@]}" -pthread -Iinclude)
portable_only=(-DHOSTATTN_NO_AVX2 -DHOSTATTN_NO_NEON)
intel_syntax=()
if [[ $(uname -m) == x86_64 ]]; then
  intel_syntax=(-masm=intel)
  need_packages g++-mingw-w64-x86-64-posix
fi
source "$here/compilers.sh"
source "$here/packaging.sh"
source "$here/new_user.sh"

# timed LABEL COMMAND...
timed() {
  local TIMEFORMAT="%1U s of CPU to compile an includer: $1"
  set +x
  { time "${@:2}" 2>&3; } 3>&2 2>>"$out/times"
  set -x
}

# A check is a function, which fails at its first failing command.
run_check() {
  local check=$1 start=$SECONDS
  set +e
  (set -ex && "$check") >"$out/$check.log" 2>&1
  # shellcheck disable=SC2181 # As a condition, the subshell would ignore set -e.
  if (($? == 0)); then
    printf 'passed %4d s  %s\n' $((SECONDS - start)) "$check"
  else
    echo "FAILED         $check" | tee -a "$out/failures"
    tail -n 20 "$out/$check.log"
  fi
}

in_parallel() {
  for check; do
    while (($(jobs -rp | wc -l) >= ${CMAKE_BUILD_PARALLEL_LEVEL:-1})); do wait -n || true; done
    run_check "$check" &
  done
  wait
}

g++-12 -std=c++17 "${common[@]}" "$here/loader.cpp" -ldl -o "$out/loader"
if (($#)); then
  CMAKE_BUILD_PARALLEL_LEVEL=1 in_parallel "$@"
else
  # The longest come first. The second round uses what the first has built.
  first=(tests_with_clang_without_root gcc12_{cxx17_O3,cxx17_O2,cxx20_native_lto} clang14_cxx17_O2_no_exceptions
    clang19_cxx20_native_lto demo_without_root install_and_pack gcc12_cxx20_O0_no_exceptions clang14_cxx20_O0
    clang19_cxx17_O0 headers_alone scalar_portable fast_math_stops_the_kernels)
  second=(find_package_{from_archive,after_install} fetch_content_from_git add_subdirectory separate_includer
    versions_do_not_link pkg_config exports_only_the_c_interface copies_in_one_process)
  on_x86=(mixed_march_{gcc12_lto,gcc12_O0,clang19_O0} gcc12_intel_syntax mingw_no_exceptions)
  if [[ $(uname -m) == x86_64 ]]; then
    second=("${on_x86[@]}" "${second[@]}")
  else
    echo "skipped        ${on_x86[*]}: they need an x86-64 host"
  fi
  if command -v nvcc >/dev/null; then
    first+=(nvcc_without_warnings)
  else
    echo "skipped        nvcc_without_warnings: there is no nvcc"
  fi
  in_parallel "${first[@]}"
  in_parallel "${second[@]}"
fi

[[ ! -e $out/times ]] || cat "$out/times"
[[ ! -e $out/failures ]]
