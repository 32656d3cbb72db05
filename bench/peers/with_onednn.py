"""oneDNN Graph's fused attention, through onednn_shim.cpp. Its threads come from OMP_NUM_THREADS."""

import weakref
from functools import partial

from native import ROOT, Long, Pointer, compile_and_load, declare
from plans import Piece, Run, under_every_plan
from workloads import aligned

PREFIX = ROOT / "native"
shim = declare(
    compile_and_load("onednn_shim.cpp", f"-I{PREFIX}/include", f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-ldnnl"),
    sdpa_new=(Pointer,) * 7,
    sdpa_run=(None, Pointer),
    sdpa_free=(None, Pointer),
)


def sdpa(p: Piece, dtype: str, threads: int) -> Run | None:
    """It takes bf16 only where the processor has instructions for it."""
    if dtype == "f16" or (dtype == "bf16" and not shim.has_bf16()):
        return None
    out, mask = aligned(p.q), p.mask()
    mask_shape = (0, 0) if mask is None else mask.shape[::2]
    shape = (Long * 9)(p.batch, p.heads, p.kv_heads, p.queries, p.keys, p.head_size, *mask_shape, dtype == "bf16")
    handles = [
        shim.sdpa_new(shape, *(None if a is None else a.ctypes.data for a in (p.q, k, v, mask, out)))
        for k, v in p.caches
    ]
    run = Run([partial(shim.sdpa_run, handle) for handle in handles], lambda: out, mask)
    for handle in handles:
        weakref.finalize(run, shim.sdpa_free, handle)
    return run if all(handles) else None


VARIANTS = under_every_plan({"sdpa": sdpa})
