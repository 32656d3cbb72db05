"""Where the peers are installed, and how to call those that are C libraries."""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

ROOT = Path(os.environ.get("HOSTATTN_PEERS", "~/.cache/hostattn-peers")).expanduser()
GGML = ROOT / "ggml-pip/llama_cpp/lib"
PACE = ROOT / "pace/pace/lib/libpace_cpp.so"

Pointer = ctypes.c_void_p
Int = ctypes.c_int
Long = ctypes.c_int64
Float = ctypes.c_float


def declare(library: ctypes.CDLL, **signatures: tuple[Any, ...]) -> ctypes.CDLL:
    """Each signature is a result type and then the arguments' types."""
    for name, (result, *arguments) in signatures.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library


def compile_and_load(source: str, *flags: str) -> ctypes.CDLL:
    """Of a C++ file in this directory."""
    with tempfile.TemporaryDirectory() as folder:
        target = f"{folder}/library.so"
        command = [os.environ.get("CXX", "g++"), "-std=c++17", "-shared", "-fPIC", "-o", target]
        subprocess.run([*command, str(Path(__file__).with_name(source)), *flags], check=True)
        return ctypes.CDLL(target)
