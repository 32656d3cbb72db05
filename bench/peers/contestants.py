"""Who can race, and where each is installed."""

import importlib
import json
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from native import GGML, PACE, ROOT
from plans import Variant
from results import DEFAULT, MATCHED, MATCHED_PRECISIONS
from workloads import DTYPES

FLOATS = ("f32", "f16", "bf16")


@dataclass(frozen=True)
class Contestant:
    module: str  # has VARIANTS; only the contestant's own process imports it
    home: Path  # exists if it is installed
    packages: tuple[str, ...] = ()  # the conda packages in `home` that give its version
    only: str = ""  # the one variant that it may use, if it has no choice
    dtypes: Collection[str] = FLOATS
    environment: str = "ort"  # whose Python runs it, if `home` has none

    @property
    def python(self) -> Path:
        own = self.home / "bin/python"
        return own if own.exists() else ROOT / self.environment / "bin/python"

    def variants(self) -> dict[str, Variant]:
        variants: dict[str, Variant] = importlib.import_module(self.module).VARIANTS
        return {self.only: variants[self.only]} if self.only else variants

    def version(self) -> str:
        if self.module == "with_hostattn":
            return f"back end {importlib.import_module(self.module).library.hostattn_isa().decode()}"
        if self.home in (GGML, PACE):
            return next((ROOT / self.home.relative_to(ROOT).parts[0]).glob("*.dist-info")).stem
        files = [file for name in self.packages for file in self.home.glob(f"conda-meta/{name}-[0-9]*.json")]
        return ", ".join("{name} {version}".format(**json.loads(file.read_text())) for file in files)


LIBRARY = Path(os.environ.get("HOSTATTN_LIB", "HOSTATTN_LIB is not set"))
CONTESTANTS = {
    DEFAULT: Contestant("with_hostattn", LIBRARY, only="nd", dtypes=DTYPES),
    MATCHED: Contestant("with_hostattn", LIBRARY, only="matched", dtypes=MATCHED_PRECISIONS),
    "hostattn-nz": Contestant("with_hostattn", LIBRARY, only="nz"),
    "limit-fma": Contestant("with_limits", ROOT, only="fma", dtypes=DTYPES),
    "limit-read": Contestant("with_limits", ROOT, only="read", dtypes=DTYPES),
    "torch-mkl": Contestant("with_torch", ROOT / "torch-mkl", ("pytorch", "mkl")),
    "torch-openblas": Contestant("with_torch", ROOT / "torch-openblas", ("pytorch", "libopenblas")),
    "torch-blis": Contestant("with_torch", ROOT / "torch-blis", ("pytorch", "blis")),
    "ort": Contestant("with_ort", ROOT / "ort", ("onnxruntime",)),
    "ggml": Contestant("with_ggml", GGML, dtypes=DTYPES),
    "onednn": Contestant("with_onednn", ROOT / "native", ("onednn",)),
    "openvino": Contestant("with_openvino", ROOT / "openvino", ("libopenvino",)),
    "pace": Contestant("with_pace", PACE, dtypes=("bf16",), environment="torch-openblas"),
}
