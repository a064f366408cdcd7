"""The teacher that labels training images: a ConvNeXt backbone (Liu et al., 2022) with a feature pyramid.

It is never exported. The backbone's tensor names are those of timm's checkpoints.
"""

from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from facespot.errors import ModelError, TrainingError
from facespot.networks.blocks import ConvNorm, ConvRelu
from facespot.networks.catalog import PATCH_SIZE, ConvNextConfig
from facespot.networks.network import Network, Stage
from facespot.networks.spot import STRIDES, build_cell_heads, build_cell_levels

_IMAGENET_MEAN = (123.675, 116.28, 103.53)
_IMAGENET_STD = (58.395, 57.12, 57.375)
_DROP_PATH_PROBABILITY = 0.05


class ChannelNorm(nn.LayerNorm):
    """A layer norm over the channels of (N, C, H, W)."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).to(features.dtype).permute(0, 3, 1, 2)


class ConvNextBlock(nn.Module):
    """A depthwise 7 x 7 convolution and an MLP, added to their input with stochastic depth."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv_dw = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = ChannelNorm(width)
        self.mlp = nn.Sequential(
            OrderedDict(fc1=nn.Linear(width, 4 * width), act=nn.GELU(), fc2=nn.Linear(4 * width, width))
        )
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, features: Tensor) -> Tensor:
        scale: Tensor = self.gamma
        if self.training:
            is_kept = torch.rand(len(features), 1, 1, 1, device=features.device) > _DROP_PATH_PROBABILITY
            scale = scale * is_kept / (1 - _DROP_PATH_PROBABILITY)
        residual: Tensor = self.mlp(self.norm(self.conv_dw(features)).permute(0, 2, 3, 1))
        return features + (residual * scale.to(residual.dtype)).permute(0, 3, 1, 2)


class ConvNextBackbone(nn.Module):
    """Maps images (N, H, W, 3) to feature maps (N, C, H, W) at the strides 4, 8, 16 and 32."""

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(self, config: ConvNextConfig) -> None:
        super().__init__()
        self.register_buffer("pixel_mean", torch.tensor(_IMAGENET_MEAN), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(_IMAGENET_STD), persistent=False)
        widths = config.widths
        self.stem = nn.Sequential(nn.Conv2d(3, widths[0], PATCH_SIZE, PATCH_SIZE), ChannelNorm(widths[0]))
        self.stages = nn.ModuleList()
        for index, (width, block_count) in enumerate(zip(widths, config.block_counts, strict=True)):
            downsample = [ChannelNorm(widths[index - 1]), nn.Conv2d(widths[index - 1], width, 2, 2)] if index else []
            blocks = nn.Sequential(*(ConvNextBlock(width) for _ in range(block_count)))
            self.stages.append(nn.Sequential(OrderedDict(downsample=nn.Sequential(*downsample), blocks=blocks)))

    def forward(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.stem(((images - self.pixel_mean) / self.pixel_std).permute(0, 3, 1, 2))]
        for stage in self.stages:
            feature_maps.append(stage(feature_maps[-1]))
        return feature_maps[1:]


class ConvNextDetector(Network):
    """Has the cells and outputs of the spot family. The stride-4 features are added to the stride-8 level."""

    stride = STRIDES[-1]

    def __init__(self, config: ConvNextConfig) -> None:
        super().__init__(config)
        width = config.neck_width
        self.backbone = ConvNextBackbone(config)
        self.laterals = nn.ModuleList(
            nn.Sequential(ChannelNorm(input_width), ConvNorm(input_width, width, size, size))
            for input_width, size in zip(config.widths, (2, 1, 1, 1), strict=True)
        )
        self.upsample = nn.Upsample(scale_factor=2.0)
        self.necks = nn.ModuleList(nn.Sequential(nn.ReLU(), ConvNorm(width, width)) for _ in STRIDES)
        self.towers = nn.ModuleList(nn.Sequential(nn.ReLU(), ConvRelu(width, width)) for _ in STRIDES)
        self.heads = build_cell_heads([width] * len(STRIDES))
        self.levels = build_cell_levels()

    def extract_features(self, images: Tensor) -> list[Tensor]:
        finest, fine, medium, coarse = (
            lateral(features) for lateral, features in zip(self.laterals, self.backbone(images), strict=True)
        )
        coarse = self.necks[2](coarse)
        medium = self.necks[1](medium + self.upsample(coarse))
        fine = self.necks[0](finest + fine + self.upsample(medium))
        levels = (fine, medium, coarse)
        return [tower(level).permute(0, 2, 3, 1) for tower, level in zip(self.towers, levels, strict=True)]

    def get_stages(self) -> list[Stage]:
        raise TrainingError("a convnext network has no stages for hints training")


def build_pretrained_detector(tensors: Mapping[str, Tensor]) -> ConvNextDetector:
    """Build a detector with a random neck on the backbone in `tensors`, a timm ConvNeXt checkpoint of any size.

    Raises:
        ModelError: `tensors` is not such a checkpoint.
    """
    try:
        widths = [len(tensors[f"stages.{stage}.blocks.0.gamma"]) for stage in range(4)]
        block_counts = [
            sum(name.startswith(f"stages.{stage}.") and name.endswith(".gamma") for name in tensors)
            for stage in range(4)
        ]
        network = ConvNextDetector(ConvNextConfig(tuple(widths), tuple(block_counts)))
        network.backbone.load_state_dict({name: tensors[name] for name in network.backbone.state_dict()})
    except (KeyError, RuntimeError) as error:
        raise ModelError(f"the backbone is not a timm ConvNeXt (v1) checkpoint: {error!r}") from error
    return network
