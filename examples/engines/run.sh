#!/usr/bin/env bash
# Usage: examples/engines/run.sh [NAME...]. Installs, builds, runs and lints the integrations, by default all of them:
#   pytorch      the pip package, on the pinned and the newest PyTorch; models through transformers
#   onnxruntime  the custom-op library, and the converter on a model
#   ggml         the custom op
#   llama.cpp    the patch for ggml-cpu, and a model through llama-cpp-python
#   mpi          a cache sharded over ranks
#   newest       the adapters' tests on Eigen 5 and DLPack 1
# Each environment.yml is installed with micromamba under $HOSTATTN_ENGINES (~/.cache/hostattn-engines).
set -euo pipefail
cd "$(dirname "$0")/../.."
source tools/packages.sh

cache=${HOSTATTN_ENGINES:-${XDG_CACHE_HOME:-$HOME/.cache}/hostattn-engines}
llama=$cache/llama.cpp-work
build=$PWD/build/engines
here=examples/engines
declare -A directory=([pytorch]=$here/pytorch [onnxruntime]=$here/onnxruntime [ggml]=$here/ggml [mpi]=$here/mpi
  [llama.cpp]=$here/llama.cpp [newest]=tests/adapters/newest)
(($#)) || set -- pytorch onnxruntime ggml llama.cpp mpi newest
for name; do
  [[ -v directory[$name] ]] || { sed -n '2,/^set/s/^# //p' "$here/run.sh" >&2 && exit 2; }
done

# An environment is finished once it holds a copy of the file that it was made from.
install() {
  local wanted=${directory[$1]}/environment.yml prefix=$cache/$1
  case $1 in
    mpi) need_packages mpich libmpich-dev; return ;;
    llama.cpp) need_packages patch || return 1 ;;
    newest) need_packages libgtest-dev || return 1 ;;
  esac
  cmp -s "$wanted" "$prefix/environment.yml" && return 0
  if ! command -v micromamba >/dev/null; then
    echo "$1 comes from conda-forge, which needs micromamba. Install it, and put it on PATH." >&2
    return 1
  fi
  echo "Installing $wanted into $prefix" >&2
  mkdir -p "$cache"
  cp "$wanted" "$prefix.yml" # micromamba writes beside the file, and in a checkout it should not.
  if ! PIP_COMPILE=0 micromamba create -y -p "$prefix" -f "$prefix.yml" >"$prefix.log" 2>&1; then
    tail -n 20 "$prefix.log" >&2
    return 1
  fi
  mv "$prefix.yml" "$prefix/environment.yml"
}

# What must be built before the examples are. It is kept with the environments.
prepare() {
  [[ $1 != llama.cpp ]] || $here/llama.cpp/build.sh "$cache/$1/bin/python" "$llama" >&2
}

check() {
  local python=$cache/$1/bin/python
  case $1 in
    pytorch) $here/pytorch/check.sh "$cache/pytorch" "$build/pytorch/libhostattn_torch.so" ;;
    onnxruntime)
      local library=$build/onnxruntime/libhostattn_onnxruntime.so
      "$python" $here/onnxruntime/check_op.py "$library" && "$python" $here/onnxruntime/check_convert.py "$library"
      ;;
    ggml) "$build/ggml/hostattn_ggml" ;;
    llama.cpp)
      local program=$build/llama.cpp/hostattn_check
      "${program}_blocks" && "${program}_nodes" && GGML_HOSTATTN_PRECISION=f32 "${program}_nodes" &&
        "$python" $here/llama.cpp/check_model.py "$llama/model.gguf"
      ;;
    mpi) mpiexec.mpich -n 2 "$build/mpi/hostattn_mpi" && mpiexec.mpich -n 3 "$build/mpi/hostattn_mpi" ;;
    newest) "$build/newest/adapters_newest" --gtest_brief=1 ;;
  esac
}

# The parts of ./dev lint that need the engine installed.
tidy() {
  [[ $1 != newest ]] || return 0
  clang-tidy-14 --quiet -p "$build" --header-filter="/$here/" "$here/$1"/*.cpp 2> >(grep -v ' generated\.$' >&2)
}

type_check() {
  [[ -x $cache/$1/bin/mypy ]] || return 0
  "$cache/$1/bin/mypy" --config-file $here/mypy.ini --cache-dir "$cache/$1/mypy" --no-error-summary "$here/$1"
}

# Paths are looked up afresh, as the cache may have moved.
configure() {
  cmake -S $here -B "$build" -G Ninja --log-level=WARNING --no-warn-unused-cli -DENGINES="$1" \
    -U "TORCH_*" -U "ONNXRUNTIME_*" -U "GGML_*" -U Eigen3_DIR \
    -DTORCH_ROOT="$cache/pytorch" -DONNXRUNTIME_ROOT="$cache/onnxruntime" -DGGML_ROOT="$cache/ggml" \
    -DLLAMA_ROOT="$llama" -DNEWEST_ROOT="$cache/newest" -DMPI_EXECUTABLE_SUFFIX=.mpich >/dev/null
}

need_packages g++ cmake ninja-build clang-tidy-14 libomp-14-dev
if command -v ccache >/dev/null; then export CMAKE_CXX_COMPILER_LAUNCHER=ccache; fi
configure ""
cmake --build "$build" --target hostattn_kernels >&2 & # While the engines download.
kernels=$!

declare -A failed=()
ready=() skipped=() subdirectories=
for name; do
  if install "$name" && prepare "$name"; then
    ready+=("$name")
    subdirectories+="../../${directory[$name]};"
  elif [[ $(uname -m) != x86_64 ]] && grep -qs 'Could not solve' "$cache/$name.log"; then
    skipped+=("$name")
  else
    failed[$name]=1
  fi
done
wait "$kernels"
configure "${subdirectories%;}"
cmake --build "$build" >&2

# The checks print times, so they run alone. The linters run side by side.
for name in "${ready[@]}"; do
  echo "== $name"
  check "$name" || failed[$name]=1
done
echo "== clang-tidy and mypy"
declare -A linting
for name in "${ready[@]}"; do
  for linter in tidy type_check; do
    "$linter" "$name" &
    linting[$!]=$name
  done
done
for job in "${!linting[@]}"; do
  wait "$job" || failed[${linting[$job]}]=1
done

((${#skipped[@]} == 0)) || echo "Skipped, as conda-forge offers no such packages for $(uname -m): ${skipped[*]}"
((${#failed[@]} == 0)) || echo "Failed: ${!failed[*]}"
echo "engines: $(($# - ${#failed[@]} - ${#skipped[@]})) passed, ${#failed[@]} failed, ${#skipped[@]} skipped"
((${#failed[@]} == 0))
