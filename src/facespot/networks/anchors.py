"""Anchors, and the decoding of raw outputs to pixels, shared by every family.

A raw vector has 15 values: a logit, a center, a size and five landmarks. `raw * scale + offset` gives the prediction
vector: the logit, the center, the logarithm of half the size, and the landmarks, in pixels.
"""

from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

IS_X = torch.tensor([0, 1, 0, 0, 0] + [1.0, 0] * 5)
IS_Y = IS_X.roll(1)
_MAX_LOG_SIZE = 8.0


class Predictions(NamedTuple):
    """Decoded predictions: `logits` (...), `boxes` (..., 4) as xyxy and `landmarks` (..., 5, 2), in pixels."""

    logits: Tensor
    boxes: Tensor
    landmarks: Tensor

    @classmethod
    def from_vectors(cls, vectors: Tensor) -> Self:
        """Convert prediction vectors (..., 15) to logits, boxes and landmarks."""
        center = vectors[..., 1:3]
        half_size = vectors[..., 3:5].clamp(max=_MAX_LOG_SIZE).exp()
        boxes = torch.cat([center - half_size, center + half_size], -1)
        return cls(vectors[..., 0], boxes, torch.unflatten(vectors[..., 5:], -1, (5, 2)))

    @property
    def vectors(self) -> Tensor:
        """The prediction vectors (..., 15)."""
        center = (self.boxes[..., :2] + self.boxes[..., 2:]) / 2
        half_size = (self.boxes[..., 2:] - self.boxes[..., :2]) / 2
        return torch.cat([self.logits[..., None], center, half_size.log(), self.landmarks.flatten(-2)], -1)


class Anchors(NamedTuple):
    """The affine map from raw vectors to prediction vectors.

    Attributes:
        scale: (anchors, 15).
        offset: (anchors, 15).
        bounded: Whether a raw center passes through a sigmoid first.
    """

    scale: Tensor
    offset: Tensor
    bounded: bool = False

    @classmethod
    def from_boxes(
        cls, centers: Tensor, sizes: Tensor, center_scale: Tensor, size_scale: float, landmark_scale: Tensor
    ) -> Self:
        """Create anchors from their boxes and the scale of each output.

        Args:
            centers: (anchors, 2), x and y in pixels.
            sizes: (anchors, 2), width and height in pixels.
            center_scale: (anchors, 2), pixels per unit of a raw center.
            size_scale: Change of the log size per unit of a raw size.
            landmark_scale: (anchors, 2), pixels per unit of a raw landmark.
        """
        ones = torch.ones_like(sizes)
        scale = torch.cat([ones[:, :1], center_scale, ones * size_scale, landmark_scale.tile(5)], 1)
        return cls(scale, torch.cat([0 * ones[:, :1], centers, (sizes / 2).log(), centers.tile(5)], 1))

    @property
    def boxes(self) -> Tensor:
        """The xyxy anchor boxes (anchors, 4), which raw outputs of zero decode to."""
        return self.decode(torch.zeros_like(self.scale)).boxes

    def to(self, device: torch.device) -> Self:
        """Return the anchors on `device`."""
        return self._replace(scale=self.scale.to(device), offset=self.offset.to(device))

    def to_vectors(self, raw: Tensor) -> Tensor:
        """Convert `raw` (..., anchors, 15) to prediction vectors of the same shape."""
        return self.bound_centers(raw) * self.scale + self.offset

    def decode(self, raw: Tensor) -> Predictions:
        """Convert `raw` (..., anchors, 15) to predictions in pixels."""
        return Predictions.from_vectors(self.to_vectors(raw))

    def encode(self, boxes: Tensor, landmarks: Tensor) -> Tensor:
        """Compute the regression targets, the inverse of `decode`.

        Args:
            boxes: (..., anchors, 4), xyxy in pixels.
            landmarks: (..., anchors, 5, 2), in pixels.

        Returns:
            (..., anchors, 14) raw vectors without the logit, as `bound_centers` returns them.
        """
        return ((Predictions(boxes[..., 0], boxes, landmarks).vectors - self.offset) / self.scale)[..., 1:]

    def bound_centers(self, raw: Tensor) -> Tensor:
        """Apply a sigmoid to the centers of `raw` (..., 15) if `bounded` is set."""
        return torch.cat([raw[..., :1], raw[..., 1:3].sigmoid(), raw[..., 3:]], -1) if self.bounded else raw


class Level(NamedTuple):
    """One head's stride, and the anchors of its top left cell."""

    stride: int
    anchors: Anchors


def tile_anchors(levels: Sequence[Level], height: int, width: int) -> Anchors:
    """Repeat each level's anchors over an image of `height` x `width` pixels.

    Returns:
        The anchors in the order of the network's outputs: by level, then row, then cell.
    """
    scales = []
    offsets = []
    for stride, anchors in levels:
        y, x = torch.cartesian_prod(torch.arange(0, height, stride), torch.arange(0, width, stride)).T[..., None, None]
        offsets.append((anchors.offset + x * IS_X + y * IS_Y).flatten(0, 1))
        scales.append(anchors.scale.repeat(len(x), 1))
    return Anchors(torch.cat(scales), torch.cat(offsets), levels[0].anchors.bounded)
