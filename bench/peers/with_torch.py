"""PyTorch's scaled_dot_product_attention."""

from functools import partial
from typing import Any

import numpy as np
import torch

from plans import Piece, Run, under_every_plan
from workloads import DTYPES, Array


def tensor(a: Array) -> Any:
    if a.dtype == DTYPES["bf16"]:
        return torch.from_numpy(a.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(a)


def sdpa(p: Piece, dtype: str, threads: int, upcast: bool = False) -> Run | None:
    """With `upcast`, 16-bit data is converted to f32 and back inside the timed call."""
    if upcast and dtype == "f32":
        return None
    if not upcast and dtype != "f32" and p.queries > 1 and not torch.backends.mkl.is_available():
        return None  # These builds have no 16-bit GEMM, and take ten times as long as with `upcast`.
    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    additive = None if p.square else p.mask(np.float32 if upcast else None)
    mask = None if additive is None else tensor(additive)
    attend = partial(
        torch.nn.functional.scaled_dot_product_attention, attn_mask=mask, is_causal=p.square, enable_gqa=p.group > 1
    )
    q = out = tensor(p.q)

    def call(k: Any, v: Any) -> None:
        nonlocal out
        out = attend(q.float(), k.float(), v.float()).to(q.dtype) if upcast else attend(q, k, v)

    return Run([partial(call, tensor(k), tensor(v)) for k, v in p.caches], lambda: out.float().numpy())


VARIANTS = under_every_plan({"upcast": partial(sdpa, upcast=True), "sdpa": sdpa})
