"""YOLOv2 without its passthrough, and YOLOv2-tiny, with five anchors and one class."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.networks.anchors import Anchors, Level
from facespot.networks.blocks import Block, ConvRelu, PixelStem
from facespot.networks.catalog import VECTOR_SIZE, YoloConfig, YoloLayer
from facespot.networks.network import Network, Stage

NEGATIVE_SLOPE = 0.1
_DEFAULT_ANCHORS = [(0.8 * height, height) for height in (16.0, 32.0, 64.0, 128.0, 256.0)]


class EdgePool(nn.Module):
    """A 2 x 2 max pool of stride 1, padded at the right and bottom so that the size is unchanged."""

    def forward(self, features: Tensor) -> Tensor:
        return functional.max_pool2d(features, 2, 1, 1)[..., 1:, 1:]


class ConvLeaky(ConvRelu):
    """A convolution, batch norm, optional max pool and leaky ReLU. Pooling first quarters the activation's work."""

    def __init__(self, input_channels: int, layer: YoloLayer) -> None:
        super().__init__(input_channels, layer.channels, layer.kernel_size)
        self.append((nn.Sequential(), EdgePool(), nn.MaxPool2d(2))[layer.pool_stride])
        self.has_few_channels = layer.layer_index <= 2 and layer.channels <= 16

    def forward_linear(self, features: Tensor) -> Tensor:
        result: Tensor = self[2](super().forward_linear(features))
        return result

    def activate(self, features: Tensor) -> Tensor:
        return functional.leaky_relu(features, NEGATIVE_SLOPE)


class Yolo(Network):
    """An anchor's outputs are x, y, w, h, objectness and the class, whose softmax is always 1."""

    stride = 32

    def __init__(self, config: YoloConfig) -> None:
        super().__init__(config)
        self._stage_indices = [[str(layer.layer_index) for layer in stage] for stage in config.stages]
        self.layers = nn.ModuleDict()
        input_channels = 3
        for layer in (layer for stage in config.stages for layer in stage):
            block = ConvLeaky(input_channels, layer)
            self.layers[str(layer.layer_index)] = block if layer.layer_index else PixelStem(block)
            input_channels = layer.channels
        self.heads = nn.ModuleList([nn.Linear(input_channels, 30)])
        nn.init.normal_(self.heads.get_parameter("0.weight"), std=0.01)
        nn.init.zeros_(self.heads.get_parameter("0.bias")).data[4::6] = -3.0

        self.output_projection = functional.pad(torch.eye(VECTOR_SIZE)[[1, 2, 3, 4, 0]], (0, 0, 0, 1))
        sizes = torch.tensor(config.anchors or _DEFAULT_ANCHORS, dtype=torch.float32)
        cell = torch.full_like(sizes, self.stride)
        self.levels = [Level(self.stride, Anchors.from_boxes(0 * cell, sizes, cell, 1, cell)._replace(bounded=True))]

    def extract_features(self, images: Tensor) -> list[Tensor]:
        for layer in self.layers.values():
            images = layer(images)
        return [images.permute(0, 2, 3, 1)]

    def get_stages(self) -> list[Stage]:
        stages = []
        for indices in self._stage_indices:
            *layers, end = (self.layers[index] for index in indices)
            assert isinstance(end, Block)
            stages.append(Stage(f"layers-{indices[0]}-{indices[-1]}", layers, end))
        return stages
