"""The spot family: plain 3 x 3 convolutions, sized by measured int8 latency, with one prediction per cell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from facespot.networks.anchors import Anchors, Level
from facespot.networks.blocks import Block, ConvNorm, ConvRelu, PatchStem, build_stage
from facespot.networks.catalog import VECTOR_SIZE, SpotConfig
from facespot.networks.network import Network, Stage
from facespot.networks.refiner import Refiner

STRIDES = (8, 16, 32)


def build_cell_heads(widths: Sequence[int]) -> nn.ModuleList:
    """Build a 1 x 1 head for each feature map of `widths` channels, with an initial score of 0.01."""
    heads = nn.ModuleList(nn.Linear(width, VECTOR_SIZE) for width in widths)
    for head in heads:
        nn.init.normal_(head.get_parameter("weight"), std=0.01)
        head.get_parameter("bias").data = torch.tensor([-4.6] + [0.0] * (VECTOR_SIZE - 1))
    return heads


def build_cell_levels() -> list[Level]:
    """Build the levels of `STRIDES`, with one prediction per cell, in units of the stride."""
    cells = [torch.full((1, 2), float(stride)) for stride in STRIDES]
    return [Level(int(cell[0, 0]), Anchors.from_boxes(cell / 2, 2 * cell, cell, 1, cell)) for cell in cells]


class Spot(Network):
    """A three-stage backbone, a top-down neck, and a 1 x 1 head at each stride.

    Attributes:
        refiner: The optional second stage for the larger faces.
        large_face_head: Optional. For each stride-32 cell, the logit that it lies in a face too large for the heads.
    """

    stride = STRIDES[-1]

    def __init__(self, config: SpotConfig) -> None:
        super().__init__(config)
        self.stem: nn.Module = PatchStem(config.stem_channels)
        self.stages = nn.ModuleList(
            map(build_stage, (config.stem_channels, *config.widths), config.widths, config.block_counts)
        )
        self.laterals = nn.ModuleList(map(ConvNorm, config.neck_channels[1:], config.widths, (1, 1)))
        self.upsample: nn.Module = nn.Upsample(scale_factor=2.0)
        self.necks = nn.ModuleList(map(ConvRelu, config.widths, config.neck_channels))
        self.heads = build_cell_heads(config.neck_channels)
        self.levels = build_cell_levels()
        self.refiner = Refiner() if config.refiner else None
        self.large_face_head = nn.Linear(config.neck_channels[-1], 1) if config.large_face_head else None
        self.reset_large_face_head()

    def reset_large_face_head(self) -> None:
        """Zero the large-face head's parameters, so that inference runs every pyramid level."""
        if self.large_face_head is not None:
            nn.init.zeros_(self.large_face_head.weight)
            nn.init.zeros_(self.large_face_head.bias)

    def extract_features(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(images)]
        for layers in self.stages:
            feature_maps.append(layers(feature_maps[-1]))
        levels = [self.necks[2](feature_maps[3])]
        for level in (1, 0):
            levels.insert(
                0, self.necks[level](feature_maps[level + 1] + self.upsample(self.laterals[level](levels[0])))
            )
        return [level.permute(0, 2, 3, 1) for level in levels]

    def get_stages(self) -> list[Stage]:
        stages: list[Stage] = []
        for stride, layers in zip(STRIDES, self.stages, strict=True):
            *body, end = layers.children()
            assert isinstance(end, Block)
            stages.append(Stage(f"stride-{stride}", body if stages else [self.stem, *body], end))
        return stages
