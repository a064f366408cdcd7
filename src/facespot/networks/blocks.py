"""Building blocks shared by the families."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.networks.catalog import PATCH_SIZE

PIXEL_MEAN = 128.0
PIXEL_STD = 64.0


def normalize_pixels(pixels: Tensor) -> Tensor:
    """Map `pixels` from [0, 255] to about [-2, 2], in the autocast dtype if autocast is enabled."""
    device = pixels.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else torch.float32
    return pixels.to(dtype, copy=True).sub_(PIXEL_MEAN).div_(PIXEL_STD)


class Block(nn.Module, ABC):
    """A module whose last linear operation has `width` channels and is followed by an activation."""

    width: int

    @abstractmethod
    def forward_linear(self, features: Tensor) -> Tensor:
        """Return the pre-activation output for `features` (N, C, H, W)."""

    def activate(self, features: Tensor) -> Tensor:
        """Apply the activation, possibly in place."""
        return functional.relu(features, inplace=True)

    def forward(self, features: Tensor) -> Tensor:
        return self.activate(self.forward_linear(features))


class ConvNorm(nn.Sequential):
    """A convolution and its batch norm, which export folds into one. An even kernel has no padding."""

    def __init__(self, input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(
                input_channels,
                output_channels,
                kernel_size,
                stride,
                kernel_size // 2 if kernel_size % 2 else 0,
                bias=False,
            ),
            nn.BatchNorm2d(output_channels, momentum=0.03),
        )
        self.width = output_channels


class ConvRelu(Block, ConvNorm):
    """A convolution, a batch norm and a ReLU."""

    def forward_linear(self, features: Tensor) -> Tensor:
        result: Tensor = self[1](self[0](features))
        return result


class Residual(Block):
    """Two 3 x 3 convolutions added to their input."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.first_conv = ConvRelu(width, width)
        self.second_conv = ConvNorm(width, width)
        nn.init.constant_(self.second_conv.get_parameter("1.weight"), 0.3)

    def forward_linear(self, features: Tensor) -> Tensor:
        result: Tensor = features + self.second_conv(self.first_conv(features))
        return result


class PatchStem(nn.Module):
    """Embeds each 4 x 4 patch of the images (N, H, W, 3)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = ConvRelu(3 * PATCH_SIZE * PATCH_SIZE, width, kernel_size=1)

    def forward(self, images: Tensor) -> Tensor:
        batch_size, height, width, _ = images.shape
        rows = images.reshape(batch_size, height // PATCH_SIZE, PATCH_SIZE, width // PATCH_SIZE, 3 * PATCH_SIZE)
        features: Tensor = self.embed(normalize_pixels(rows.transpose(2, 3).flatten(3).permute(0, 3, 1, 2)))
        return features


class PixelStem(nn.Module):
    """Normalizes the images (N, H, W, 3) for `first_conv`, whose zero padding is therefore gray."""

    def __init__(self, first_conv: ConvNorm) -> None:
        super().__init__()
        self.first_conv = first_conv

    def forward(self, images: Tensor) -> Tensor:
        features: Tensor = self.first_conv(normalize_pixels(images.permute(0, 3, 1, 2)))
        return features


def build_stage(input_channels: int, width: int, block_count: int) -> nn.Sequential:
    """Build a stride-2 convolution to `width` channels, followed by `block_count` residual blocks."""
    return nn.Sequential(ConvRelu(input_channels, width, stride=2), *(Residual(width) for _ in range(block_count)))
