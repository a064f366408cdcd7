"""The interface that training, distillation and export require of every family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from facespot.networks.anchors import Anchors, Level, tile_anchors
from facespot.networks.blocks import Block
from facespot.networks.catalog import ModelConfig


class Stage(NamedTuple):
    """A section of the backbone: `layers`, then the block `end`. The first stage reads the images."""

    name: str
    layers: Sequence[nn.Module]
    end: Block

    def forward_linear(self, features: Tensor) -> Tensor:
        """Return the stage's pre-activation output (N, C, H, W)."""
        for layer in self.layers:
            features = layer(features)
        return self.end.forward_linear(features)


class Network(nn.Module, ABC):
    """Maps images (N, H, W, 3) with values in [0, 255] to raw vectors.

    Attributes:
        stride: H and W must be multiples of this.
        levels: The stride and anchors of each head.
        heads: For each level, a `Linear` or `Conv2d` whose outputs are grouped by anchor.
        output_projection: (outputs per anchor, 15), maps an anchor's outputs to a raw vector. None is the identity.
        nms_iou_threshold: NMS suppresses the lower-scoring of two boxes with a higher IoU.
    """

    stride: int
    levels: Sequence[Level]
    heads: nn.ModuleList
    output_projection: Tensor | None
    nms_iou_threshold: float = 0.4

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.register_buffer("output_projection", None, persistent=False)

    @abstractmethod
    def extract_features(self, images: Tensor) -> list[Tensor]:
        """Return the feature map (N, H / stride, W / stride, C) that each head reads."""

    @abstractmethod
    def get_stages(self) -> list[Stage]:
        """Return the backbone's stages for hints training. Each reads the activated output of the previous one."""

    @property
    def predicts_landmarks(self) -> bool:
        return self.output_projection is None or bool(self.output_projection[:, 5:].any())

    def generate_anchors(self, height: int, width: int) -> Anchors:
        """Return the anchors of an image of `height` x `width` pixels, in the order of the outputs."""
        return tile_anchors(self.levels, height, width)

    def forward(self, images: Tensor) -> Tensor:
        """Return the raw vectors (N, anchors, 15) of `images` (N, H, W, 3)."""
        return self.apply_heads(self.extract_features(images))

    def apply_heads(self, feature_maps: Sequence[Tensor]) -> Tensor:
        """Return the raw vectors (N, anchors, 15) for the result of `extract_features`."""
        outputs = [
            head(level) if isinstance(head, nn.Linear) else head(level.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            for head, level in zip(self.heads, feature_maps, strict=True)
        ]
        flat = torch.cat([level.flatten(1) for level in outputs], 1)
        if self.output_projection is None:
            return torch.unflatten(flat, 1, (-1, 15))
        with torch.autocast(flat.device.type, enabled=False):
            return torch.unflatten(flat.float(), 1, (-1, len(self.output_projection))) @ self.output_projection
