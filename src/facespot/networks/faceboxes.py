"""FaceBoxes (Zhang et al., 2017) and Multi-Task FaceBoxes (Qi et al., 2020): one network with four options."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.networks.anchors import Anchors, Level
from facespot.networks.blocks import ConvRelu, PixelStem
from facespot.networks.catalog import VECTOR_SIZE, FaceBoxesConfig
from facespot.networks.network import Network, Stage

_ANCHOR_SIZES = {32: (32, 64, 128), 64: (256,), 128: (512,)}  # by stride
_CENTER_VARIANCE = 0.1
_SIZE_VARIANCE = 0.2


class CRelu(ConvRelu):
    """Concatenated ReLU: rectifies the output and its negation, which doubles the channels."""

    def activate(self, features: Tensor) -> Tensor:
        return functional.relu(torch.cat([features, -features], 1), inplace=True)


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from the spatial means of all channels."""

    def __init__(self, width: int, reduction: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(width, width // reduction)
        self.excite = nn.Linear(width // reduction, width)

    def forward(self, features: Tensor) -> Tensor:
        gate: Tensor = self.excite(self.squeeze(features.mean((2, 3))).relu()).sigmoid()
        return features * gate[..., None, None]


class Inception(nn.Module):
    """Four parallel branches of 32 channels each, concatenated."""

    def __init__(self) -> None:
        super().__init__()
        self.branch_1x1 = ConvRelu(128, 32, 1)
        self.branch_pool = nn.Sequential(nn.AvgPool2d(3, 1, 1), ConvRelu(128, 32, 1))
        self.branch_3x3 = nn.Sequential(ConvRelu(128, 24, 1), ConvRelu(24, 32))
        self.branch_double_3x3 = nn.Sequential(ConvRelu(128, 24, 1), ConvRelu(24, 32), ConvRelu(32, 32))

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([branch(features) for branch in self.children()], 1)


class Context(nn.Module):
    """From the second C.ReLU's output, at stride 16, to the first head's input, at stride 32."""

    def __init__(self, config: FaceBoxesConfig) -> None:
        super().__init__()
        self.fusion = config.fusion
        self.rapid_attention = _build_attention(config, 128, config.rapid_reduction)
        self.downsample = ConvRelu(128, 128, stride=2) if config.fusion else nn.MaxPool2d(3, 2, 1)
        self.inceptions = nn.Sequential(Inception(), Inception(), Inception())
        self.attention = _build_attention(config, 128, 16)
        self.upsample = nn.Upsample(scale_factor=2.0)
        self.pool = nn.MaxPool2d(3, 2, 1)

    def forward(self, shallow: Tensor) -> Tensor:
        shallow = self.rapid_attention(shallow)
        rapid = self.downsample(shallow)
        deep: Tensor = self.attention(self.inceptions(rapid))
        if self.fusion:
            deep = self.pool(self.upsample(rapid + deep) + shallow)
        return deep


class FaceBoxes(Network):
    """Each anchor outputs a background logit, a face logit, a box and, if configured, five landmarks."""

    nms_iou_threshold = 0.3

    def __init__(self, config: FaceBoxesConfig) -> None:
        super().__init__(config)
        self.stride = 64 if config.fusion else 32
        self.stem = nn.Sequential(
            PixelStem(CRelu(3, 24, 7, 4)), nn.MaxPool2d(3, 2, 1), _build_attention(config, 48, config.rapid_reduction)
        )
        self.second_conv = CRelu(48, 64, 5, 2)
        self.context = Context(config)
        self.reductions = nn.ModuleList([ConvRelu(128, 128, 1), ConvRelu(256, 128, 1)])
        self.stages = nn.ModuleList([ConvRelu(128, 256, stride=2), ConvRelu(128, 256, stride=2)])

        self.levels = [
            _build_level(stride, sizes, config.anchor_aspect_ratio) for stride, sizes in _ANCHOR_SIZES.items()
        ]
        identity = torch.eye(VECTOR_SIZE)[: VECTOR_SIZE if config.landmarks else 5]
        self.output_projection = torch.cat(
            [-identity[:1], identity]
        )  # a softmax over two logits is the sigmoid of their difference
        self.heads = nn.ModuleList(
            nn.Conv2d(width, len(level.anchors.scale) * len(self.output_projection), 3, padding=1)
            for width, level in zip((128, 256, 256), self.levels, strict=True)
        )
        for head in self.heads:
            nn.init.normal_(head.get_parameter("weight"), std=0.003)
            nn.init.zeros_(head.get_parameter("bias")).data[1 :: len(self.output_projection)] = -4.6

    def extract_features(self, images: Tensor) -> list[Tensor]:
        feature_maps = [self.context(self.second_conv(self.stem(images)))]
        for reduction_conv, downsample in zip(self.reductions, self.stages, strict=True):
            feature_maps.append(downsample(reduction_conv(feature_maps[-1])))
        return [level.permute(0, 2, 3, 1) for level in feature_maps]

    def get_stages(self) -> list[Stage]:
        reduction_conv = self.reductions[0]
        last_conv = self.stages[1]
        assert isinstance(reduction_conv, ConvRelu)
        assert isinstance(last_conv, ConvRelu)
        return [
            Stage("rapid", [self.stem], self.second_conv),
            Stage("inception", [self.context], reduction_conv),
            Stage("coarse", [self.stages[0], self.reductions[1]], last_conv),
        ]


def _build_attention(config: FaceBoxesConfig, width: int, reduction: int) -> nn.Module:
    return SqueezeExcite(width, reduction) if config.attention else nn.Sequential()


def _build_level(stride: int, sizes: tuple[int, ...], anchor_aspect_ratio: float) -> Level:
    """Space anchors a quarter of their size apart. Several of one size in a cell start at the cell's corner."""
    boxes = []
    for size in sizes:
        positions = range(0, stride, size // 4) if size // 4 < stride else [stride // 2]
        boxes += [(x, y, size * anchor_aspect_ratio, size) for y in positions for x in positions]
    centers, box_sizes = torch.tensor(boxes).chunk(2, 1)
    return Level(
        stride, Anchors.from_boxes(centers, box_sizes, _CENTER_VARIANCE * box_sizes, _SIZE_VARIANCE, box_sizes)
    )
