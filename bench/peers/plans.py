"""The ways to rearrange a workload for a peer, free of charge.

A peer's variant is "kernel/plan". The plan cuts the workload into dense pieces, and the kernel turns a piece into
calls. Copies, changes of layout and graph building all happen before anything is timed.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from workloads import Array, Inputs, Workload, aligned, caches

PLANS = ("loop", "fold", "blocks", "plain")
QUERY_BLOCK = 128

Call = Callable[[], object]


@dataclass
class Run:
    """What is timed."""

    calls: Sequence[Call]  # one for each cache, to be made in turn
    read: Callable[[], Array] | None  # the last call's output; None if nothing is computed
    keep: object = None  # whatever a library holds raw pointers into


@dataclass
class Piece:
    q: Array
    caches: list[tuple[Array, Array]]
    visible: Array | None = None  # bool [batch or 1, 1, queries or 1, keys]
    causal: bool = False  # `visible` is the bottom-right triangle, so a causal flag can replace it
    where: Any = Ellipsis  # the piece's index in the whole output

    def __post_init__(self) -> None:
        self.q = aligned(self.q)
        self.batch, self.heads, self.queries, self.head_size = self.q.shape
        _, self.kv_heads, self.keys, _ = self.caches[0][0].shape
        self.group = self.heads // self.kv_heads
        self.square = self.causal and self.queries == self.keys  # a top-left causal flag will do too

    def mask(self, dtype: DTypeLike = None, all_rows: bool = False) -> Array | None:
        """The additive mask, if any key is hidden."""
        if self.visible is None:
            return None
        mask = np.where(self.visible, np.float32(0), np.float32(-np.inf))
        if all_rows:
            mask = np.broadcast_to(mask, (len(mask), 1, self.queries, self.keys))
        return aligned(mask, self.q.dtype if dtype is None else dtype)

    def mask_beside_flag(self) -> list[Array]:
        """For an operator with a top-left causal flag and an optional last input."""
        mask = None if self.square else self.mask(all_rows=True)
        return [] if mask is None else [mask]

    def heads_first(self, out: Array) -> Array:
        """Views an output that has its tokens before its heads."""
        return out.reshape(self.batch, self.queries, self.heads, self.head_size).transpose(0, 2, 1, 3)

    def folded(self) -> "Piece":
        """The same problem with each group's heads stacked along the queries."""
        visible = None if self.visible is None else np.tile(self.visible, (self.group, 1))
        q = self.q.reshape(self.batch, self.kv_heads, -1, self.head_size)
        return Piece(q, self.caches, visible, where=self.where)


# Takes a piece, the name of its type and a thread count. None means that it is unsupported.
Kernel = Callable[[Piece, str, int], Run | None]
# Takes a workload, the name of its type, a thread count and the inputs.
Variant = Callable[[Workload, str, int, Inputs], Run | None]


def triangle(queries: int, keys: int) -> Array:
    return np.tri(queries, keys, keys - queries, dtype=bool)[None, None]


def cut(w: Workload, plan: str, q: Array, k: Array, v: Array) -> list[Piece]:
    """No pieces if the plan makes no sense for the workload."""

    def whole() -> Piece:
        if w.lengths:
            return Piece(q, caches(w, k, v), np.arange(w.keys) < np.reshape(w.lengths, (-1, 1, 1, 1)))
        return Piece(q, caches(w, k, v), triangle(w.queries, w.keys) if w.causal else None, w.causal)

    def block(lo: int, hi: int) -> Piece:
        where = np.s_[:, :, lo:hi]
        return Piece(q[where], caches(w, k[:, :, :hi], v[:, :, :hi]), triangle(hi - lo, hi), where=where).folded()

    if plan == "plain":  # one call; a ragged batch is padded and masked
        return [whole()]
    if plan == "fold" and w.heads > w.kv_heads and w.queries < w.keys:
        return [whole().folded()]
    if plan == "loop":  # one call for each sequence of a ragged batch
        spots = [np.s_[b : b + 1, :, :n] for b, n in enumerate(w.lengths)]
        return [Piece(q[spot], caches(w, k[spot], v[spot]), where=spot) for spot in spots]
    if plan == "blocks" and w.causal and w.queries == w.keys:  # folded blocks of queries, each on its prefix of keys
        return [block(lo, min(lo + QUERY_BLOCK, w.queries)) for lo in range(0, w.queries, QUERY_BLOCK)]
    return []


def all_of(calls: Sequence[Call]) -> Call:
    return calls[0] if len(calls) == 1 else lambda: [call() for call in calls]


def planned(kernel: Kernel, plan: str) -> Variant:
    def build(w: Workload, dtype: str, threads: int, inputs: Inputs) -> Run | None:
        pieces = cut(w, plan, *inputs)
        runs = [run for piece in pieces if (run := kernel(piece, dtype, threads))]
        if not pieces or len(runs) < len(pieces):
            return None

        def read() -> Array:
            out = np.zeros(inputs[0].shape, np.float32)
            for piece, run in zip(pieces, runs, strict=True):
                assert run.read is not None
                out[piece.where] = run.read().reshape(out[piece.where].shape)
            return out

        return Run([all_of(calls) for calls in zip(*(run.calls for run in runs), strict=True)], read, (pieces, runs))

    return build


def under_every_plan(kernels: dict[str, Kernel]) -> dict[str, Variant]:
    return {f"{name}/{plan}": planned(kernels[name], plan) for name, plan in itertools.product(kernels, PLANS)}
