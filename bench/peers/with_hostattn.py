"""One plain call of libhostattn, which HOSTATTN_LIB names, with no rearrangement.

A variant is a format of the cache at the default precision, or ND at the precision that matches the tensors' type.
"""

import ctypes
import os
from functools import partial

import numpy as np

from native import Float, Int, Long, Pointer, declare
from plans import Run, Variant
from results import MATCHED_PRECISIONS
from workloads import DTYPES, Q8_0, Q8_0_CHANNELS, Array, Inputs, Workload, aligned, caches

TYPES = {DTYPES["f32"]: 0, DTYPES["f16"]: 1, DTYPES["bf16"]: 2, Q8_0: 4}
PRECISIONS = {"f16": 2, "bf16": 3, "int8": 4}
NZ_BLOCK = 16


class Tensor(ctypes.Structure):
    _fields_ = [("data", Pointer), ("dtype", Int), ("format", Int), ("shape", Long * 4), ("stride", Long * 4)]


class Args(ctypes.Structure):
    """hostattn_args as far as `precision`. Later fields take their defaults."""

    _fields_ = [
        ("struct_size", ctypes.c_size_t),
        *((name, Tensor) for name in ("q", "k", "v", "out", "mask")),
        *((name, Pointer) for name in ("lse", "q_lens", "kv_lens", "page_table")),
        ("max_pages", Long),
        *((name, Pointer) for name in ("alibi_slopes", "sinks")),
        *((name, Float) for name in ("scale", "softcap")),
        *((name, Int) for name in ("causal", "alignment", "window_left", "window_right", "threads", "reproducible")),
        *((name, Long) for name in ("chunk", "packed_batch")),
        *((name, Int) for name in ("packed_kv", "high_precision")),
        ("workspace", Pointer),
        ("workspace_size", ctypes.c_size_t),
        ("precision", Int),
    ]


library = declare(
    ctypes.CDLL(os.environ["HOSTATTN_LIB"]),
    hostattn_args_init=(None, Pointer, ctypes.c_size_t),
    hostattn_last_error=(ctypes.c_char_p,),
    hostattn_isa=(ctypes.c_char_p,),
)
library.hostattn_request_amx()  # The peers ask too. It fails harmlessly where there is none.


def blocked(a: Array) -> Array:
    """An NZ copy, [batch, head, block, token, 16]."""
    return aligned(a.reshape(*a.shape[:3], -1, NZ_BLOCK).transpose(0, 1, 3, 2, 4))


def describe(a: Array) -> Tensor:
    if a.ndim == 4:
        channels = a.shape[3] * (Q8_0_CHANNELS if a.dtype == Q8_0 else 1)
        return Tensor(a.ctypes.data, TYPES[a.dtype], 0, (*a.shape[:3], channels), a.strides)
    shape = (*a.shape[:2], a.shape[3], a.shape[2] * NZ_BLOCK)
    return Tensor(a.ctypes.data, TYPES[a.dtype], 1, shape, tuple(a.strides[i] for i in (0, 1, 3, 2)))


def attention(
    w: Workload, dtype: str, threads: int, inputs: Inputs, nz: bool = False, matched: bool = False
) -> Run | None:
    if nz and (w.head_size % NZ_BLOCK or w.keys % NZ_BLOCK):
        return None
    q, out, lengths = aligned(inputs[0]), aligned(inputs[0]), np.array(w.lengths, np.int32)
    pairs = [(blocked(k), blocked(v)) if nz else (k, v) for k, v in caches(w, *inputs[1:])]
    calls = []
    for k, v in pairs:
        args = Args()
        library.hostattn_args_init(ctypes.byref(args), ctypes.sizeof(args))
        args.q, args.k, args.v, args.out = map(describe, (q, k, v, out))
        args.q_lens = args.kv_lens = lengths.ctypes.data if w.lengths else None
        args.causal, args.threads = w.causal, threads
        args.precision = PRECISIONS[MATCHED_PRECISIONS[dtype]] if matched else 0
        calls.append(partial(library.hostattn_attention, ctypes.byref(args)))
    if calls[0]():
        raise RuntimeError(library.hostattn_last_error().decode())
    return Run(calls, lambda: out, (q, pairs, lengths))


VARIANTS: dict[str, Variant] = {
    "nd": attention,
    "nz": partial(attention, nz=True),
    "matched": partial(attention, matched=True),
}
