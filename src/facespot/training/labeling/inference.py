"""Batched detection with a PyTorch network, in three views of each image."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from facespot.arrays import FloatArray, ImageArray
from facespot.datasets.annotations import LabeledImage
from facespot.imaging.read import read_image
from facespot.networks.network import Network
from facespot.parallel import count_usable_cpus, map_in_order
from facespot.training.data.labels import MIRRORED_LANDMARKS
from facespot.training.data.store import to_device
from facespot.training.precision import get_autocast_dtype, use_autocast
from facespot.training.tasks.boxes import compute_paired_iou

VIEWS = ((1, False), (2, True), (4, False))  # each view's downscale factor, and whether it is mirrored
# Input sizes as (width, height). There are few, since cuDNN takes about 0.2 s to plan each new shape.
_INPUT_SIZES = ((768, 512), (512, 768), (640, 640))
_DENSE_INPUT_SIZES = ((1280, 896), (896, 1280))
_SMALL_INPUT_SIZES = ((384, 384),)
_MAX_SMALL_LONG_EDGE = 260
_MAX_SCALE_FACTOR = 1.7
_MIN_SCORE = 0.1
_MAX_CANDIDATE_COUNT = 1536
_VOTING_IOU = 0.6
_NMS_ITERATION_COUNT = 4
_GPU_BATCH_PIXELS = 12_000_000


class ViewDetections(NamedTuple):
    """The detections in all views of one image."""

    image: LabeledImage
    image_size: tuple[int, int]  # width and height
    scale_factors: FloatArray  # (3,), from the image to each view
    views: list[FloatArray]  # for each view, (K, 15): score, xyxy box and landmarks, in the image's pixels


class _Input(NamedTuple):
    image: LabeledImage
    image_size: tuple[int, int]
    scale_factor: float
    padded_image: ImageArray


def detect_in_views(
    network: Network, images: Iterable[tuple[LabeledImage, bool]], device: torch.device
) -> Iterator[ViewDetections]:
    """Run `network` on each view of each image. The results are grouped by input size, not in the order of `images`.

    Args:
        network: In evaluation mode, on `device`.
        images: Each image, and whether it is dense: has many tiny faces, and so gets a larger input size.
        device: Where the network runs. On a GPU, images are batched.
    """
    pending: dict[tuple[int, int], list[_Input]] = defaultdict(list)

    def get_batch_size(input_size: tuple[int, int]) -> int:
        return _GPU_BATCH_PIXELS // (input_size[0] * input_size[1]) if device.type == "cuda" else 1

    for item in map_in_order(_prepare_input, images, count_usable_cpus()):
        input_size = (item.padded_image.shape[1], item.padded_image.shape[0])
        pending[input_size].append(item)
        if len(pending[input_size]) == get_batch_size(input_size):
            yield from _detect_batch(network, pending.pop(input_size), device)
    for batch in pending.values():
        yield from _detect_batch(network, batch, device)


def _prepare_input(item: tuple[LabeledImage, bool]) -> _Input:
    """Decode the image, and scale and pad it to the input size that it fills best."""
    image, is_dense = item
    decoded = Image.fromarray(read_image(image.source))
    input_sizes = _DENSE_INPUT_SIZES if is_dense else _INPUT_SIZES
    sizes = np.array(_SMALL_INPUT_SIZES if max(decoded.size) <= _MAX_SMALL_LONG_EDGE else input_sizes)
    scale_factors = (sizes / decoded.size).min(axis=1)
    input_width, input_height = sizes[scale_factors.argmax()]
    scale_factor = min(float(scale_factors.max()), _MAX_SCALE_FACTOR)
    width, height = (max(1, int(length * scale_factor + 1e-6)) for length in decoded.size)
    # The source box keeps the scale factor exact on both axes.
    box = (0, 0, min(width / scale_factor, decoded.width), min(height / scale_factor, decoded.height))
    padded_image = np.zeros((input_height, input_width, 3), np.uint8)
    padded_image[:height, :width] = decoded.resize((width, height), Image.Resampling.BILINEAR, box)
    return _Input(image, decoded.size, scale_factor, padded_image)


@torch.no_grad()
def _detect_batch(network: Network, batch: list[_Input], device: torch.device) -> list[ViewDetections]:
    pixels = to_device(np.stack([item.padded_image for item in batch]), device).permute(0, 3, 1, 2).float()
    views = []
    for factor, is_mirrored in VIEWS:
        view = functional.avg_pool2d(pixels, factor).permute(0, 2, 3, 1)
        with use_autocast(device, get_autocast_dtype(device)):
            raw = network(view.flip(2) if is_mirrored else view)
        height, width = view.shape[1:3]
        logits, boxes, landmarks = network.generate_anchors(height, width).to(device).decode(raw.float())
        if is_mirrored:
            boxes = boxes[..., [2, 1, 0, 3]]
            landmarks = landmarks[:, :, MIRRORED_LANDMARKS]
        coordinates = torch.cat([boxes, landmarks.flatten(2)], 2)
        if is_mirrored:
            coordinates[..., ::2] = width - coordinates[..., ::2]
        rows = torch.cat([logits.sigmoid()[..., None], factor * coordinates], 2)
        views.append(suppress_and_vote(_select_candidates(rows), network.nms_iou_threshold).cpu().numpy())

    results = []
    for item, item_views in zip(batch, zip(*views, strict=True), strict=True):
        divisors = np.array([1] + [item.scale_factor] * 14, np.float32)
        detections = [rows[rows[:, 0] > _MIN_SCORE] / divisors for rows in item_views]
        scale_factors = item.scale_factor / np.array([factor for factor, _ in VIEWS])
        results.append(ViewDetections(item.image, item.image_size, scale_factors, detections))
    return results


def _select_candidates(rows: Tensor) -> Tensor:
    """Return the highest-scoring of `rows` (N, anchors, 15), as many per image as the busiest image needs."""
    count = int((rows[..., 0] > _MIN_SCORE).sum(1).max().clamp(1, _MAX_CANDIDATE_COUNT))
    return rows.take_along_dim(rows[..., :1].topk(count, dim=1).indices, 1)


def suppress_and_vote(rows: Tensor, iou_threshold: float) -> Tensor:
    """Apply Cluster-NMS (Zheng et al., 2020), which converges to greedy NMS, and box voting.

    Args:
        rows: (N, K, 15): score, box and landmarks, by descending score.
        iou_threshold: The lower-scoring of two boxes with a higher IoU is suppressed.

    Returns:
        (N, K, 15). A suppressed row has a score of 0. Coordinates are means of the overlapping rows.
    """
    iou = compute_paired_iou(rows[:, :, None, 1:5], rows[:, None, :, 1:5])
    suppresses = (iou > iou_threshold).triu(1)
    is_kept = torch.ones_like(rows[..., :1], dtype=torch.bool)
    for _ in range(_NMS_ITERATION_COUNT):
        is_kept = ~(suppresses & is_kept).any(1)[..., None]
    votes = (iou > _VOTING_IOU) * rows[:, None, :, 0].square()
    return torch.cat([rows[..., :1] * is_kept, votes @ rows[..., 1:] / votes.sum(2, keepdim=True).clamp(min=1e-12)], 2)
