import numpy as np
import pytest
import torch
from torch import fx, nn

from facespot.training.export.quantize import (
    ActivationQuantization,
    calibrate_activation,
    quantize_extractor,
    round_with_error_feedback,
)
from facespot.training.export.tracing import Layer, Patches


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_round_quantizes_and_saturates():
    quantization = ActivationQuantization(np.float32(0.5), np.uint8(10))
    assert quantization.round(torch.tensor([-9, -0.3, 0, 1.2, 500])).tolist() == [-5, -0.5, 0, 1, 122.5]


@pytest.mark.parametrize(("low", "high", "zero_point"), [(0, 6, 0), (-1, 3, 64)])
def test_calibrate_activation_covers_a_uniform_range(low, high, zero_point):
    quantization = calibrate_activation(torch.linspace(low, high, 10_000))
    assert (quantization.scale, quantization.zero_point) == (pytest.approx((high - low) / 255), zero_point)


def test_calibrate_activation_clips_a_rare_outlier():
    values = torch.cat([torch.rand(1_000_000), torch.tensor([4.0])])
    assert 1 <= 255 * calibrate_activation(values).scale < 3


def test_error_feedback_beats_nearest_rounding_on_correlated_inputs():
    inputs = torch.randn(150, 10) @ torch.randn(10, 2000) + 0.1 * torch.randn(150, 2000)
    weight = 120 * torch.rand(8, 150) - 60
    levels = round_with_error_feedback(weight, inputs.cov().double())
    assert torch.equal(levels, levels.round().clamp(-63, 63))
    assert ((levels - weight) @ inputs).std() < 0.35 * ((weight.round() - weight) @ inputs).std()


def test_quantized_layer_has_seven_bit_weights_and_an_unbiased_output():
    layer = Layer(
        torch.randn(6, 12, 3, 3) * torch.logspace(-2, 0, 6)[:, None, None, None],
        torch.randn(6),
        (1, 1),
        (0,) * 4,
        False,
    )
    graph = fx.Graph()
    graph.output(graph.call_module("1", (graph.call_module("0", (graph.placeholder("images"),)),)))
    extractor = fx.GraphModule(nn.Sequential(Patches(), layer), graph)
    images = torch.randint(180, 256, (4, 32, 64, 3), dtype=torch.uint8)
    [kernel] = quantize_extractor(extractor, images).kernels.values()
    assert np.abs(kernel.weight).max(axis=(1, 2, 3)).tolist() == pytest.approx([63] * 6, abs=1)
    assert np.abs(kernel.weight).max() <= 63

    accumulators = layer.convolve(64 * Patches()(images), torch.from_numpy(kernel.weight).float())
    output = (accumulators + torch.from_numpy(kernel.bias)[:, None, None]) * torch.from_numpy(kernel.scales / 64)[
        :, None, None
    ]
    expected = extractor(images)
    relative_errors = (output - expected) / expected.std((0, 2, 3), keepdim=True)
    assert relative_errors.std((0, 2, 3)).max() < 0.03
    assert relative_errors.mean((0, 2, 3)).abs().max() < 1e-3
