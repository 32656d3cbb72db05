"""ggml's flash attention and its unfused graph. As in llama.cpp, only K and V have the element type."""

import ctypes
import functools
import weakref
from functools import partial
from typing import Any

import numpy as np

from native import GGML, Float, Int, Long, Pointer, declare
from plans import Piece, Run, under_every_plan
from workloads import DTYPES, Q8_0, Q8_0_CHANNELS, Array, widened

TYPES = {DTYPES["f32"]: 0, DTYPES["f16"]: 1, DTYPES["bf16"]: 30, Q8_0: 8}


class InitParams(ctypes.Structure):
    _fields_ = [("mem_size", ctypes.c_size_t), ("mem_buffer", Pointer), ("no_alloc", ctypes.c_bool)]


ggml = declare(
    ctypes.CDLL(str(GGML / "libggml.so")),
    ggml_init=(Pointer, InitParams),
    ggml_free=(None, Pointer),
    ggml_new_tensor_4d=(Pointer, Pointer, Int, Long, Long, Long, Long),
    ggml_flash_attn_ext=(Pointer, Pointer, Pointer, Pointer, Pointer, Pointer, Float, Float, Float),
    ggml_mul_mat=(Pointer, Pointer, Pointer, Pointer),
    ggml_soft_max_ext_inplace=(Pointer, Pointer, Pointer, Pointer, Float, Float),
    ggml_new_graph=(Pointer, Pointer),
    ggml_build_forward_expand=(None, Pointer, Pointer),
    ggml_threadpool_new=(Pointer, Pointer),
    ggml_backend_cpu_init=(Pointer,),
    ggml_backend_cpu_set_n_threads=(None, Pointer, Int),
    ggml_backend_cpu_set_threadpool=(None, Pointer, Pointer),
    ggml_backend_alloc_ctx_tensors=(Pointer, Pointer, Pointer),
    ggml_backend_buffer_free=(None, Pointer),
    ggml_backend_tensor_set=(None, Pointer, Pointer, Long, Long),
    ggml_backend_tensor_get=(None, Pointer, Pointer, Long, Long),
    ggml_backend_graph_plan_create=(Pointer, Pointer, Pointer),
    ggml_backend_graph_plan_free=(None, Pointer, Pointer),
    ggml_backend_graph_plan_compute=(Int, Pointer, Pointer),
)


@functools.cache
def cpu_backend(threads: int) -> Any:
    """With a lasting thread pool, as in llama.cpp."""
    backend = ggml.ggml_backend_cpu_init()
    params = ctypes.create_string_buffer(4096)  # room for a ggml_threadpool_params
    ggml.ggml_threadpool_params_init(params, threads)
    ggml.ggml_backend_cpu_set_n_threads(backend, threads)
    ggml.ggml_backend_cpu_set_threadpool(backend, ggml.ggml_threadpool_new(params))
    return backend


def attention(p: Piece, dtype: str, threads: int, flash: bool) -> Run:
    backend, context = cpu_backend(threads), ggml.ggml_init(InitParams(8 << 20, None, True))
    uploads: list[tuple[Any, Array]] = []

    def tensor(a: Array | None) -> Any:
        if a is None:
            return None
        channels = a.shape[3] * (Q8_0_CHANNELS if a.dtype == Q8_0 else 1)
        uploads.append((ggml.ggml_new_tensor_4d(context, TYPES[a.dtype], channels, *a.shape[2::-1]), a))
        return uploads[-1][0]

    q, scale = tensor(p.q.astype(np.float32)), p.head_size**-0.5
    mask = tensor(p.mask(np.float16 if flash else np.float32, all_rows=True))

    def output(k: Array, v: Array) -> Any:
        if flash:
            return ggml.ggml_flash_attn_ext(context, q, tensor(k), tensor(v), mask, scale, 0, 0)
        if v.dtype == Q8_0:  # It cannot be transposed, so llama.cpp keeps V in f16 for this graph.
            v = widened(v, np.float16)
        weights = ggml.ggml_soft_max_ext_inplace(context, ggml.ggml_mul_mat(context, tensor(k), q), mask, scale, 0)
        return ggml.ggml_mul_mat(context, tensor(v.transpose(0, 1, 3, 2)), weights)

    graphs = [(ggml.ggml_new_graph(context), output(k, v)) for k, v in p.caches]
    for graph, out in graphs:
        ggml.ggml_build_forward_expand(graph, out)
    buffer = ggml.ggml_backend_alloc_ctx_tensors(context, backend)
    for target, a in uploads:
        dense = np.ascontiguousarray(a)
        ggml.ggml_backend_tensor_set(target, dense.ctypes.data, 0, dense.nbytes)
    plans = [(ggml.ggml_backend_graph_plan_create(backend, graph), out) for graph, out in graphs]
    last = None

    def call(plan: Any, out: Any) -> None:
        nonlocal last
        ggml.ggml_backend_graph_plan_compute(backend, plan)
        last = out

    def read() -> Array:
        a = np.empty(p.q.shape, np.float32)
        ggml.ggml_backend_tensor_get(last, a.ctypes.data, 0, a.nbytes)
        return p.heads_first(a) if flash else a

    run = Run([partial(call, plan, out) for plan, out in plans], read)
    for plan, _ in plans:
        weakref.finalize(run, ggml.ggml_backend_graph_plan_free, backend, plan)
    weakref.finalize(run, ggml.ggml_backend_buffer_free, buffer)
    weakref.finalize(run, ggml.ggml_free, context)
    return run


VARIANTS = under_every_plan({"flash": partial(attention, flash=True), "mulmat": partial(attention, flash=False)})
