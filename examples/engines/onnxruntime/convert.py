"""Switches an ONNX model's attention nodes to hostattn's custom ops, and lists those that it switches and leaves."""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from onnx.external_data_helper import load_external_data_for_model, uses_external_data

DOMAIN = "hostattn"
PRECISIONS = ("default", "f32", "f16", "bf16", "int8")


@dataclass(frozen=True)
class Operator:
    """What library.cpp serves of a stock operator. Its first three inputs are needed, and it has three outputs."""

    opsets: range
    inputs: int
    attributes: frozenset[str]


OPERATORS = {
    # Opsets 26 to 29 keep the Attention of 25.
    ("", "Attention"): Operator(
        range(23, 30),
        7,
        frozenset(
            "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap "
            "softmax_precision".split()
        ),
    ),
    ("com.microsoft", "MultiHeadAttention"): Operator(
        range(1, 2), 8, frozenset("mask_filter_value num_heads scale unidirectional".split())
    ),
}


def standard(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def graphs_in(owner: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.GraphProto | onnx.FunctionProto]:
    """The owner, and the bodies of its If, Loop and Scan nodes."""
    yield owner
    for node in owner.node:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from graphs_in(graph)


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """Of the tensors whose types ONNX can infer."""
    types: dict[str, int] = {}
    for graph in graphs_in(onnx.shape_inference.infer_shapes(model).graph):
        assert isinstance(graph, onnx.GraphProto)
        types |= {
            each.name: each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)
        }
        types |= {each.name: each.data_type for each in graph.initializer}
    return {name: element for name, element in types.items() if element != TensorProto.UNDEFINED}


def obstacles(node: onnx.NodeProto, opset: int, types: dict[str, int]) -> Iterator[str]:
    """Each reason why hostattn cannot take this node's place."""
    operator = OPERATORS.get((standard(node.domain), node.op_type))
    if operator is None:
        yield "hostattn has no such operator"
        return
    if opset not in operator.opsets:
        yield f"opset {opset} is unknown"
    if len(node.input) < 3 or not all(node.input[:3]):
        yield "its query, key and value are packed together"
    yield from (f"the input '{name}' is not supported" for name in node.input[operator.inputs :] if name)
    yield from (f"the output '{name}' is not supported" for name in node.output[3:] if name)
    if any(node.output[1:3]) and len(list(filter(None, node.output[1:3]))) != 2:
        yield "it has only one of present_key and present_value"

    for attribute in node.attribute:
        if attribute.name not in operator.attributes:
            yield f"the attribute '{attribute.name}' is unknown"
        elif attribute.name in ("softmax_precision", "mask_filter_value") and attribute.ref_attr_name:
            yield f"its {attribute.name} is set by a function's caller"
        elif attribute.name == "softmax_precision" and attribute.i == TensorProto.DOUBLE:
            yield "its softmax_precision is double"
        elif attribute.name == "mask_filter_value" and attribute.f > -10000:
            yield f"its mask_filter_value, {attribute.f:g}, leaves the padding some weight"

    reals = {types[name] for name in node.input[:3] if name in types}
    if not (reals <= {TensorProto.FLOAT} or reals <= {TensorProto.FLOAT16}):
        yield "its query, key and value are not all float, or all float16"
    masks = {types[name] for name in node.input[3:4] if name in types}
    if not masks <= {TensorProto.BOOL, TensorProto.FLOAT, TensorProto.FLOAT16}:
        yield "its mask is not bool, float or float16"


def convert(model: onnx.ModelProto, precision: str = "default") -> tuple[list[str], list[str]]:
    """Changes the model in place. Returns lines for the attention nodes that it switched, and those that it left."""
    switched, left = [], []
    # A function's tensors have names of their own, and their types depend on the caller.
    scopes: list[tuple[onnx.ModelProto | onnx.FunctionProto, dict[str, int]]] = [(model, element_types(model))]
    scopes += [(function, {}) for function in model.functions]
    for scope, types in scopes:
        opsets = {standard(each.domain): each.version for each in scope.opset_import}
        body = scope.graph if isinstance(scope, onnx.ModelProto) else scope
        functions = {(function.domain, function.name) for function in model.functions}
        for node in [node for graph in graphs_in(body) for node in graph.node]:
            if "Attention" not in node.op_type or node.domain == DOMAIN or (node.domain, node.op_type) in functions:
                continue
            label = f"{node.domain or 'ai.onnx'}::{node.op_type} '{node.name or node.output[0]}'"
            if reasons := list(obstacles(node, opsets.get(standard(node.domain), 0), types)):
                left.append(f"{label}: {'; '.join(reasons)}")
                continue
            switched.append(label)
            node.domain = DOMAIN
            if precision != "default":
                node.attribute.append(helper.make_attribute("precision", precision))
            for imports in (scope.opset_import, model.opset_import):
                if all(each.domain != DOMAIN for each in imports):
                    imports.append(helper.make_opsetid(DOMAIN, 1))
    return switched, left


def fuse(source: Path, target: Path, model_type: str, external_data: bool = False) -> None:
    """Has ONNX Runtime's optimizer make MultiHeadAttention nodes out of MatMul and Softmax."""
    from onnxruntime.transformers import fusion_options, optimizer  # It is slow to import, and seldom needed.

    options = fusion_options.FusionOptions(model_type)
    options.use_multi_head_attention = True
    # Either default would turn the mask into lengths, which is wrong for left padding.
    options.use_raw_attention_mask()
    options.enable_embed_layer_norm = False
    fused = optimizer.optimize_model(str(source), model_type, optimization_options=options, opt_level=0)
    fused.save_model_to_file(str(target), use_external_data_format=external_data)


def convert_file(source: Path, target: Path, precision: str, model_type: str | None) -> tuple[list[str], list[str]]:
    """Writes the target only if it switches a node. Weights that lie in files of their own go to TARGET.data."""
    with tempfile.TemporaryDirectory() as scratch:
        model = onnx.load(source, load_external_data=False)
        external_data = any(uses_external_data(tensor) for tensor in model.graph.initializer)
        if model_type:
            fuse(source, Path(scratch, "fused.onnx"), model_type, external_data)
            source = Path(scratch, "fused.onnx")
            model = onnx.load(source, load_external_data=False)
        switched, left = convert(model, precision)
        if switched:
            load_external_data_for_model(model, str(source.parent))
            onnx.save(model, target, save_as_external_data=external_data, location=f"{target.name}.data")
    return switched, left


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path, help="a new file")
    parser.add_argument("--precision", choices=PRECISIONS, default="default", help="the coarsest arithmetic to accept")
    parser.add_argument("--fuse", metavar="TYPE", help="first fuse the attention of a model of this type, such as bert")
    arguments = parser.parse_args()
    if not arguments.source.is_file():
        parser.error(f"{arguments.source} is not a file")
    for path in (arguments.target, Path(f"{arguments.target}.data")):
        if path.exists():
            parser.error(f"{path} exists already")

    switched, left = convert_file(arguments.source, arguments.target, arguments.precision, arguments.fuse)
    print(*(f"switched {line}" for line in switched), *(f"left     {line}" for line in left), sep="\n")
    print(f"{len(switched)} switched, {len(left)} left")
    if not switched:
        hint = (
            "" if left or arguments.fuse else " If the model spells attention as MatMul and Softmax, try --fuse bert."
        )
        print(f"{arguments.target} was not written.{hint}", file=sys.stderr)
    return 0 if switched else 1


if __name__ == "__main__":
    sys.exit(main())
