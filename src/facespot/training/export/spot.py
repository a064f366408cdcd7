"""The spot family's postprocessing as ONNX nodes: NMS, box voting, the refiner and the large-face head."""

import torch
from torch import Tensor

from facespot.detection.metadata import ModelMetadata
from facespot.networks.refiner import MAX_LOGIT_INCREASE, MIN_FACE_SIZE, crop_rois
from facespot.networks.spot import Spot
from facespot.training.export import voting
from facespot.training.export.graph import Graph
from facespot.training.export.heads import write_heads, write_large_face_head
from facespot.training.export.layers import Value
from facespot.training.export.refinement import write_refinement
from facespot.training.export.selection import write_nms

_CALIBRATION_ROI_COUNT = 1024


def write_spot_detections(
    graph: Graph,
    feature_maps: list[Value],
    network: Spot,
    min_logit: str,
    metadata: ModelMetadata,
    calibration: Tensor | None,
) -> str:
    """Add everything between the feature maps and the final detections.

    Args:
        graph: The graph to extend.
        feature_maps: One map (1, H, W, C) for each head.
        network: The source of the parameters.
        min_logit: The name of the logit threshold.
        metadata: The NMS settings.
        calibration: uint8 images (N, H, W, 3) for an int8 refiner, or None for float32.

    Returns:
        The name of the prediction vectors (K, 15), by descending score.
    """
    min_proposal_logit = graph.add_node("Sub", min_logit, MAX_LOGIT_INCREASE) if network.refiner else min_logit
    min_voter_logit = graph.add_node("Sub", min_proposal_logit, voting.LOGIT_MARGIN)
    candidates = write_heads(graph, feature_maps, network, min_voter_logit)
    detections = voting.write_voting(graph, write_nms(graph, candidates, min_proposal_logit, metadata), candidates)
    if network.refiner:
        rois = None if calibration is None else _crop_calibration_rois(network, calibration)
        detections = write_nms(graph, write_refinement(graph, detections, network.refiner, rois), min_logit, metadata)
    if network.large_face_head:
        write_large_face_head(graph, feature_maps[-1], network.large_face_head, min_logit)
    return detections


@torch.no_grad()
def _crop_calibration_rois(network: Spot, images: Tensor) -> Tensor:
    """Return the RoI crops (K, 64, 64, 3) of the highest-scoring large boxes in `images`."""
    logits, boxes, _ = network.generate_anchors(*images.shape[1:3]).decode(network(images))
    is_large = (boxes[..., 2:] - boxes[..., :2]).prod(2) > MIN_FACE_SIZE**2
    selected = (logits + 100 * is_large).flatten().argsort(descending=True)[:_CALIBRATION_ROI_COUNT]
    return crop_rois(images, selected // logits.shape[1], boxes.flatten(0, 1)[selected])
