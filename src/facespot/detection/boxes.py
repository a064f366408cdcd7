"""Operations on boxes in xyxy format (x1, y1, x2, y2). Inputs are not validated.

A shape of (..., 4) means that the function takes one box or an array of boxes.
"""

import numpy as np

from facespot.arrays import BoolArray, FloatArray


def get_box_sizes(boxes: FloatArray) -> FloatArray:
    """Return the widths and heights (..., 2) of `boxes` (..., 4)."""
    return boxes[..., 2:] - boxes[..., :2]


def get_box_centers(boxes: FloatArray) -> FloatArray:
    """Return the centers (..., 2) of `boxes` (..., 4)."""
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def get_enclosing_box(boxes: FloatArray) -> FloatArray:
    """Return the smallest box (4,) that contains all of `boxes` (N, 4), with N >= 1."""
    return np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])


def compute_box_areas(boxes: FloatArray) -> FloatArray:
    """Return the areas (N,) of `boxes` (N, 4)."""
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def compute_intersections(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the pairwise intersection areas (N, M) of `first` (N, 4) and `second` (M, 4)."""
    width = np.minimum(first[:, 2, None], second[:, 2]) - np.maximum(first[:, 0, None], second[:, 0])
    height = np.minimum(first[:, 3, None], second[:, 3]) - np.maximum(first[:, 1, None], second[:, 1])
    intersections: FloatArray = np.maximum(width, 0) * np.maximum(height, 0)
    return intersections


def compute_iou(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the pairwise intersection over union (N, M) of `first` (N, 4) and `second` (M, 4)."""
    intersections = compute_intersections(first, second)
    unions = compute_box_areas(first)[:, None] + compute_box_areas(second) - intersections
    iou: FloatArray = intersections / np.maximum(unions, 1e-9)
    return iou


def is_empty_box(boxes: FloatArray) -> BoolArray:
    """Return a mask (N,) of the `boxes` (N, 4) whose width or height is not positive, or is NaN."""
    return ~((boxes[:, 2] > boxes[:, 0]) & (boxes[:, 3] > boxes[:, 1]))


def contains_point(boxes: FloatArray, point: FloatArray) -> BoolArray:
    """Return a mask (N,) of the `boxes` (N, 4) that contain `point` (2,), edges included."""
    return np.asarray(((boxes[:, :2] <= point) & (point <= boxes[:, 2:])).all(axis=1))


def clip_boxes(boxes: FloatArray, width: float, height: float) -> FloatArray:
    """Return `boxes` (..., 4) clipped to an image of `width` x `height`."""
    clipped: FloatArray = np.minimum(np.maximum(boxes, 0), np.array((width, height, width, height), boxes.dtype))
    return clipped


def expand_boxes(boxes: FloatArray, padding: FloatArray) -> FloatArray:
    """Return `boxes` (..., 4) with each edge moved outward by `padding`: (..., 2) for x and y, or (..., 1) for both."""
    return np.concatenate([boxes[..., :2] - padding, boxes[..., 2:] + padding], axis=-1)


def round_boxes_outward(boxes: FloatArray) -> FloatArray:
    """Return the smallest boxes with integer coordinates that contain `boxes` (..., 4)."""
    return np.concatenate([np.floor(boxes[..., :2]), np.ceil(boxes[..., 2:])], axis=-1)


def sort_box_corners(boxes: FloatArray) -> FloatArray:
    """Return xyxy boxes (N, 4) from any two opposite corners (N, 4)."""
    return np.sort(boxes.reshape(-1, 2, 2), axis=1).reshape(-1, 4)


def xywh_to_xyxy(boxes: FloatArray) -> FloatArray:
    """Convert (..., 4) from top-left corner and size. Columns after the fourth are dropped."""
    return np.concatenate([boxes[..., :2], boxes[..., :2] + boxes[..., 2:4]], axis=-1)


def xyxy_to_xywh(boxes: FloatArray) -> FloatArray:
    """Convert (..., 4) to top-left corner and size."""
    return np.concatenate([boxes[..., :2], get_box_sizes(boxes)], axis=-1)


def cxcywh_to_xyxy(boxes: FloatArray) -> FloatArray:
    """Convert (..., 4) from center and size."""
    half_sizes = boxes[..., 2:] / 2
    return np.concatenate([boxes[..., :2] - half_sizes, boxes[..., :2] + half_sizes], axis=-1)


def xyxy_to_cxcywh(boxes: FloatArray) -> FloatArray:
    """Convert (..., 4) to center and size."""
    return np.concatenate([get_box_centers(boxes), get_box_sizes(boxes)], axis=-1)
