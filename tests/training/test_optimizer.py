import copy
import math
from dataclasses import replace

import pytest
import torch
from torch import nn

from facespot.training.optimizer import Muon, Optimizer, orthogonalize_matrices


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def create_module():
    return nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Linear(4, 2))


def apply_step(optimizer, learning_rate):
    optimizer.set_learning_rate(learning_rate)
    return optimizer.step()


def run_steps(module, optimizer, inputs):
    for batch in inputs:
        module(batch).square().sum().backward()
        apply_step(optimizer, 0.01)


@pytest.mark.parametrize("shape", [(2, 8, 32), (2, 32, 8)])
def test_orthogonalize_matrices_approximates_the_polar_factor(shape):
    matrices = torch.randn(shape) * torch.tensor([1e-3, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    singular_values = left.mT @ orthogonalize_matrices(matrices) @ right.mT
    diagonal = singular_values.diagonal(dim1=1, dim2=2)
    assert 0.6 < diagonal.min() <= diagonal.max() < 1.25
    assert (singular_values - diagonal.diag_embed()).abs().max() < 0.05


def test_muon_matches_pytorch_muon_on_flattened_kernels():
    kernels = [nn.Parameter(torch.randn(shape)) for shape in ((8, 4, 3, 3), (8, 4, 3, 3), (16, 4, 1, 1))]
    matrices = [nn.Parameter(kernel.detach().flatten(1).clone()) for kernel in kernels]
    optimizer = Muon(kernels, torch.tensor(0.1), 0.5)
    reference = torch.optim.Muon(matrices, 0.1, 0.5, adjust_lr_fn="match_rms_adamw")
    for _ in range(3):
        for kernel, matrix in zip(kernels, matrices, strict=True):
            kernel.grad = torch.randn_like(kernel)
            matrix.grad = kernel.grad.flatten(1).clone()
        optimizer.step()
        reference.step()
    for kernel, matrix in zip(kernels, matrices, strict=True):
        assert torch.allclose(kernel.flatten(1), matrix, atol=6e-3)  # the reference computes in bfloat16


def test_adamw_decays_matrices_but_not_biases(recipe):
    module = create_module()
    initial = copy.deepcopy(module)
    for parameter in module.parameters():
        parameter.grad = torch.ones_like(parameter)
    apply_step(Optimizer(module, replace(recipe, weight_decay=0.5), {}, 0), 0.1)
    assert torch.allclose(module[2].weight, 0.95 * initial[2].weight - 0.1, atol=1e-6)
    assert torch.allclose(module[2].bias, initial[2].bias - 0.1, atol=1e-6)
    assert all(parameter.grad is None for parameter in module.parameters())


def test_adam_layer_scales_select_adamw_and_its_rate(recipe):
    module = create_module().to(memory_format=torch.channels_last)
    initial = copy.deepcopy(module)
    for parameter in module.parameters():
        parameter.grad = torch.randn_like(parameter)
    signs = [parameter.grad.sign() for parameter in module.parameters()]
    recipe = replace(recipe, weight_decay=0.0, adam_lr_scale=0.5, adam_layer_scales={"0.*": 0.1})
    apply_step(Optimizer(module, recipe, {}, 0), 0.1)
    rates = (0.01, 0.01, 0.05, 0.05)
    for before, after, sign, rate in zip(initial.parameters(), module.parameters(), signs, rates, strict=True):
        assert torch.allclose(after, before - rate * sign, atol=1e-6)


def test_gradients_are_clipped_for_each_network(recipe):
    module = nn.ModuleDict({name: nn.Linear(1, 1, bias=False) for name in "ab"})
    for network, gradient in zip(module.values(), (10.0, 0.5), strict=True):
        nn.init.zeros_(network.weight)
        network.weight.grad = torch.full((1, 1), gradient)
    optimizer = Optimizer(module, replace(recipe, optimizer="sgd", max_gradient_norm=2.0), {}, 0)
    assert apply_step(optimizer, 1.0) == 10.5
    assert [network.weight.item() for network in module.values()] == pytest.approx([-2, -0.5])


def test_sgd_uses_momentum_and_weight_decay(recipe):
    module = nn.Linear(1, 1, bias=False)
    nn.init.ones_(module.weight)
    optimizer = Optimizer(module, replace(recipe, optimizer="sgd", weight_decay=0.5), {}, 0)
    for _ in range(2):
        module.weight.grad = torch.ones(1, 1)
        apply_step(optimizer, 0.1)
    assert math.isclose(module.weight.item(), 0.85 - 0.1 * (0.9 * 1.5 + 1 + 0.5 * 0.85), rel_tol=1e-6)


@pytest.mark.parametrize("name", ["muon", "sgd"])
def test_optimizer_resumes_exactly_from_its_state(recipe, name):
    recipe = replace(recipe, optimizer=name)
    inputs = torch.randn(4, 2, 3, 3, 3)
    module = create_module()
    optimizer = Optimizer(module, recipe, {}, 0)
    run_steps(module, optimizer, inputs[:2])
    resumed = copy.deepcopy(module)
    run_steps(resumed, Optimizer(resumed, recipe, optimizer.state, 2), inputs[2:])
    run_steps(module, optimizer, inputs[2:])
    assert all(map(torch.equal, module.parameters(), resumed.parameters()))
