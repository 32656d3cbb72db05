#!/usr/bin/env bash
# Usage: tests/compatibility/run.sh BUILD, a build tree that has libhostattn and the compiled kernels.
# Checks that programs written for release 0.1 still work. v0.1/ is frozen: it is never edited, formatted or tidied.
#   examples/, docs/    that release's programs, with support/ for its demo; they must build unchanged, and pass
#   c/                  its C header and exported symbols, and a program that must run on today's library
#   cache_formats.*     each cache format must have the bytes that it had
set -euo pipefail
build=$(realpath "$1")
cd "$(dirname "$0")"
frozen=$PWD/v0.1
include=$(realpath ../../include)
out=$build/compatibility
rm -rf "$out"
mkdir -p "$out/v0.1"
warnings=(-Wall -Wextra -Werror)
unset HOSTATTN_ISA

# passes NAME SOURCE...: builds a C++ program against today's headers, and runs it.
passes() {
  "${CXX:-c++}" -std=c++17 -O2 "${warnings[@]}" -pthread -DHOSTATTN_SEPARATE_COMPILATION -I"$include" -I"$frozen" \
    -isystem /usr/include/eigen3 "${@:2}" "$build/libhostattn_kernels.a" -L"$build" -lhostattn -o "$out/$1"
  LD_LIBRARY_PATH=$build "$out/$1" >"$out/$1.txt" || { cat "$out/$1.txt" && echo "FAILED $1" && return 1; }
  echo "passed $1"
}

# It is linked against a library that has release 0.1's name and symbols, and no code.
c_program_passes() {
  sed 's/.*/void &(void) {}/' "$frozen/c/exports.txt" |
    "${CC:-cc}" -x c - -shared -fPIC -Wl,-soname,libhostattn.so.0 -o "$out/v0.1/libhostattn.so"
  "${CC:-cc}" -std=c99 "${warnings[@]}" -I"$frozen/c" "$frozen/c/program.c" -L"$out/v0.1" -lhostattn -o "$out/c_program"
  LD_LIBRARY_PATH=$build LD_BIND_NOW=1 "$out/c_program"
  echo "passed c_program"
}

passes demo "$frozen"/{examples/demo,support/reference}.cpp &
demo=$!
c_program_passes
for source in "$frozen"/examples/{custom_policy,shared_prefix}.cpp "$frozen"/docs/*.cpp "$frozen/cache_formats.cpp"; do
  passes "$(basename "$source" .cpp)" "$source"
done
for isa in "" portable avx2; do
  HOSTATTN_ISA=$isa LD_LIBRARY_PATH=$build "$out/cache_formats" | diff "$frozen/cache_formats.txt" -
done
wait "$demo"
echo "Programs written for release 0.1 still work."
