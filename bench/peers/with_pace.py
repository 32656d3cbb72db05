"""AMD PACE's attention over its own paged cache. Only its library is loaded, into the PyTorch that it was built for."""

from functools import partial
from typing import Any

import torch

from native import PACE
from plans import Piece, Run, planned
from with_torch import tensor
from workloads import Array, aligned

torch.ops.load_library(str(PACE))


def tokens_first(a: Array) -> Any:
    return tensor(aligned(a.transpose(0, 2, 1, 3)))


def slab_attention(p: Piece, dtype: str, threads: int, page: int) -> Run | None:
    """It is always causal."""
    if not (p.causal or (p.queries == 1 and p.visible is None)):
        return None
    torch.set_num_threads(threads)
    q = out = tokens_first(p.q)
    sequences, no_sinks = list(range(p.batch)), torch.tensor([])

    def filled(k: Array, v: Array) -> Any:
        pool = torch.classes.pace.SlabPool(p.batch * (p.keys // page + 1), p.kv_heads, p.head_size, page)
        for sequence in sequences:
            pool.create_sequence(sequence, p.keys)
        pool.cache_update(sequences, tokens_first(k), tokens_first(v), [])
        return pool

    def call(pool: Any) -> None:
        nonlocal out
        out = pool.attention(sequences, q, [], [], p.head_size**-0.5, 0, no_sinks, 0)

    return Run([partial(call, filled(k, v)) for k, v in p.caches], lambda: p.heads_first(out.float().numpy()))


VARIANTS = {f"page{page}/plain": planned(partial(slab_attention, page=page), "plain") for page in (64, 256)}
