"""The model configs and the named architectures. Does not import PyTorch."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from facespot.errors import TrainingError

PATCH_SIZE = 4
VECTOR_SIZE = 15  # per anchor: one logit, four box values and ten landmark coordinates
ROI_SIZE = 64
REFINER_WIDTHS = (32, 64, 96, 128)


def _count_conv_norm_parameters(layers: Iterable[tuple[int, int]]) -> int:
    """Count the parameters of convolutions with batch norms, each given as (fan-in, output channels)."""
    return sum((fan_in + 2) * output_channels for fan_in, output_channels in layers)


def _list_stage_layers(fan_in: int, width: int, block_count: int) -> list[tuple[int, int]]:
    return [(9 * fan_in, width), *[(9 * width, width)] * 2 * block_count]


@dataclass(frozen=True)
class SpotConfig:
    """The model config of the spot family. Each tuple has one value for each of the strides 8, 16 and 32.

    Attributes:
        stem_channels: Channels of the patch embedding.
        widths: Channels of the backbone stages.
        block_counts: Residual blocks in the backbone stages.
        neck_channels: Channels of the neck.
        refiner: Whether the network has a second stage for the larger faces.
        large_face_head: Whether the network predicts when lower pyramid levels are needed.
    """

    family: ClassVar[str] = "spot"
    stem_channels: int = 32
    widths: tuple[int, int, int] = (48, 64, 96)
    block_counts: tuple[int, int, int] = (1, 2, 2)
    neck_channels: tuple[int, int, int] = (32, 64, 64)
    refiner: bool = False
    large_face_head: bool = False

    def __post_init__(self) -> None:
        if min(self.stem_channels, *self.widths, *self.neck_channels) < 1:
            raise TrainingError(
                "stem, widths and neck must be positive, "
                f"got {self.stem_channels}, {self.widths} and {self.neck_channels}"
            )

    @property
    def parameters(self) -> int:
        """The number of trainable parameters."""
        layers = [(3 * PATCH_SIZE**2, self.stem_channels), *zip(self.neck_channels[1:], self.widths, strict=False)]
        for fan_in, width, block_count, neck in zip(
            (self.stem_channels, *self.widths), self.widths, self.block_counts, self.neck_channels, strict=False
        ):
            layers += [*_list_stage_layers(fan_in, width, block_count), (9 * width, neck)]
        heads = list(self.neck_channels)
        if self.refiner:
            stem, fine, coarse, last = REFINER_WIDTHS
            layers += [
                (3 * PATCH_SIZE**2, stem),
                *_list_stage_layers(stem, fine, 1),
                *_list_stage_layers(fine, coarse, 1),
                (16 * coarse, last),
            ]
            heads.append(last)
        return (
            _count_conv_norm_parameters(layers)
            + sum((width + 1) * VECTOR_SIZE for width in heads)
            + (self.neck_channels[-1] + 1) * self.large_face_head
        )


@dataclass(frozen=True)
class FaceBoxesConfig:
    """The four modifications of Multi-Task FaceBoxes. The defaults give FaceBoxes.

    Attributes:
        attention: Squeeze-and-excitation, with `rapid_reduction` in the rapid layers and 16 after Inception.
        fusion: Sums of shallow and deep features.
        landmarks: Whether the heads predict landmarks.
        anchor_aspect_ratio: The anchors' width divided by their height.
    """

    family: ClassVar[str] = "faceboxes"
    attention: bool = False
    rapid_reduction: int = 6
    fusion: bool = False
    landmarks: bool = False
    anchor_aspect_ratio: float = 1.0

    def __post_init__(self) -> None:
        if not (1 <= self.rapid_reduction <= 48 and self.anchor_aspect_ratio > 0):
            raise TrainingError(
                "rapid_reduction must be from 1 to 48 and aspect positive, "
                f"got {self.rapid_reduction} and {self.anchor_aspect_ratio}"
            )

    @property
    def parameters(self) -> int:
        """The number of trainable parameters."""
        inception = [(128, 32), (128, 32), (128, 24), (9 * 24, 32), (128, 24), (9 * 24, 32), (9 * 32, 32)]
        layers = [(49 * 3, 24), (25 * 48, 64), *inception * 3, (128, 128), (9 * 128, 256), (256, 128), (9 * 128, 256)]
        heads = (16 if self.landmarks else 6) * (21 * (9 * 128 + 1) + 2 * (9 * 256 + 1))
        attention_layers = ((48, self.rapid_reduction), (128, self.rapid_reduction), (128, 16))
        attention = sum((2 * width + 1) * (width // reduction) + width for width, reduction in attention_layers)
        return _count_conv_norm_parameters(layers + [(9 * 128, 128)] * self.fusion) + heads + attention * self.attention


class YoloLayer(NamedTuple):
    """A convolution, its index in the paper's figure 1, and the stride of the 2 x 2 pool after it (0 for none)."""

    layer_index: int
    channels: int
    kernel_size: int
    pool_stride: int = 0


_YOLO_STAGES = (
    ((0, 32, 3, 2), (2, 64, 3, 2), (4, 128, 3), (5, 64, 1), (6, 128, 3, 2), (8, 256, 3), (9, 128, 1)),
    ((10, 256, 3, 2), (12, 512, 3), (13, 256, 1), (14, 512, 3), (15, 256, 1), (16, 512, 3, 2), (18, 1024, 3),
     (19, 512, 1)),
    ((20, 1024, 3), (21, 512, 1), (22, 1024, 3), (23, 1024, 3), (24, 1024, 3), (25, 1024, 3)),
)  # fmt: skip
_TINY_STAGES = (
    ((0, 16, 3, 2), (2, 32, 3, 2), (4, 64, 3, 2)),
    ((6, 128, 3, 2), (8, 256, 3, 2), (10, 512, 3, 1)),
    ((12, 1024, 3), (13, 1024, 3)),
)


