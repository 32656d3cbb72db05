#!/usr/bin/env bash
# Usage: check.sh ENVIRONMENT LIBRARY. Installs the package as a user would, and checks it:
#   - from this directory, over the pinned PyTorch of the conda ENVIRONMENT;
#   - from a git URL, over PyPI's newest PyTorch, which is kept beside that environment;
#   - not installed, with HOSTATTN_TORCH_LIB naming the LIBRARY that CMake built.
set -euo pipefail
environment=$(realpath "$1") library=$(realpath "$2")
cd "$(dirname "$0")/../../.."
source tools/packages.sh
here=$PWD/examples/engines/pytorch
unset HOSTATTN_TORCH_LIB PYTHONPATH
scratch=$(mktemp -d)
trap 'wait; rm -rf "$scratch"' EXIT

# The checks run from a copy, so that they import what pip installed rather than the sources beside them.
cp "$here"/*.py "$scratch"
pinned=$scratch/venv/bin/python
newest=$environment-newest/bin/python

check_pinned() {
  "$environment/bin/python" -m venv --system-site-packages "$scratch/venv"
  "$pinned" -m pip install -q "$here"
  for check in op transformers precisions; do "$pinned" "$scratch/check_$check.py"; done
}

check_newest() {
  PIP_COMPILE=0 need_venv "$environment-newest" torch transformers==5.27.1
  # A repository of the working tree, so that uncommitted changes are checked too.
  git init -q "$scratch/repository"
  local git=(git --git-dir "$scratch/repository/.git" --work-tree . -c user.name=check -c user.email=check@localhost)
  "${git[@]}" add --all
  "${git[@]}" commit -q -m "The working tree"
  "$newest" -m pip install -q --force-reinstall --no-deps "git+file://$scratch/repository#subdirectory=examples/engines/pytorch"
  "$newest" -c 'import torch; print("PyTorch", torch.__version__)'
  for check in op transformers architectures; do "$newest" "$scratch/check_$check.py"; done
}

# Side by side, on a thread each.
(OMP_NUM_THREADS=1 check_newest) >"$scratch/newest.log" 2>&1 &
newest_job=$!
OMP_NUM_THREADS=1 check_pinned
OMP_NUM_THREADS=1 "$pinned" "$scratch/check_architectures.py"
status=0
wait "$newest_job" || status=1
cat "$scratch/newest.log"

# This one prints times, so it runs alone.
HOSTATTN_TORCH_LIB=$library "$environment/bin/python" "$here/check_models.py"
exit "$status"
