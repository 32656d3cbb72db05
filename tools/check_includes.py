"""Checks that the library's includes point one way.

A file in a folder of detail/ may reach, directly or through other headers, only that folder and those before it in
LAYERS. So it may include a public header only if that header reaches no later folder itself.
"""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent / "include" / "hostattn"
LAYERS = ["base", "platform", "problem", "simd", "kernels", "check", "schedule", "run", "self_attention", "c"]

# Public headers that must stay light, and the last layer that each may reach. The pool brings no kernels.
CEILINGS = {"thread_pool.hpp": "platform", "executor.hpp": "base"}


def includes_of(path: Path) -> list[Path]:
    found = re.findall(r'^\s*#\s*include\s*(?:<hostattn/(.+?)>|"(.+?)")', path.read_text(), re.MULTILINE)
    return [(ROOT / rooted if rooted else path.parent / relative).resolve() for rooted, relative in found]


def layer_of(path: Path) -> str | None:
    parts = path.relative_to(ROOT).parts
    return parts[1] if parts[0] == "detail" else None


def chain_above(ceiling: str, chain: list[Path]) -> list[Path] | None:
    """Extends a chain of includes to a file in a layer after `ceiling`, if there is one.

    It follows only public headers, since each file of detail/ has a check of its own.
    """
    for included in includes_of(chain[-1]):
        layer = layer_of(included)
        if layer is not None and layer not in LAYERS[: LAYERS.index(ceiling) + 1]:
            return [*chain, included]
        if layer is None and included not in chain and (found := chain_above(ceiling, [*chain, included])):
            return found
    return None


def fault_of(path: Path) -> str | None:
    name = path.relative_to(ROOT).as_posix()
    ceiling = layer_of(path) or CEILINGS.get(name)
    if ceiling is None:
        return None
    if ceiling not in LAYERS:
        return f"{name} is in none of the layers {', '.join(LAYERS)}"
    chain = chain_above(ceiling, [path])
    if chain is None:
        return None
    return " includes ".join(link.relative_to(ROOT).as_posix() for link in chain) + f", which comes after {ceiling}/"


if __name__ == "__main__":
    faults = [fault for path in sorted(ROOT.rglob("*")) if path.is_file() and (fault := fault_of(path))]
    sys.exit("\n".join(faults) or None)
