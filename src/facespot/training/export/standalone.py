"""A standalone ONNX file, which takes an image of any size and needs no preprocessing or postprocessing."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, compose, helper

from facespot.atomic import write_atomically
from facespot.detection.metadata import ModelMetadata
from facespot.training.export.graph import Graph

_INNER_PREFIX = "model/"


def write_standalone(
    model: bytes, metadata: ModelMetadata, output_path: Path, size: tuple[int, int] | None = None
) -> None:
    """Wrap an exported model with padding, a fixed threshold and box clipping.

    Args:
        model: The serialized model.
        metadata: Its metadata, which provides the stride and the threshold.
        output_path: The file to write.
        size: A fixed input width and height, or None for any size.
    """
    inner = compose.add_prefix(onnx.load_from_string(model), _INNER_PREFIX).graph
    graph = Graph()
    image_size = graph.add_node("Shape", "image", start=1, end=3)
    padding = graph.add_node("Mod", graph.add_node("Neg", image_size), [metadata.stride])
    graph.add_node(
        "Pad", "image", graph.add_node("Concat", [0] * 5, padding, [0], axis=0), name=f"{_INNER_PREFIX}image"
    )
    graph.add_node("Identity", [float(metadata.threshold)], name=f"{_INNER_PREFIX}threshold")
    graph.include_graph(inner)

    limits = graph.add_node("Cast", graph.add_node("Gather", image_size, [1, 0, 1, 0]), to=TensorProto.FLOAT)
    boxes = graph.add_node("Min", graph.add_node("Relu", f"{_INNER_PREFIX}boxes"), limits)
    extents = graph.add_node("MatMul", boxes, np.array([[-1, 0], [0, -1], [1, 0], [0, 1]], np.float32))
    inside = graph.add_node(
        "Greater", graph.add_node("Min", *(graph.add_node("Gather", extents, axis, axis=1) for axis in (0, 1))), 0.0
    )
    landmarks = (
        f"{_INNER_PREFIX}landmarks"
        if metadata.has_landmarks
        else graph.add_node("Mul", f"{_INNER_PREFIX}landmarks", np.float32("nan"))
    )
    for name, source in (("scores", f"{_INNER_PREFIX}scores"), ("boxes", boxes), ("landmarks", landmarks)):
        graph.add_node("Compress", source, inside, axis=0, name=name)

    width, height = size or ("width", "height")
    image = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, height, width, 3], "an upright RGB image")
    write_atomically(output_path, graph.to_model({"facespot_standalone": metadata.to_json()}, [image]))
