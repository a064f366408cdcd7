"""Post-training int8 quantization: activation ranges, weight rounding with error feedback, and bias correction."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, fx
from torch.nn import functional

from facespot.networks.blocks import PIXEL_MEAN, PIXEL_STD
from facespot.training.export.tracing import Layer, Patches, get_module, is_data_movement, is_relu, is_sum

# Seven bits: processors without VNNI add pairs of products in 16 bits, which eight would silently overflow.
WEIGHT_LIMIT = 63
_COVARIANCE_SAMPLE_COUNT = 30_000
_BLOCK_SIZE = 64


class ActivationQuantization(NamedTuple):
    """A uint8 value q represents `scale * (q - zero_point)`."""

    scale: np.float32
    zero_point: np.uint8

    def round(self, values: Tensor) -> Tensor:
        """Return `values` quantized and dequantized."""
        scale = float(self.scale)
        zero_point = int(self.zero_point)
        return (values / scale).round_().clamp_(-zero_point, 255 - zero_point).mul_(scale)


class Kernel(NamedTuple):
    """A convolution's quantized parameters."""

    weight: NDArray[np.int8]
    scales: NDArray[np.float32]  # one for each output channel
    bias: NDArray[np.int32]


@dataclass
class Quantization:
    """The quantization of each activation and convolution, by node name."""

    activations: dict[str, ActivationQuantization] = field(default_factory=dict)
    kernels: dict[str, Kernel] = field(default_factory=dict)


@torch.no_grad()
def quantize_extractor(extractor: fx.GraphModule, images: Tensor) -> Quantization:
    """Calibrate the traced `extractor` on the uint8 `images` (N, H, W, 3), and return its int8 parameters."""
    calibration = _Calibration(extractor)
    calibration.run(_Pair(images, images))
    return calibration.result


class _Pair(NamedTuple):
    reference: Tensor
    quantized: Tensor


class _Calibration(fx.Interpreter):
    """Runs the float and int8 networks together, and fits each int8 layer to the float layer's output."""

    def __init__(self, extractor: fx.GraphModule) -> None:
        super().__init__(extractor)
        self.result = Quantization()

    def run_node(self, n: fx.Node) -> Any:
        if n.op in ("placeholder", "output"):
            return super().run_node(n)
        module = get_module(n)
        activations = self.result.activations
        source = n.all_input_nodes[0]
        reference = self._call_node(n, 0)
        if isinstance(module, Layer):
            self.result.kernels[n.name], quantized = _fit_layer(module, self.env[source], activations[source.name])
        else:
            quantized = self._call_node(n, 1)
        if is_sum(n) and all(map(is_relu, n.users)):
            return _Pair(reference, quantized)
        if isinstance(module, Patches):
            activations[n.name] = ActivationQuantization(np.float32(1 / PIXEL_STD), np.uint8(PIXEL_MEAN))
        else:
            activations[n.name] = activations[source.name] if is_data_movement(n) else calibrate_activation(reference)
        return _Pair(reference, activations[n.name].round(quantized))

    def _call_node(self, node: fx.Node, pair_index: int) -> Tensor:
        arguments = fx.map_arg(node.args, lambda source: self.env[source][pair_index])
        result: Tensor = getattr(self, node.op)(node.target, arguments, node.kwargs)
        return result


def calibrate_activation(values: Tensor) -> ActivationQuantization:
    """Return the quantization of `values` with the least squared error, which may clip outliers."""
    low = min(values.min().item(), 0.0)
    high = max(values.max().item(), 1e-6)
    counts = torch.histc(values, 4096, low, high)
    centers = low + (torch.arange(4096) + 0.5) * (high - low) / 4096

    def create_candidate(fraction: float) -> ActivationQuantization:
        return ActivationQuantization(
            np.float32(fraction * (high - low) / 255), np.uint8(round(-255 * low / (high - low)))
        )

    def compute_error(candidate: ActivationQuantization) -> float:
        return float(((candidate.round(centers) - centers).square() * counts).sum())

    return min((create_candidate(fraction / 20) for fraction in range(5, 21)), key=compute_error)


def _fit_layer(layer: Layer, inputs: _Pair, input_quantization: ActivationQuantization) -> tuple[Kernel, Tensor]:
    weight = layer.weight.flatten(1)
    scales = weight.abs().amax(1).clamp(min=1e-6) / WEIGHT_LIMIT
    levels = round_with_error_feedback(weight / scales[:, None], _compute_input_covariance(layer, inputs.quantized))
    levels = levels.reshape(layer.weight.shape)
    output = layer.convolve(inputs.quantized, levels * scales[:, None, None, None])
    # Bias correction: cancel the mean of the accumulated quantization error.
    bias_scale = scales * float(input_quantization.scale)
    target = layer.convolve(inputs.reference, layer.weight).mean((0, 2, 3)) + layer.bias
    bias = ((target - output.mean((0, 2, 3))) / bias_scale).round().clamp(-(2**30), 2**30)
    output += (bias * bias_scale)[:, None, None]
    kernel = Kernel(levels.numpy().astype(np.int8), scales.numpy(), bias.numpy().astype(np.int32))
    return kernel, output.relu_() if layer.relu else output


def _compute_input_covariance(layer: Layer, inputs: Tensor) -> Tensor:
    columns = []
    for image in inputs:
        windows = functional.unfold(layer.pad(image[None]), layer.weight.shape[2:], stride=layer.strides)[0]
        columns.append(windows[:, :: windows.shape[1] * len(inputs) // _COVARIANCE_SAMPLE_COUNT | 1].clone())
    return torch.cat(columns, 1).cov().double()


def round_with_error_feedback(weight: Tensor, covariance: Tensor) -> Tensor:
    """Round one column at a time, and compensate its error in the correlated columns (GPTQ, Frantar et al.).

    Args:
        weight: (outputs, inputs), in units of the weight scale.
        covariance: (inputs, inputs), float64, of the layer's inputs.

    Returns:
        Integer values (outputs, inputs) within `WEIGHT_LIMIT`, as float32.
    """
    damped = covariance + (0.01 * covariance.diag().mean() + 1e-9) * torch.eye(len(covariance))
    cholesky_factor = torch.linalg.cholesky(torch.linalg.inv(damped), upper=True).numpy()
    levels = weight.double().numpy().T.copy()
    errors = np.empty_like(levels)
    for start in range(0, len(levels), _BLOCK_SIZE):  # one matrix product applies a block's errors to later blocks
        end = start + _BLOCK_SIZE
        for column, row in enumerate(cholesky_factor[start:end], start):
            quantized = levels[column].round().clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)
            errors[column] = (levels[column] - quantized) / row[column]
            levels[column + 1 : end] -= np.outer(row[column + 1 : end], errors[column])
            levels[column] = quantized
        levels[end:] -= cholesky_factor[start:end, end:].T @ errors[start:end]
    return torch.from_numpy(levels.T).float()
