"""OpenVINO's stateless and stateful attention, through its C interface."""

import ctypes
import weakref
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from native import ROOT, Long, Pointer
from plans import Piece, Run, under_every_plan
from workloads import Array, aligned

TYPES = {"bfloat16": 2, "float16": 3, "float32": 4, "int32": 9, "uint8": 16}  # ov_element_type_e
HAS_BF16 = "avx512_bf16" in Path("/proc/cpuinfo").read_text()

library = ctypes.CDLL(str(next((ROOT / "openvino/lib").glob("libopenvino_c.so*"))))
library.ov_get_last_err_msg.restype = ctypes.c_char_p


class Shape(ctypes.Structure):
    _fields_ = [("rank", Long), ("dims", ctypes.POINTER(Long))]


def call(function: str, *arguments: object) -> None:
    if getattr(library, f"ov_{function}")(*arguments):
        raise RuntimeError(f"{function}: {library.ov_get_last_err_msg()}")


def create(kind: str, function: str, *arguments: object, tail: Sequence[bytes] = ()) -> Pointer:
    """Calls a function that writes a handle after these arguments. The handle frees itself."""
    handle = Pointer()
    call(function, *arguments, ctypes.byref(handle), *tail)
    weakref.finalize(handle, getattr(library, f"ov_{kind}_free"), Pointer(handle.value)).atexit = False
    return handle


core = create("core", "core_create")


def tensor(a: Array) -> Pointer:
    shape = Shape(a.ndim, (Long * a.ndim)(*a.shape))
    return create("tensor", "tensor_create_from_host_ptr", TYPES[a.dtype.name], shape, Pointer(a.ctypes.data))


class Graph:
    """Writes OpenVINO's IR. Shapes other than the parameters' are inferred when it is read."""

    def __init__(self) -> None:
        self.layers: list[str] = []
        self.edges: list[str] = []
        self.constants = [0]

    def op(self, kind: str, opset: int, *inputs: int, **data: object) -> int:
        n = len(self.layers)
        for port, source in enumerate(inputs):
            self.edges.append(f'<edge from-layer="{source}" from-port="99" to-layer="{n}" to-port="{port}"/>')
        attributes = " ".join(f'{key}="{value}"' for key, value in data.items())
        ports = "".join(f'<port id="{port}"/>' for port in range(len(inputs)))
        output = "" if kind == "Result" else '<output><port id="99" precision="FP32"/></output>'
        self.layers.append(
            f'<layer id="{n}" name="n{n}" type="{kind}" version="opset{opset}">'
            f"<data {attributes}/><input>{ports}</input>{output}</layer>"
        )
        return n

    def parameter(self, dtype: str, *shape: int | str) -> int:
        return self.op("Parameter", 1, element_type=dtype, shape=",".join(map(str, shape)))

    def ints(self, *values: int, scalar: bool = False) -> int:
        offset, shape = 4 * len(self.constants), "" if scalar else len(values)
        self.constants += values
        return self.op("Const", 1, element_type="i32", shape=shape, offset=offset, size=4 * len(values))

    def compile(self, threads: int, precision: str, **config: object) -> Pointer:
        body = f"<layers>{''.join(self.layers)}</layers><edges>{''.join(self.edges)}</edges>"
        xml = f'<net name="sdpa" version="11">{body}</net>'.encode()
        self.weights = np.array(self.constants, np.int32).view(np.uint8)
        model = create("model", "core_read_model_from_memory_buffer", core, xml, Long(len(xml)), tensor(self.weights))
        config.update(PERFORMANCE_HINT="LATENCY", INFERENCE_NUM_THREADS=threads, INFERENCE_PRECISION_HINT=precision)
        words = [str(word).encode() for pair in config.items() for word in pair]
        return create("compiled_model", "core_compile_model", core, model, b"CPU", Long(len(words)), tail=words)


def bind(request: Pointer, inputs: list[Array]) -> None:
    for index, a in enumerate(inputs):
        call("infer_request_set_input_tensor_by_index", request, Long(index), tensor(a))


