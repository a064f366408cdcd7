"""Elementwise operations on xyxy box tensors (..., 4). They avoid `prod`, whose gradient synchronizes with the host."""

from torch import Tensor


def get_centers(boxes: Tensor) -> Tensor:
    """Return the centers (..., 2)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_extents(boxes: Tensor) -> Tensor:
    """Return the widths and heights (..., 2)."""
    return boxes[..., 2:] - boxes[..., :2]


def compute_areas(boxes: Tensor) -> Tensor:
    """Return the areas (...)."""
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def compute_paired_iou(first: Tensor, second: Tensor) -> Tensor:
    """Return the IoU (...) of two broadcastable tensors."""
    width = first[..., 2].minimum(second[..., 2]) - first[..., 0].maximum(second[..., 0])
    height = first[..., 3].minimum(second[..., 3]) - first[..., 1].maximum(second[..., 1])
    intersection = width.relu() * height.relu()
    return intersection / (compute_areas(first) + compute_areas(second) - intersection + 1e-6)


def compute_center_penalty(first: Tensor, second: Tensor) -> Tensor:
    """Return DIoU's penalty (...): the centers' squared distance over the enclosing box's squared diagonal."""
    enclosing_size = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    return (get_centers(first) - get_centers(second)).square().sum(-1) / (enclosing_size.square().sum(-1) + 1e-6)
