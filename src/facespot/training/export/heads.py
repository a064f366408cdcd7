"""A network's heads and their decoding as ONNX nodes.

Only an approximate logit is computed for every anchor. The cells that pass this prefilter get their scores, boxes
and landmarks in float, so that those are not rounded to 8 bits.
"""

import numpy as np
import torch
from onnx import TensorProto, helper
from torch import nn

from facespot.arrays import FloatArray
from facespot.detection.backends.native import LARGE_FACE_OUTPUT
from facespot.networks.anchors import IS_X, IS_Y, Level
from facespot.networks.catalog import VECTOR_SIZE
from facespot.networks.network import Network
from facespot.training.export.graph import NO_LIMIT, Graph
from facespot.training.export.layers import Value
from facespot.training.export.quantize import WEIGHT_LIMIT

_PREFILTER_MARGIN = 0.5  # in logits, covers the rounding error of the prefilter's weights
LARGE_FACE_MARGIN = 1.0  # in logits, subtracted from the lower of the threshold's logit and 0


def write_heads(graph: Graph, feature_maps: list[Value], network: Network, min_logit: str) -> str:
    """Add the heads.

    Args:
        graph: The graph to extend.
        feature_maps: One map (1, H, W, C) for each head.
        network: The source of the heads' parameters.
        min_logit: The name of the logit threshold.

    Returns:
        The name of the prediction vectors (K, 15), which include all with a logit over `min_logit`.
    """
    vectors = []
    for features, head, level in zip(feature_maps, network.heads, network.levels, strict=True):
        features = _write_neighborhoods(graph, features) if isinstance(head, nn.Conv2d) else features
        vectors.append(_write_candidates(graph, features, *_get_head_parameters(head, network), level, min_logit))
    return graph.add_node("Concat", *vectors, axis=0)


def write_large_face_head(graph: Graph, features: Value, large_face_head: nn.Linear, min_logit: str) -> None:
    """Add the boolean output that tells the detector whether to run a lower pyramid level."""
    logits = graph.add_node("MatMul", features.to_float(graph), large_face_head.weight.detach().numpy().T)
    logit_threshold = graph.add_node(
        "Sub", graph.add_node("Min", min_logit, [0.0]), LARGE_FACE_MARGIN + large_face_head.bias.item()
    )
    graph.add_node("Greater", graph.add_node("ReduceMax", logits, keepdims=0), logit_threshold, name=LARGE_FACE_OUTPUT)
    graph.extra_outputs.append(
        helper.make_tensor_value_info(
            LARGE_FACE_OUTPUT, TensorProto.BOOL, [1], "whether a face over largest_face may be present"
        )
    )


def _get_head_parameters(head: nn.Module, network: Network) -> tuple[FloatArray, FloatArray]:
    """Return the weights (anchors, 15, inputs) and biases (anchors, 15) that produce raw vectors."""
    weight, bias = (head.get_parameter(name).detach() for name in ("weight", "bias"))
    projection = torch.eye(VECTOR_SIZE) if network.output_projection is None else network.output_projection
    weight = weight.movedim(1, -1).reshape(len(bias) // len(projection), len(projection), -1)
    return (projection.T @ weight).numpy(), (bias.view(len(weight), -1) @ projection).numpy()


def _write_neighborhoods(graph: Graph, features: Value) -> Value:
    """Concatenate each cell's 3 x 3 neighborhood along the channels (im2col)."""
    zero_point = features.quantization.zero_point if features.quantization else 0.0
    name = graph.add_node("Pad", features.name, [0, 1, 1, 0] * 2, zero_point)
    for axis in (2, 1):
        shifts = (graph.add_node("Slice", name, [start], [start - 2 or NO_LIMIT], [axis]) for start in range(3))
        name = graph.add_node("Concat", *shifts, axis=3)
    return Value(name, features.quantization, 9 * features.channels)


def _write_candidates(
    graph: Graph, features: Value, weight: FloatArray, bias: FloatArray, level: Level, min_logit: str
) -> str:
    indices = _write_prefilter(graph, features, weight[:, 0], bias[:, 0], min_logit)
    selected = features._replace(name=graph.add_node("GatherND", features.name, indices)).to_float(graph)
    anchor_count = len(weight)
    anchors = level.anchors
    weight = weight.reshape(anchor_count * VECTOR_SIZE, -1).T
    bias = bias.ravel()
    scale = anchors.scale.numpy().ravel()
    offset = anchors.offset.numpy().ravel()
    position_weight = (torch.stack([0 * IS_X, IS_Y, IS_X]) * level.stride).tile(anchor_count).numpy()
    indices = graph.add_node("Cast", indices, to=TensorProto.FLOAT)
    if anchors.bounded:
        raw = graph.add_node("Gemm", selected, weight, bias)
        is_center = np.isin(np.arange(len(bias)) % VECTOR_SIZE, (1, 2))
        bounded = graph.add_node("Where", is_center, graph.add_node("Sigmoid", raw), raw)
        vectors = graph.add_node(
            "Add", graph.add_node("Mul", bounded, scale), graph.add_node("Gemm", indices, position_weight, offset)
        )
    else:
        vectors = graph.add_node(
            "Gemm", selected, weight * scale, graph.add_node("Gemm", indices, position_weight, bias * scale + offset)
        )
    return vectors if anchor_count == 1 else graph.add_node("Reshape", vectors, [-1, VECTOR_SIZE])


def _write_prefilter(graph: Graph, features: Value, weight: FloatArray, bias: FloatArray, min_logit: str) -> str:
    """Return the name of the indices (K, 3) of the cells where some anchor's logit may exceed `min_logit`."""
    logit_scale = np.ones(len(weight), np.float32)
    if features.quantization:
        weight_scale = np.abs(weight).max(axis=1).clip(min=1e-9) / WEIGHT_LIMIT
        approximate = graph.add_node(
            "MatMulInteger",
            features.name,
            (weight.T / weight_scale).round().astype(np.int8),
            features.quantization.zero_point,
        )
        approximate = graph.add_node("Cast", approximate, to=TensorProto.FLOAT)
        logit_scale = weight_scale * features.quantization.scale
    else:
        approximate = graph.add_node("MatMul", features.name, weight.T)
    logit_threshold = graph.add_node("Div", graph.add_node("Sub", min_logit, bias + _PREFILTER_MARGIN), logit_scale)
    if len(weight) == 1:
        is_candidate = graph.add_node("Greater", graph.add_node("Squeeze", approximate, [3]), logit_threshold)
    else:
        is_candidate = graph.add_node(
            "Greater",
            graph.add_node("ReduceMax", graph.add_node("Sub", approximate, logit_threshold), axes=[3], keepdims=0),
            0.0,
        )
    return graph.add_node("Transpose", graph.add_node("NonZero", is_candidate))