def request_for(model: Pointer, feed: list[Array], out: Array, primer: list[Array] | None = None) -> Pointer:
    """A primer is run once first."""
    request = create("infer_request", "compiled_model_create_infer_request", model)
    call("infer_request_set_output_tensor", request, tensor(out))
    if primer:
        bind(request, primer)
        call("infer_request_infer", request)
    bind(request, feed)
    return request


def stateless(p: Piece, dtype: str, threads: int, precision: str = "f32") -> Run | None:
    """It has no grouped heads, so a square prefill gets its KV heads repeated, untimed."""
    if (p.group > 1 and not p.square) or (precision == "bf16" and not (dtype == "bf16" and HAS_BF16)):
        return None
    mask, out, graph = p.mask_beside_flag(), aligned(p.q), Graph()
    feeds = [[p.q, *(a if p.group == 1 else aligned(a.repeat(p.group, 1)) for a in kv), *mask] for kv in p.caches]
    inputs = [graph.parameter(dtype, *a.shape) for a in feeds[0]]
    graph.op("Result", 1, graph.op("ScaledDotProductAttention", 13, *inputs, causal=str(p.square).lower()))
    model = graph.compile(threads, precision)
    calls = [partial(library.ov_infer_request_infer, request_for(model, feed, out)) for feed in feeds]
    return Run(calls, lambda: out, (graph, model, feeds))


def stateful_graph(p: Piece) -> Graph:
    g = Graph()
    q, k, v, past_k, past_v = (g.parameter("f32", p.batch, n, "?", p.head_size) for n in [p.heads] + [p.kv_heads] * 4)
    beam, shape, caches = g.parameter("i32", p.batch), f"{p.batch},{p.kv_heads},?,{p.head_size}", []
    for name, new, past in (("k", k, past_k), ("v", v, past_v)):
        x = g.op("ReadValue", 6, past, variable_id=name, variable_type="f32", variable_shape=shape)
        x = g.op("Concat", 1, g.op("Gather", 8, x, beam, g.ints(0, scalar=True), batch_dims=0), new, axis=2)
        g.op("Assign", 6, x, variable_id=name)
        if p.group > 1:  # Repeats the KV heads; the plugin folds this into its kernel.
            x = g.op("Unsqueeze", 1, x, g.ints(2))
            x = g.op("Broadcast", 3, x, g.ints(1, 1, p.group, 1, 1), mode="bidirectional")
            x = g.op("Reshape", 1, x, g.ints(0, p.heads, -1, p.head_size), special_zero="true")
        caches.append(x)
    g.op("Result", 1, g.op("ScaledDotProductAttention", 13, q, *caches, causal="false"))
    return g


def stateful(p: Piece, dtype: str, threads: int) -> Run | None:
    """How OpenVINO runs decode: over its own cache of the element type, with f32 queries and output.

    Each call appends a token, so only the first is exact, and only long decodes are run this way.
    """
    if p.queries > 1 or len(p.caches) == 1:
        return None
    graph, q, beams = stateful_graph(p), aligned(p.q, np.float32), np.arange(p.batch, dtype=np.int32)
    model, out = graph.compile(threads, "f32", KV_CACHE_PRECISION=dtype), aligned(q)

    def inputs(kv: tuple[Array, Array], new: slice, past: slice) -> list[Array]:
        return [q, *(aligned(a[:, :, part], np.float32) for part in (new, past) for a in kv), beams]

    feeds = [inputs(kv, np.s_[-1:], np.s_[:0]) for kv in p.caches]
    primers = (inputs(kv, np.s_[-2:-1], np.s_[:-2]) for kv in p.caches)
    requests = [request_for(model, feed, out, primer) for feed, primer in zip(feeds, primers, strict=True)]
    return Run([partial(library.ov_infer_request_infer, r) for r in requests], lambda: out, (graph, model, feeds))


VARIANTS = under_every_plan(
    {"sdpa": stateless, "sdpa-bf16": partial(stateless, precision="bf16"), "stateful": stateful}
)
