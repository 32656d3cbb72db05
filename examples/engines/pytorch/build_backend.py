"""scikit-build-core, pointed at the PyTorch that the user already has.

pip builds in isolation, where listing PyTorch as a requirement would download gigabytes for the sake of its headers.
"""

import subprocess
import sys
from typing import Any

from scikit_build_core import build

LOCATE = "import importlib.util; print(*importlib.util.find_spec('torch').submodule_search_locations)"


def find_torch(*python_flags: str) -> str:
    """PyTorch's directory, or "". With -E, Python ignores the variables by which pip hides the user's packages."""
    return subprocess.run([sys.executable, *python_flags, "-c", LOCATE], capture_output=True, text=True).stdout.strip()


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [*build.get_requires_for_build_wheel(config_settings), *([] if find_torch("-E") else ["torch>=2.10"])]


def build_wheel(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    settings = {"cmake.define.TORCH_ROOT": find_torch("-E") or find_torch(), **(config_settings or {})}
    return build.build_wheel(wheel_directory, settings, metadata_directory)
