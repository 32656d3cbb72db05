"""ONNX Runtime's three attention operators, each as a model of one node."""

import functools
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper

from plans import Call, Piece, Run, under_every_plan
from workloads import DTYPES, Array, aligned

Arrays = Sequence[Array | None]  # a node's inputs or outputs, in order; None skips one
Binding = tuple[Arrays, Arrays]  # both, for one cache


def tokens_first(a: Array) -> Array:
    return aligned(a.transpose(0, 2, 1, 3)).reshape(a.shape[0], a.shape[2], -1)


def named(prefix: str, arrays: Arrays) -> list[tuple[str, int, Array]]:
    return [
        (f"{prefix}{i}", helper.np_dtype_to_tensor_dtype(a.dtype), a) for i, a in enumerate(arrays) if a is not None
    ]


def model_of(op: str, binding: Binding, **attributes: Any) -> Any:
    """No attention operator takes bf16 on the CPU, so that is cast to f32 and back inside the model."""
    inputs, outputs = named("i", binding[0]), named("o", binding[1])
    wide = "_f32" if inputs[0][2].dtype == DTYPES["bf16"] else ""
    names = ["" if a is None else f"i{i}{wide}" for i, a in enumerate(binding[0])]
    nodes = [helper.make_node(op, names, [name + wide for name, _, _ in outputs], **attributes)]
    if wide:
        nodes[:0] = [helper.make_node("Cast", [name], [name + wide], to=TensorProto.FLOAT) for name, _, _ in inputs]
        nodes.append(helper.make_node("Cast", ["o0" + wide], ["o0"], to=TensorProto.BFLOAT16))
    infos = ([helper.make_tensor_value_info(name, tag, a.shape) for name, tag, a in side] for side in (inputs, outputs))
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph(nodes, op, *infos), ir_version=10, opset_imports=opsets)


@functools.cache
def shared_pool_options(threads: int) -> Any:
    """Pools for each session would spin against each other."""
    ort.set_global_thread_pool_sizes(threads, 1)
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.use_per_session_threads = False
    return options


def calls_of(op: str, bindings: Sequence[Binding], threads: int, **attributes: Any) -> list[Call]:
    model = model_of(op, bindings[0], **attributes).SerializeToString()
    session = ort.InferenceSession(model, shared_pool_options(threads), providers=["CPUExecutionProvider"])
    calls: list[Call] = []
    for inputs, outputs in bindings:
        io = session.io_binding()
        for bind, arrays in ((io.bind_input, named("i", inputs)), (io.bind_output, named("o", outputs))):
            for name, tag, a in arrays:
                bind(name, "cpu", 0, tag, a.shape, a.ctypes.data)
        calls.append(partial(session.run_with_iobinding, io))
    return calls


def multi_head(p: Piece, dtype: str, threads: int, flash: bool = True) -> Run | None:
    """It takes its flash path only without a mask."""
    if p.group > 1 or (flash and p.visible is not None):
        return None
    os.environ["ORT_DISABLE_FLASH_ATTENTION"] = "0" if flash else "1"
    q, bias = tokens_first(p.q), p.mask(all_rows=True)
    out = aligned(q)
    bindings = [([q, k, v, *([] if bias is None else [None, None, bias])], [out]) for k, v in p.caches]
    calls = calls_of("MultiHeadAttention", bindings, threads, domain="com.microsoft", num_heads=p.heads)
    return Run(calls, lambda: p.heads_first(out), bindings)


def group_query(p: Piece, dtype: str, threads: int, flash: bool = True) -> Run | None:
    """Past and present share one buffer. It is always causal."""
    if dtype == "bf16" or not (p.causal or p.queries == 1):
        return None
    os.environ["ORT_GQA_DISABLE_FLASH_ATTENTION"] = "0" if flash else "1"
    q, new = tokens_first(p.q), np.s_[:, :, -p.queries :]
    out, last, total = aligned(q), np.full(p.batch, p.keys - 1, np.int32), np.array([p.keys], np.int32)
    bindings = [([q, tokens_first(k[new]), tokens_first(v[new]), k, v, last, total], [out, k, v]) for k, v in p.caches]
    calls = calls_of(
        "GroupQueryAttention", bindings, threads, domain="com.microsoft", num_heads=p.heads, kv_num_heads=p.kv_heads
    )
    return Run(calls, lambda: p.heads_first(out), bindings)


def standard(p: Piece, dtype: str, threads: int) -> Run:
    """The Attention of ONNX's opset 23."""
    out, mask = aligned(p.q), p.mask_beside_flag()
    bindings = [([p.q, k, v, *mask], [out]) for k, v in p.caches]
    return Run(calls_of("Attention", bindings, threads, is_causal=int(p.square)), lambda: out, bindings)


VARIANTS = under_every_plan(
    {
        "gqa": group_query,
        "gqa-noflash": partial(group_query, flash=False),
        "mha": multi_head,
        "mha-noflash": partial(multi_head, flash=False),
        "attn23": standard,
    }
)
