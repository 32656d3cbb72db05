"""The workloads, their data and the float64 reference. bench/scenario.cpp has the same shapes.

Arrays are [batch, head, token, channel]. The scale is 1/sqrt(head size), and causal masks align bottom-right.
"""

import json
import os
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Inputs = tuple[Array, Array, Array]

Q8_0_CHANNELS = 32
Q8_0 = np.dtype([("scale", np.float16), ("codes", np.int8, Q8_0_CHANNELS)])  # An array's last axis counts these blocks.

# The types of K and V. Q and the output have the same, but are f32 over Q8_0.
DTYPES: dict[str, np.dtype[Any]] = {
    "f32": np.dtype("float32"),
    "f16": np.dtype("float16"),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "q8_0": Q8_0,
}
COLD_BYTES = 256 << 20


@dataclass(frozen=True)
class Workload:
    name: str
    batch: int
    heads: int
    kv_heads: int
    queries: int
    keys: int
    head_size: int
    causal: bool = False
    lengths: tuple[int, ...] = ()  # tokens of each sequence of a ragged batch; the rest is padding
    cold: bool = False  # calls rotate over caches that together exceed COLD_BYTES

    @property
    def spans(self) -> list[tuple[int, int]]:
        """The queries and keys of each sequence."""
        return [(n, n) for n in self.lengths] or [(self.queries, self.keys)] * self.batch

    @property
    def flops(self) -> int:
        """Useful work only: 4 * head size for each key that a row sees."""
        pairs = sum(m * n - (m * (m - 1) // 2 if self.causal else 0) for m, n in self.spans)
        return 4 * self.head_size * self.heads * pairs

    def kv_bytes(self, dtype: str) -> int:
        elements = self.head_size // Q8_0_CHANNELS if dtype == "q8_0" else self.head_size
        return 2 * self.kv_heads * elements * DTYPES[dtype].itemsize * sum(n for _, n in self.spans)

    def fits(self, dtype: str) -> bool:
        return dtype != "q8_0" or self.head_size % Q8_0_CHANNELS == 0


STANDARD = [
    Workload("enc-bert", 4, 12, 12, 512, 512, 64),
    Workload("enc-short", 32, 12, 12, 64, 64, 64),
    Workload("enc-ragged", 8, 12, 12, 512, 512, 64, lengths=(512, 384, 256, 197, 128, 77, 33, 9)),
    Workload("prefill-llama", 1, 32, 8, 1024, 1024, 128, causal=True),
    Workload("prefill-long", 1, 8, 2, 4096, 4096, 128, causal=True),
    Workload("prefill-d256", 1, 8, 4, 1024, 1024, 256, causal=True),
    Workload("chunk", 1, 32, 8, 128, 4096, 128, causal=True),
    Workload("decode-gqa", 1, 32, 8, 1, 8192, 128, cold=True),
    Workload("decode-mha", 4, 32, 32, 1, 2048, 128, cold=True),
    Workload("decode-mqa", 1, 8, 1, 1, 32768, 128, cold=True),
    Workload("decode-small", 1, 12, 12, 1, 128, 64),
]
# HOSTATTN_WORKLOADS adds your own, as a JSON list of objects with Workload's fields.
EXTRA = [Workload(**fields) for fields in json.loads(os.environ.get("HOSTATTN_WORKLOADS", "[]"))]
WORKLOADS = {w.name: w for w in STANDARD + EXTRA}


def aligned(a: Array, dtype: DTypeLike = None) -> Array:
    """A dense copy that starts on a cache line."""
    element = a.dtype if dtype is None else np.dtype(dtype)
    size = a.size * element.itemsize
    raw = np.empty(size + 64, np.uint8)
    start = -raw.ctypes.data % 64
    out: Array = raw[start : start + size].view(element).reshape(a.shape)
    out[...] = a
    return out


def input_types(dtype: str) -> list[np.dtype[Any]]:
    """Of q, k and v."""
    return [DTYPES["f32" if dtype == "q8_0" else dtype], DTYPES[dtype], DTYPES[dtype]]


def rounded(a: Array, element: np.dtype[Any]) -> Array:
    if element != Q8_0:
        return a.astype(element, copy=False)
    channels = a.reshape(*a.shape[:-1], -1, Q8_0_CHANNELS)
    scales = np.abs(channels).max(-1) / 127
    blocks: Any = np.empty(scales.shape, Q8_0)
    blocks["scale"], blocks["codes"] = scales, np.rint(channels / scales[..., None])
    return np.asarray(blocks)


def widened(a: Array, element: DTypeLike) -> Array:
    if a.dtype == Q8_0:
        a = (a["scale"][..., None].astype(np.float32) * a["codes"]).reshape(*a.shape[:-1], -1)
    return a.astype(element)


def make_inputs(w: Workload, dtype: str) -> Inputs:
    """Standard normal q, k and v, rounded to the type."""
    rng = np.random.default_rng(0)
    sizes = (w.heads, w.queries), (w.kv_heads, w.keys), (w.kv_heads, w.keys)
    q, k, v = (
        rounded(rng.standard_normal((w.batch, *size, w.head_size), np.float32), element)
        for size, element in zip(sizes, input_types(dtype), strict=True)
    )
    return q, k, v


def caches(w: Workload, k: Array, v: Array) -> list[tuple[Array, Array]]:
    """The pairs that successive calls rotate over. Pair i has its tokens rolled by i: other bytes, the same answer."""
    count = COLD_BYTES // (k.nbytes + v.nbytes) + 1 if w.cold else 1
    return [(aligned(np.roll(k, i, 2)), aligned(np.roll(v, i, 2))) for i in range(count)]


def reference(w: Workload, q: Array, k: Array, v: Array, block: int = 256) -> Array:
    """Attention in float64 on the rounded inputs. Padding rows are zero."""
    out = np.zeros(q.shape)
    for b, (m, n) in enumerate(w.spans):
        for h in range(w.heads):
            keys, values = (widened(a[b, h * w.kv_heads // w.heads, :n], np.float64) for a in (k, v))
            for lo in range(0, m, block):
                hi = min(lo + block, m)
                seen = n - m + hi if w.causal else n
                scores = q[b, h, lo:hi].astype(np.float64) @ keys[:seen].T * w.head_size**-0.5
                if w.causal:
                    scores[np.arange(seen) > np.arange(lo, hi)[:, None] + n - m] = -np.inf
                weights = np.exp(scores - scores.max(1, keepdims=True))
                out[b, h, lo:hi] = weights @ values[:seen] / weights.sum(1, keepdims=True)
    return out


def relative_error(w: Workload, out: Array, expected: Array) -> float:
    """In the L2 norm, over the rows that are not padding."""
    difference = out.astype(np.float64) - expected
    for b, (m, _) in enumerate(w.spans):
        difference[b, :, m:] = 0
    return float(np.sqrt(np.square(difference).sum() / np.square(expected).sum()))