@dataclass(frozen=True)
class YoloConfig:
    """YOLOv2 without its passthrough layer, or YOLOv2-tiny.

    Attributes:
        width_multiplier: Multiplies every layer's channels, which are then rounded to a multiple of 4.
        dropped_layers: Indices of layers to omit. A layer before a pool or at a stage boundary cannot be dropped.
        anchors: Five (width, height) pairs in pixels. If empty, training clusters them from its boxes.
    """

    family: ClassVar[str] = "yolo"
    tiny: bool = False
    width_multiplier: float = 1.0
    dropped_layers: tuple[int, ...] = ()
    anchors: tuple[tuple[float, float], ...] = ()

    def __post_init__(self) -> None:
        droppable = [layer.layer_index for stage in self._full_stages for layer in stage[:-1] if not layer.pool_stride]
        if not set(self.dropped_layers) <= set(droppable):
            raise TrainingError(f"only these layers can be dropped: {droppable}, got drop={self.dropped_layers}")
        if not 0 < self.width_multiplier <= 4:
            raise TrainingError(f"width must be over 0 and at most 4, got {self.width_multiplier}")
        if self.anchors and not (len(self.anchors) == 5 and min(map(min, self.anchors)) > 0):
            raise TrainingError(f"anchors must be five pairs of a positive width and height, got {self.anchors}")

    @property
    def _full_stages(self) -> list[list[YoloLayer]]:
        return [[YoloLayer(*layer) for layer in stage] for stage in (_TINY_STAGES if self.tiny else _YOLO_STAGES)]

    @property
    def stages(self) -> list[list[YoloLayer]]:
        """The layers of each stage, with `width_multiplier` and `dropped_layers` applied."""
        return [
            [
                layer._replace(channels=4 * max(1, round(layer.channels * self.width_multiplier / 4)))
                for layer in stage
                if layer.layer_index not in self.dropped_layers
            ]
            for stage in self._full_stages
        ]

    @property
    def parameters(self) -> int:
        """The number of trainable parameters."""
        layers = [layer for stage in self.stages for layer in stage]
        fan_in = [3, *(layer.channels for layer in layers)]
        sizes = ((count * layer.kernel_size**2, layer.channels) for count, layer in zip(fan_in, layers, strict=False))
        return _count_conv_norm_parameters(sizes) + (fan_in[-1] + 1) * 30


@dataclass(frozen=True)
class ConvNextConfig:
    """The model config of the labeling teacher. The defaults give ConvNeXt-T.

    Attributes:
        widths: Channels of the four backbone stages.
        block_counts: Blocks in those stages.
        neck_width: Channels of the feature pyramid.
    """

    family: ClassVar[str] = "convnext"
    widths: tuple[int, ...] = (96, 192, 384, 768)
    block_counts: tuple[int, ...] = (3, 3, 9, 3)
    neck_width: int = 160

    @property
    def parameters(self) -> int:
        """The number of trainable parameters."""
        neck = self.neck_width
        fan_ins = (3 * PATCH_SIZE**2, *(4 * width for width in self.widths))
        count = sum((fan_in + 1) * width for fan_in, width in zip(fan_ins, self.widths, strict=False))
        count += sum(
            (8 * width + 58) * width * blocks for width, blocks in zip(self.widths, self.block_counts, strict=True)
        )
        count += 2 * (self.widths[0] + sum(self.widths[:-1]) + sum(self.widths))  # the layer norms outside the blocks
        layers = [(fan_in, neck) for fan_in in (4 * self.widths[0], *self.widths[1:], *[9 * neck] * 6)]
        return count + _count_conv_norm_parameters(layers) + 3 * (neck + 1) * VECTOR_SIZE


ModelConfig = SpotConfig | FaceBoxesConfig | YoloConfig | ConvNextConfig
FAMILIES: dict[str, type[ModelConfig]] = {
    config_type.family: config_type for config_type in (SpotConfig, FaceBoxesConfig, YoloConfig, ConvNextConfig)
}
ARCHITECTURES: dict[str, ModelConfig] = {
    "spot": SpotConfig(refiner=True, large_face_head=True),
    "spot-small": SpotConfig(stem_channels=16, widths=(32, 48, 96), block_counts=(1, 2, 1), neck_channels=(32, 48, 48)),
    "spot-accurate": SpotConfig(64, (64, 128, 256), (2, 4, 2), (64, 128, 128), large_face_head=True),
    "spot-default": SpotConfig(32, (32, 64, 128), (1, 2, 1), (32, 64, 64), refiner=True, large_face_head=True),
    "spot-fast": SpotConfig(32, (32, 64, 64), (0, 1, 2), (32, 32, 64), large_face_head=True),
    "faceboxes": FaceBoxesConfig(),
    "multitask-faceboxes": FaceBoxesConfig(attention=True, fusion=True, landmarks=True, anchor_aspect_ratio=0.8),
    "yolo": YoloConfig(),
    "tiny-yolo": YoloConfig(tiny=True),
}
# These only label images, and cannot be exported.
TEACHER_ARCHITECTURES: dict[str, ModelConfig] = {"convnext": ConvNextConfig()}
