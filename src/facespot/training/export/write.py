"""Export of weights to a verified ONNX file."""

import copy
from pathlib import Path

from torch import Tensor

from facespot.atomic import replace_atomically
from facespot.detection.metadata import METADATA_KEY, ModelMetadata
from facespot.errors import TrainingError
from facespot.networks.catalog import PATCH_SIZE, TEACHER_ARCHITECTURES
from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.training.export.check import verify_export
from facespot.training.export.graph import Graph
from facespot.training.export.heads import write_heads
from facespot.training.export.layers import write_feature_extractor
from facespot.training.export.quantize import quantize_extractor
from facespot.training.export.selection import write_nms, write_outputs
from facespot.training.export.spot import write_spot_detections
from facespot.training.export.tracing import trace_feature_extractor
from facespot.training.storage.serialization import encode_model_history
from facespot.training.weights import Weights

_MAX_FACE_FRACTION = 0.875  # of the largest face size in training


def export_model(
    weights: Weights,
    output_path: Path,
    calibration: Tensor | None = None,
    *,
    verify: bool = True,
    max_candidates: int | None = None,
    max_detections: int | None = None,
) -> None:
    """Write `weights` as an ONNX model, atomically.

    Args:
        weights: The network, with its threshold and history.
        output_path: The file to write.
        calibration: uint8 images (N, H, W, 3) for an int8 model, or None for float32.
        verify: Compare the model with the PyTorch network before writing it.
        max_candidates: The maximum number of boxes that enter NMS. None is unlimited.
        max_detections: The maximum number of boxes that NMS returns. None is unlimited.

    Raises:
        TrainingError: The model's outputs differ from PyTorch's.
    """
    if weights.architecture in TEACHER_ARCHITECTURES:
        raise TrainingError(f"a {weights.architecture} network only labels images, and cannot be exported")
    network = copy.deepcopy(weights.network).cpu().eval()
    metadata = ModelMetadata(
        stride=network.stride,
        threshold=weights.threshold,
        nms_iou_threshold=network.nms_iou_threshold,
        max_face_size=round(_MAX_FACE_FRACTION * weights.recipe.augmentation.face_size_limit),
        has_landmarks=weights.has_landmarks,
        max_candidates=max_candidates,
        max_detections=max_detections,
        small_face_penalty=weights.small_face_penalty,
        provenance={
            "architecture": weights.architecture,
            "precision": "float32" if calibration is None else "int8",
            "terms": weights.terms,
            **encode_model_history(weights.history),
        },
    )
    with replace_atomically(output_path) as partial_path:
        graph = _build_graph(network, metadata, calibration)
        partial_path.write_bytes(graph.to_model({METADATA_KEY: metadata.to_json()}))
        if verify:
            verify_export(partial_path, network, calibration)


def _build_graph(network: Network, metadata: ModelMetadata, calibration: Tensor | None) -> Graph:
    graph = Graph()
    extractor = trace_feature_extractor(network)
    quantization = None if calibration is None else quantize_extractor(extractor, calibration)
    image = graph.add_node("Reshape", "image", [0, 0, -1, 3 * PATCH_SIZE])
    feature_maps = write_feature_extractor(graph, extractor, quantization, image)
    min_logit = graph.add_node("Log", graph.add_node("Div", "threshold", graph.add_node("Sub", [1.0], "threshold")))
    if isinstance(network, Spot):
        detections = write_spot_detections(graph, feature_maps, network, min_logit, metadata, calibration)
    else:
        detections = write_nms(graph, write_heads(graph, feature_maps, network, min_logit), min_logit, metadata)
    write_outputs(graph, detections)
    return graph
