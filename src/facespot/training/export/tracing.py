"""A network's backbone and neck, traced to a graph of plain layers for calibration and export."""

import copy
import operator

import torch
from torch import Tensor, fx, nn
from torch.nn import functional
from torch.nn.utils import fuse_conv_bn_eval

from facespot.networks.blocks import ConvNorm, ConvRelu, PatchStem, PixelStem, normalize_pixels
from facespot.networks.catalog import PATCH_SIZE
from facespot.networks.faceboxes import CRelu, SqueezeExcite
from facespot.networks.network import Network
from facespot.networks.refiner import Refiner
from facespot.networks.yolo import NEGATIVE_SLOPE, ConvLeaky, EdgePool


class Layer(nn.Module):
    """A convolution with its batch norm folded in, and an optional ReLU. `pads` are top, left, bottom and right."""

    def __init__(
        self, weight: Tensor, bias: Tensor, strides: tuple[int, ...], pads: tuple[int, ...], relu: bool
    ) -> None:
        super().__init__()
        self.weight = weight
        self.bias = bias
        self.strides = strides
        self.pads = pads
        self.relu = relu

    def pad(self, features: Tensor) -> Tensor:
        top, left, bottom, right = self.pads
        return functional.pad(features, (left, right, top, bottom))

    def convolve(self, features: Tensor, weight: Tensor) -> Tensor:
        return functional.conv2d(self.pad(features), weight, None, self.strides)

    def forward(self, features: Tensor) -> Tensor:
        result = self.convolve(features, self.weight).add_(self.bias[:, None, None])
        return result.relu_() if self.relu else result


class Patches(nn.Module):
    """Views an image as groups of four pixels with 12 channels, since int8 kernels need a multiple of 4."""

    def forward(self, images: Tensor) -> Tensor:
        return normalize_pixels(images.reshape(*images.shape[:2], -1, 3 * PATCH_SIZE).permute(0, 3, 1, 2))


class Regroup(nn.Module):
    """Reshapes each row to `channels` channels, changing its width accordingly."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.channels = channels

    def forward(self, features: Tensor) -> Tensor:
        batch_size, _, height, _ = features.shape
        return features.permute(0, 2, 3, 1).reshape(batch_size, height, -1, self.channels).permute(0, 3, 1, 2)


_DATA_MOVEMENT_MODULES = (Regroup, nn.Upsample, nn.MaxPool2d, EdgePool)
_COMPUTE_MODULES = (Layer, Patches, SqueezeExcite, nn.AvgPool2d, nn.LeakyReLU)


class _FeatureExtractor(nn.Module):
    def __init__(self, network: Network | Refiner) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor) -> list[Tensor]:
        return self.network.extract_features(images)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return isinstance(module, _DATA_MOVEMENT_MODULES + _COMPUTE_MODULES)


def trace_feature_extractor(network: Network | Refiner) -> fx.GraphModule:
    """Return a traced copy of `network.extract_features`, with the batch norms folded."""
    root = _FeatureExtractor(copy.deepcopy(network).cpu().eval().requires_grad_(False))
    _fold_modules(root)
    return fx.GraphModule(root, _Tracer().trace(root))


def get_module(node: fx.Node) -> nn.Module | None:
    """Return the module that `node` calls, or None if it calls none."""
    owner = node.graph.owning_module
    return owner.get_submodule(str(node.target)) if owner is not None and node.op == "call_module" else None


def is_sum(node: fx.Node) -> bool:
    return node.target is operator.add


def is_relu(node: fx.Node) -> bool:
    return node.target is functional.relu


def is_data_movement(node: fx.Node) -> bool:
    """Return whether every output value of `node` is one of its input values."""
    return node.target == "permute" or isinstance(get_module(node), _DATA_MOVEMENT_MODULES)


def _fold_modules(parent: nn.Module) -> None:
    for name, child in parent.named_children():
        if isinstance(child, PatchStem):
            setattr(parent, name, nn.Sequential(Patches(), _convert_patch_embedding(_fold_batch_norm(child.embed))))
        elif isinstance(child, PixelStem):
            setattr(parent, name, nn.Sequential(Patches(), *_pack_positions(child.first_conv)))
        elif isinstance(child, ConvLeaky) and child.has_few_channels:
            setattr(
                parent,
                name,
                nn.Sequential(Regroup(PATCH_SIZE * _fold_batch_norm(child).weight.shape[1]), *_pack_positions(child)),
            )
        elif isinstance(child, ConvLeaky):
            setattr(parent, name, nn.Sequential(_fold_batch_norm(child), child[2], nn.LeakyReLU(NEGATIVE_SLOPE)))
        elif isinstance(child, ConvNorm):
            setattr(parent, name, _fold_batch_norm(child))
        else:
            _fold_modules(child)


def _fold_batch_norm(block: ConvNorm) -> Layer:
    conv = block[0]
    norm = block[1]
    assert isinstance(conv, nn.Conv2d)
    assert isinstance(norm, nn.BatchNorm2d)
    weight, bias = (tensor.data for tensor in fuse_conv_bn_eval(conv, norm).parameters())
    if isinstance(block, CRelu):
        weight = torch.cat([weight, -weight])
        bias = torch.cat([bias, -bias])
    relu = isinstance(block, ConvRelu) and not isinstance(block, ConvLeaky)
    return Layer(weight, bias, conv.stride, (int(conv.padding[0]),) * 4, relu)


def _convert_patch_embedding(embed: Layer) -> Layer:
    """Express the patch embedding as a convolution over four rows of `Patches`."""
    weight = embed.weight.reshape(-1, PATCH_SIZE, 3 * PATCH_SIZE).transpose(1, 2)[..., None]
    return Layer(weight.contiguous(), embed.bias, (PATCH_SIZE, 1), embed.pads, embed.relu)


def _pack_positions(block: ConvNorm) -> list[nn.Module]:
    """Rewrite a block with few channels to read four positions as one, since kernels for few channels are slow.

    The block has stride 4, or stride 1 and a pool. With a pool, each group outputs all four positions, ordered so
    that the pool reduces two pairs at once.
    """
    folded = _fold_batch_norm(block)
    has_pool = isinstance(block, ConvLeaky)
    starts = (0, 2, 1, 3) if has_pool else (0,)
    radius = folded.pads[0]
    groups = 2 + (starts[-1] + radius) // PATCH_SIZE  # including the group to the left
    rows = folded.weight.permute(0, 2, 3, 1)
    shifted = [
        functional.pad(rows, (0, 0, PATCH_SIZE + x - radius, (groups - 1) * PATCH_SIZE - x - radius - 1))
        for x in starts
    ]
    weight = torch.cat(shifted).reshape(len(starts) * len(rows), rows.shape[1], groups, -1).permute(0, 3, 1, 2)
    pads = (radius, 1, radius, groups - 2)
    layer = Layer(weight.contiguous(), folded.bias.repeat(len(starts)), (folded.strides[0], 1), pads, folded.relu)
    if not has_pool:
        return [layer]
    return [layer, Regroup(2 * block.width), block[2], Regroup(block.width), nn.LeakyReLU(NEGATIVE_SLOPE)]
