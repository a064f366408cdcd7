"""Thresholding, NMS and the model's outputs as ONNX nodes."""

from facespot.detection.metadata import ModelMetadata
from facespot.training.export.graph import NO_LIMIT, Graph


def slice_columns(graph: Graph, vectors: str, start: int, end: int) -> str:
    """Add `vectors[:, start:end]`, and return its name."""
    return graph.add_node("Slice", vectors, [start], [end], [1])


def write_nms(graph: Graph, vectors: str, min_logit: str, metadata: ModelMetadata) -> str:
    """Add NMS of the `vectors` (K, 15) with a logit over `min_logit`, and return the result, by descending score."""
    if metadata.max_candidates:
        logits = graph.add_node("Gather", vectors, 0, axis=1)
        count = graph.add_node("Min", graph.add_node("Shape", logits), [metadata.max_candidates])
        vectors = graph.add_node("Gather", vectors, graph.add_node("TopK", logits, count, output=1))
    boxes = graph.add_node("Unsqueeze", _write_boxes(graph, vectors), [0])
    logits = graph.add_node("Unsqueeze", graph.add_node("Gather", vectors, 0, axis=1), [0, 1])
    selected = graph.add_node(
        "NonMaxSuppression",
        boxes,
        logits,
        [metadata.max_detections or NO_LIMIT],
        [metadata.nms_iou_threshold],
        min_logit,
    )
    return graph.add_node("Gather", vectors, graph.add_node("Gather", selected, 2, axis=1))


def write_outputs(graph: Graph, vectors: str) -> None:
    """Add the outputs `scores`, `boxes` and `landmarks` of `vectors` (K, 15)."""
    graph.add_node("Sigmoid", graph.add_node("Gather", vectors, 0, axis=1), name="scores")
    _write_boxes(graph, vectors, "boxes")
    graph.add_node("Reshape", slice_columns(graph, vectors, 5, 15), [0, 5, 2], name="landmarks")


def _write_boxes(graph: Graph, vectors: str, name: str = "") -> str:
    center = slice_columns(graph, vectors, 1, 3)
    half_size = graph.add_node("Exp", slice_columns(graph, vectors, 3, 5))
    return graph.add_node(
        "Concat", graph.add_node("Sub", center, half_size), graph.add_node("Add", center, half_size), axis=1, name=name
    )
