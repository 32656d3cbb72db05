"""Loads the custom-op library into a session, and compares it with ONNX Runtime's own Attention operator."""

import argparse
import sys
import timeit
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import helper

Feeds = dict[str, NDArray[Any]]

THREADS = 2
# On the relative L2 difference: hostattn's own bound, plus 2e-6 for the stock operator's rounding.
BOUNDS = {"float32": 4e-6, "float16": 6.02e-4}
# No case has both softcap and a mask: the stock operator caps after masking, which gives hidden keys weight.
# name: batch, heads, KV heads, queries, keys, head size, whether there is a padding mask, attributes
CASES: dict[str, tuple[int, int, int, int, int, int, bool, dict[str, Any]]] = {
    "padded encoder": (4, 12, 12, 256, 256, 64, True, {}),
    "causal prefill": (1, 32, 8, 512, 512, 128, False, {"is_causal": 1}),
    "decode": (1, 32, 8, 1, 4099, 128, False, {}),
    "softcap, scale": (2, 6, 2, 77, 301, 80, False, {"softcap": 2.0, "scale": 0.1}),
    "causal, uneven": (2, 6, 2, 77, 301, 80, False, {"is_causal": 1}),
}


def session(feeds: Feeds, attributes: dict[str, Any], library: str | None, threads: int = THREADS) -> Any:
    """A model of one Attention node: ours if there is a library, and otherwise ONNX's."""
    types = {name: helper.np_dtype_to_tensor_dtype(array.dtype) for name, array in feeds.items()}
    graph = helper.make_graph(
        [helper.make_node("Attention", list(feeds), ["Y"], domain="hostattn" if library else "", **attributes)],
        "attention",
        [helper.make_tensor_value_info(name, types[name], array.shape) for name, array in feeds.items()],
        [helper.make_tensor_value_info("Y", types["Q"], None)],
    )
    opsets = [helper.make_opsetid("", 23), helper.make_opsetid("hostattn", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=11)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Errors still arrive, as exceptions.
    if library:
        options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def run(model: Any, feeds: Feeds) -> tuple[NDArray[np.float64], float]:
    """The output, and the best time in milliseconds."""
    output = model.run(None, feeds)[0].astype(np.float64)
    return output, 1e3 * min(timeit.repeat(lambda: model.run(None, feeds), number=1, repeat=3))


def agrees(library: str, name: str, dtype: str) -> bool:
    batch, heads, kv_heads, queries, keys, size, padded, attributes = CASES[name]
    random = np.random.default_rng(0)
    shapes = {"Q": (heads, queries), "K": (kv_heads, keys), "V": (kv_heads, keys)}
    feeds: Feeds = {key: random.standard_normal((batch, *shape, size)).astype(dtype) for key, shape in shapes.items()}
    if padded:
        visible = np.arange(keys) < random.integers(1, keys, (batch, 1, 1, 1))
        feeds["attn_mask"] = visible.repeat(queries, axis=2)

    ours, our_time = run(session(feeds, attributes, library), feeds)
    # The stock operator gets the same values in f32. In f16 it can be far slower, and too inexact to judge by.
    wide: Feeds = {key: array.astype(np.float32) if key in shapes else array for key, array in feeds.items()}
    stock, stock_time = run(session(wide, attributes, None), wide)
    error = float(np.linalg.norm(ours - stock) / np.linalg.norm(stock))
    same_bits = all(np.array_equal(session(feeds, attributes, library, n).run(None, feeds)[0], ours) for n in (1, 5))
    print(
        f"{name:<15} {dtype}: difference {error:.1e}, {'same' if same_bits else 'OTHER'} bits on 1 and 5 threads; "
        f"hostattn {our_time:.2f} ms, stock f32 {stock_time:.2f} ms"
    )
    return error <= BOUNDS[dtype] and same_bits


def refuses(library: str, q_shape: tuple[int, ...], attributes: dict[str, Any], cause: str) -> bool:
    cache = np.zeros((1, 2, 4, 8), np.float32)
    feeds: Feeds = {"Q": np.zeros(q_shape, np.float32), "K": cache, "V": cache}
    try:
        session(feeds, attributes, library).run(None, feeds)
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        print(f"refusal: {error}")
        return cause in str(error)
    print(f"NOT refused: {cause}")
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", help="the path of libhostattn_onnxruntime.so")
    library = parser.parse_args().library
    print(f"ONNX Runtime {onnxruntime.__version__}, {THREADS} threads")
    results = [agrees(library, name, dtype) for dtype in BOUNDS for name in CASES]
    results.append(refuses(library, (1, 5, 4, 8), {}, "heads"))
    results.append(refuses(library, (1, 4, 16), {}, "Q has 3 dimensions"))
    results.append(refuses(library, (1, 2, 4, 8), {"scale": 1}, "type"))
    results.append(refuses(library, (1, 2, 4, 8), {"softmax_precision": 11}, "softmax_precision is 11"))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
