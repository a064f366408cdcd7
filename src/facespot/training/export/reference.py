"""The outputs that an exported model should give, computed with PyTorch."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from facespot.detection.metadata import ModelMetadata
from facespot.networks import refiner
from facespot.networks.anchors import Predictions
from facespot.networks.network import Network
from facespot.networks.spot import Spot
from facespot.training.export import voting
from facespot.training.tasks.boxes import compute_paired_iou

_POSTPROCESSED_ANCHOR_COUNT = 600


class Reference(NamedTuple):
    """PyTorch's results for one image.

    Attributes:
        detections: The result of the full postprocessing, by descending score.
        candidates: Every anchor's prediction, and the top anchors' after voting and after refinement. Each detection
            of a correct model is close to one of these, whichever way NMS breaks a near tie.
        large_face_logit: The large-face head's highest logit, or None without that head.
    """

    detections: Predictions
    candidates: Predictions
    large_face_logit: float | None


@torch.no_grad()
def compute_reference(network: Network, image: Tensor, metadata: ModelMetadata, min_score: float) -> Reference:
    """Run `network` and its postprocessing.

    Args:
        network: The network, in evaluation mode.
        image: uint8 (1, H, W, 3).
        metadata: The NMS settings.
        min_score: The threshold of `Reference.detections`, over 0 and under 1.
    """
    head_inputs: list[Tensor] = []
    with network.heads[-1].register_forward_pre_hook(lambda _, inputs: head_inputs.extend(inputs)):
        vectors = network.generate_anchors(*image.shape[1:3]).to_vectors(network(image)[0])
    vectors = vectors[vectors[:, 0].argsort(descending=True, stable=True)]
    min_logit = math.log(min_score / (1 - min_score))
    if not isinstance(network, Spot):
        detections = _apply_nms(vectors, min_logit, metadata)
        return Reference(Predictions.from_vectors(detections), Predictions.from_vectors(vectors), None)

    candidates = [vectors, _vote_boxes(vectors[:_POSTPROCESSED_ANCHOR_COUNT], vectors)]
    detections = _apply_nms(vectors, min_logit - (refiner.MAX_LOGIT_INCREASE if network.refiner else 0), metadata)
    detections[: voting.MAX_VOTED_COUNT] = _vote_boxes(detections[: voting.MAX_VOTED_COUNT], vectors)
    if network.refiner:
        candidates.append(_refine_vectors(candidates[-1], network.refiner, image))
        is_large = detections[:, 3:5].mean(1) > math.log(refiner.MIN_FACE_SIZE / 2)
        if len(selected := is_large.nonzero()[: refiner.MAX_FACE_COUNT, 0]):
            detections[selected] = _refine_vectors(detections[selected], network.refiner, image)
        detections = _apply_nms(detections, min_logit, metadata)
    head = network.large_face_head
    return Reference(
        Predictions.from_vectors(detections),
        Predictions.from_vectors(torch.cat([*candidates, detections])),
        float(head(head_inputs[0]).max()) if head else None,
    )


def _apply_nms(vectors: Tensor, min_logit: float, metadata: ModelMetadata) -> Tensor:
    remaining = vectors[vectors[:, 0] > min_logit]
    remaining = remaining[remaining[:, 0].argsort(descending=True, stable=True)][: metadata.max_candidates]
    boxes = Predictions.from_vectors(remaining).boxes
    indices = torch.arange(len(remaining))
    selected = []
    while len(indices):
        selected.append(int(indices[0]))
        indices = indices[1:][compute_paired_iou(boxes[indices[1:]], boxes[indices[0]]) <= metadata.nms_iou_threshold]
    return remaining[selected[: metadata.max_detections]]


def _vote_boxes(detections: Tensor, candidates: Tensor) -> Tensor:
    offsets = (candidates[:, 1:5] - detections[:, None, 1:5]).abs()
    center_distance = offsets[..., :2] / detections[:, None, 3:5].exp() / voting.CENTER_RADIUS
    distance = (center_distance + offsets[..., 2:] / voting.SIZE_RADIUS).sum(2)
    margins = (candidates[:, 0] - detections[:, :1] + voting.LOGIT_MARGIN).clamp(0, voting.LOGIT_MARGIN)
    weights = (1 - distance).relu() * margins
    return torch.cat([detections[:, :1], weights @ candidates[:, 1:] / weights.sum(1, keepdim=True)], 1)


def _refine_vectors(vectors: Tensor, second_stage: refiner.Refiner, image: Tensor) -> Tensor:
    batch_index = torch.zeros(len(vectors), dtype=torch.long)
    refined = second_stage.refine_boxes(image, batch_index, Predictions.from_vectors(vectors).boxes)
    delta = refiner.BLEND_RATIO * (refined.vectors - vectors)
    delta[:, 0].clamp_(max=refiner.MAX_LOGIT_INCREASE)
    return vectors + delta
