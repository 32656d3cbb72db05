#!/usr/bin/env bash
# Builds the library as its hosts do: other compilers and flags, and each kind of packaging. With arguments, it runs
# just those checks, in that order. Compile times are printed and never judged. Logs are kept in build/hosts.
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/packages.sh
need_packages g++ g++-12 clang-14 clang-19 cmake ninja-build git pkgconf binutils qemu-user libeigen3-dev \
  libdlpack-dev libomp-14-dev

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
source "$here/compilers.sh"
source "$here/packaging.sh"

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
  mixed_march=(mixed_march_{gcc12_lto,gcc12_O0,clang19_O0})
  [[ $(uname -m) == x86_64 ]] || { echo "skipped        ${mixed_march[*]}: they need an x86-64 host" && mixed_march=(); }
  in_parallel gcc12_{cxx17_O2,cxx20_native_lto,cxx20_O0_no_exceptions} clang14_{cxx17_O2_no_exceptions,cxx20_O0} \
    clang19_{cxx20_native_lto,cxx17_O0} install_and_pack "${mixed_march[@]}" headers_alone scalar_portable \
    fast_math_stops_the_kernels
  in_parallel find_package_{from_archive,after_install} fetch_content_from_git add_subdirectory separate_includer \
    pkg_config exports_only_the_c_interface copies_in_one_process
fi

[[ ! -e $out/times ]] || cat "$out/times"
[[ ! -e $out/failures ]]
