#!/usr/bin/env bash
# Installs the peers, once, and races them: `./dev bench peers --help`. They take several GB under $HOSTATTN_PEERS.
# Linux on x86-64. A peer that cannot be installed is reported and left out.
set -euo pipefail
here=$(dirname "$0")
source "$here/../../tools/packages.sh"
export HOSTATTN_PEERS=${HOSTATTN_PEERS:-$HOME/.cache/hostattn-peers}

# provide ENVIRONMENT PACKAGE [argument...]: puts conda-forge's PACKAGE, and the rest, in that environment.
provide() {
  local prefix=$HOSTATTN_PEERS/$1 verb=create conda
  compgen -G "$prefix/conda-meta/${2%%=*}-[0-9]*" >/dev/null && return
  if ! conda=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "The peers come from conda-forge: install micromamba, mamba or conda first." >&2
    exit 1
  fi
  [[ -d $prefix/conda-meta ]] && verb=install
  echo "Installing $2 into $prefix" >&2
  "$conda" "$verb" -q -y -p "$prefix" --override-channels -c conda-forge "${@:2}" >&2 || echo "Could not install $2" >&2
}

# pip_install DIRECTORY PACKAGE [argument...]: puts PyPI's PACKAGE there, without its dependencies.
pip_install() {
  python3 -m pip --version >/dev/null 2>&1 || need_packages python3-pip
  python3 -m pip install -q --no-deps --target "$HOSTATTN_PEERS/$1" "${@:2}" || echo "Could not install $2" >&2
}

provide torch-mkl 'pytorch=2.14.1=cpu_mkl*' numpy ml_dtypes
provide torch-openblas 'pytorch=2.13.0=cpu_generic*' 'libblas=*=*openblas' 'libopenblas=0.3.34=*openmp*' numpy ml_dtypes
provide torch-blis 'pytorch=2.13.0=cpu_generic*' 'libblas=*=*blis' 'blis=2.0=openmp*' numpy ml_dtypes
provide native 'onednn=3.13.4=omp*' llvm-openmp '_openmp_mutex=*=*llvm'
provide openvino libopenvino=2026.4.0 libopenvino-intel-cpu-plugin libopenvino-ir-frontend

# This Python also runs the race and the peers that are C libraries. The CPU provider of ONNX Runtime's CUDA build needs
# none of the CUDA packages.
provide ort python=3.14 numpy ml_dtypes onnx protobuf packaging python-flatbuffers
CONDA_OVERRIDE_CUDA=12.9 provide ort onnxruntime=1.30.0 --no-deps

# AMD's own wheel, which runs in the PyTorch 2.13 above. It needs AVX512-BF16.
if [[ ! -d $HOSTATTN_PEERS/pace ]] && grep -q avx512_bf16 /proc/cpuinfo; then
  pip_install pace amd-pace==1.3.0
fi

# conda-forge's ggml is compiled without AVX, which would be unfair to it. This package compiles it for this processor.
if [[ ! -d $HOSTATTN_PEERS/ggml-pip/llama_cpp/lib ]]; then
  echo "Compiling ggml into $HOSTATTN_PEERS/ggml-pip" >&2
  CMAKE_ARGS="-DGGML_NATIVE=ON -DLLAVA_BUILD=OFF" pip_install ggml-pip llama-cpp-python==0.3.38 --no-binary llama-cpp-python
fi

exec "$HOSTATTN_PEERS/ort/bin/python" "$here/race.py" "$@"
