"""The machine's two ceilings, through limits.cpp. They compute nothing."""

import ctypes
from functools import partial

from native import Long, Pointer, compile_and_load, declare
from plans import Run, Variant
from workloads import Inputs, Workload, caches

library = declare(
    compile_and_load("limits.cpp", "-O3", "-march=native", "-ffp-contract=fast", "-fopenmp"),
    spend_flops=(None, ctypes.c_double),
    read_bytes=(None, Pointer, Pointer, Long),
)


def multiply_add(w: Workload, dtype: str, threads: int, inputs: Inputs) -> Run:
    return Run([partial(library.spend_flops, w.flops)], None)


def read(w: Workload, dtype: str, threads: int, inputs: Inputs) -> Run | None:
    if not w.cold:
        return None
    pairs = caches(w, *inputs[1:])
    return Run([partial(library.read_bytes, k.ctypes.data, v.ctypes.data, k.nbytes) for k, v in pairs], None, pairs)


VARIANTS: dict[str, Variant] = {"fma": multiply_add, "read": read}
