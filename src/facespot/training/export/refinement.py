"""The refiner as ONNX nodes."""

import math

import numpy as np
import torch
from onnx import TensorProto
from torch import Tensor

from facespot.networks.anchors import IS_X, IS_Y
from facespot.networks.catalog import PATCH_SIZE, ROI_SIZE, VECTOR_SIZE
from facespot.networks.refiner import (
    BLEND_RATIO,
    MAX_FACE_COUNT,
    MAX_LOGIT_INCREASE,
    MIN_FACE_SIZE,
    ROI_ANCHOR,
    ROI_SCALE,
    Refiner,
    get_sample_offsets,
)
from facespot.training.export.graph import Graph
from facespot.training.export.layers import write_feature_extractor
from facespot.training.export.quantize import quantize_extractor
from facespot.training.export.selection import slice_columns
from facespot.training.export.tracing import trace_feature_extractor


def write_refinement(graph: Graph, vectors: str, refiner: Refiner, calibration: Tensor | None) -> str:
    """Add the refinement of the highest-scoring large faces.

    Args:
        graph: The graph to extend.
        vectors: The name of the prediction vectors (K, 15), by descending score.
        refiner: The second stage.
        calibration: uint8 RoI crops (N, 64, 64, 3) for int8, or None for float32.

    Returns:
        The name of the updated vectors (K, 15).
    """
    extractor = trace_feature_extractor(refiner)
    quantization = None if calibration is None else quantize_extractor(extractor, calibration)
    sizes = graph.add_node(
        "ReduceMean", slice_columns(graph, vectors, 3, 5), axes=[1], keepdims=0
    )  # logarithms of half sizes
    large = graph.add_node("NonZero", graph.add_node("Greater", sizes, math.log(MIN_FACE_SIZE / 2)))
    indices = graph.add_node("Transpose", slice_columns(graph, large, 0, MAX_FACE_COUNT))
    proposals = graph.add_node("GatherND", vectors, indices)
    roi_sizes = graph.add_node("Mul", graph.add_node("Exp", graph.add_node("Gather", sizes, indices)), 2 * ROI_SCALE)
    (feature_map,) = write_feature_extractor(
        graph, extractor, quantization, _write_roi_crops(graph, slice_columns(graph, proposals, 1, 3), roi_sizes)
    )
    features = graph.add_node("Squeeze", feature_map.to_float(graph), [1, 2])

    # Convert from RoI units to pixels from the RoI's center, and then to a delta from the proposal.
    scale = ROI_ANCHOR.scale[0]
    is_coordinate = IS_X + IS_Y
    weight = refiner.head.weight.detach().T * scale
    bias = refiner.head.bias.detach() * scale + ROI_ANCHOR.offset[0]
    origin = torch.zeros(VECTOR_SIZE, VECTOR_SIZE)
    origin[1] = IS_X
    origin[2] = IS_Y
    origin[3:5, 3:5] = 0.5
    bias[3:5] += math.log(2 * ROI_SCALE)
    roi_scale = graph.add_node("Gemm", roi_sizes, is_coordinate[None].numpy(), (1 - is_coordinate).numpy())
    refined = graph.add_node(
        "Mul", graph.add_node("Gemm", features, (weight * BLEND_RATIO).numpy(), (bias * BLEND_RATIO).numpy()), roi_scale
    )
    delta = graph.add_node("Gemm", proposals, ((origin - torch.eye(VECTOR_SIZE)) * BLEND_RATIO).numpy(), refined)
    delta = graph.add_node("Min", delta, np.array([MAX_LOGIT_INCREASE] + [np.inf] * (VECTOR_SIZE - 1), np.float32))
    return graph.add_node("ScatterND", vectors, indices, graph.add_node("Add", proposals, delta))


def _write_roi_crops(graph: Graph, centers: str, roi_sizes: str) -> str:
    """Add the equivalent of `crop_rois`, with its result viewed as (K, 64, 16, 12)."""
    width_and_height = graph.add_node("Gather", graph.add_node("Shape", "image"), [[2], [1]])
    offsets = graph.add_node("Unsqueeze", graph.add_node("Mul", roi_sizes, get_sample_offsets().numpy()), [1])
    indices = graph.add_node("Relu", graph.add_node("Add", graph.add_node("Unsqueeze", centers, [2]), offsets))
    indices = graph.add_node(
        "Min", graph.add_node("Cast", indices, to=TensorProto.INT64), graph.add_node("Sub", width_and_height, 1)
    )
    starts = graph.add_node(
        "Mul", graph.add_node("Gather", indices, 1, axis=1), graph.add_node("Gather", width_and_height, 0)
    )
    index = graph.add_node("Add", graph.add_node("Unsqueeze", starts, [2]), slice_columns(graph, indices, 0, 1))
    pixels = graph.add_node("Gather", graph.add_node("Reshape", "image", [-1, 3]), index)
    return graph.add_node("Reshape", pixels, [0, 0, ROI_SIZE // PATCH_SIZE, 3 * PATCH_SIZE])
