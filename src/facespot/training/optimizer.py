"""The optimizers: Muon with PyTorch's AdamW, or PyTorch's SGD, with their state as named tensors.

Learning rates are tensors on the device, so that a CUDA graph can replay a step at another rate.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

import torch
from torch import Tensor, nn

from facespot.training.precision import get_autocast_dtype
from facespot.training.recipe import Recipe

_MUON_MOMENTUM = 0.95
_ADAM_BETAS = (0.9, 0.99)
_SGD_MOMENTUM = 0.9
# From PyTorch's state keys to the suffixes in `Optimizer.state`.
_MOMENTUM_STATE = {"momentum_buffer": "first_moment"}
_ADAM_STATE = {"exp_avg": "first_moment", "exp_avg_sq": "second_moment"}


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for convolution kernels, with Nesterov momentum and decoupled weight decay.

    The update is scaled to a root mean square of about 0.2, so that it can share AdamW's learning rate.
    `torch.optim.Muon` accepts only matrices, orthogonalizes them one at a time, and always uses bfloat16.
    """

    def __init__(self, kernels: Iterable[Tensor], lr: Tensor | float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": lr, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update each kernel (out, in, height, width) that has a gradient. Kernels of one shape form one batch."""
        for group in self.param_groups:
            kernels_by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    kernels_by_shape[kernel.shape].append(kernel)
            for kernels in kernels_by_shape.values():
                self._update_kernels(kernels, group["lr"], group["weight_decay"])

    def _update_kernels(self, kernels: list[Tensor], learning_rate: Tensor, weight_decay: float) -> None:
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum_buffer"] = torch.zeros_like(kernel)
        gradients = [kernel.grad for kernel in kernels if kernel.grad is not None]
        momenta = [self.state[kernel]["momentum_buffer"] for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - _MUON_MOMENTUM)
        directions = torch._foreach_lerp(gradients, momenta, _MUON_MOMENTUM)
        stacked = torch.stack([direction.permute(0, 2, 3, 1) for direction in directions])
        updates = orthogonalize_matrices(stacked.flatten(2))
        updates = updates * (learning_rate * (0.2 * math.sqrt(max(updates.shape[1:]))))
        torch._foreach_mul_(kernels, 1 - learning_rate * weight_decay)
        torch._foreach_sub_(kernels, list(updates.reshape(stacked.shape).permute(0, 1, 4, 2, 3).unbind()))


def orthogonalize_matrices(matrices: Tensor) -> Tensor:
    """Move the singular values of `matrices` (N, rows, columns) towards 1, by five Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(get_autocast_dtype(x.device) or torch.float32)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315), x, beta=3.4445)
    return (x.mT if is_tall else x).float()


class Optimizer:
    """The recipe's optimizers for `module`, with one scheduled learning rate.

    Args:
        module: The trainable parameters, already on their device. The gradients of each network in an
            `nn.ModuleDict` are clipped separately.
        recipe: Selects the optimizer, its weight decay and the gradient clipping.
        saved_state: A checkpoint's tensors. A moment that is missing from it starts at zero.
        step_count: The steps completed before the checkpoint, for AdamW's bias correction.

    Attributes:
        state: The moments, named `PARAMETER.first_moment` and `PARAMETER.second_moment`. Steps update them in place.
    """

    def __init__(self, module: nn.Module, recipe: Recipe, saved_state: Mapping[str, Tensor], step_count: int) -> None:
        self.state: dict[str, Tensor] = {}
        device = next(module.parameters()).device
        self._learning_rate = torch.zeros((), device=device)
        self._max_gradient_norm = recipe.max_gradient_norm
        networks = module.values() if isinstance(module, nn.ModuleDict) else [module]
        self._network_parameters = [list(network.parameters()) for network in networks]
        self._optimizers = _create_optimizers(dict(module.named_parameters()), recipe, device)
        names = {parameter: name for name, parameter in module.named_parameters()}
        for optimizer in self._optimizers:
            is_adam = isinstance(optimizer, torch.optim.AdamW)
            for parameter in (parameter for group in optimizer.param_groups for parameter in group["params"]):
                for key, suffix in (_ADAM_STATE if is_adam else _MOMENTUM_STATE).items():
                    name = f"{names[parameter]}.{suffix}"
                    self.state[name] = torch.zeros_like(parameter)
                    if name in saved_state:
                        self.state[name].copy_(saved_state[name])
                    optimizer.state[parameter][key] = self.state[name]
                if is_adam:
                    optimizer.state[parameter]["step"] = torch.full((), float(step_count), device=device)

    def set_learning_rate(self, learning_rate: float) -> None:
        """Set the learning rate of the following steps."""
        self._learning_rate.fill_(learning_rate)

    def step(self) -> Tensor:
        """Clip, apply and clear the gradients, and return the sum of the networks' gradient norms before clipping."""
        norms = []
        for parameters in self._network_parameters:
            gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
            norms.append(nn.utils.get_total_norm(gradients))
            if self._max_gradient_norm:
                nn.utils.clip_grads_with_norm_(parameters, self._max_gradient_norm, norms[-1])
        for optimizer in self._optimizers:
            for group in optimizer.param_groups:
                torch.mul(self._learning_rate, group.get("lr_scale", 1.0), out=group["lr"])
            optimizer.step()
            optimizer.zero_grad()
        return torch.stack(norms).sum()


def _create_optimizers(
    parameters: Mapping[str, nn.Parameter], recipe: Recipe, device: torch.device
) -> list[torch.optim.Optimizer]:
    def create_rate() -> Tensor:
        return torch.zeros((), device=device)

    if recipe.optimizer == "sgd":
        group = {"params": list(parameters.values()), "lr": create_rate()}
        return [torch.optim.SGD([group], momentum=_SGD_MOMENTUM, weight_decay=recipe.weight_decay, fused=True)]
    kernels = []
    adam_parameters = defaultdict(list)
    for name, parameter in parameters.items():
        scales = [scale for pattern, scale in recipe.adam_layer_scales.items() if fnmatchcase(name, pattern)]
        if parameter.ndim == 4 and not scales:
            kernels.append(parameter)
        else:
            weight_decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
            adam_parameters[scales[0] if scales else recipe.adam_lr_scale, weight_decay].append(parameter)
    groups = [
        {"params": members, "lr": create_rate(), "lr_scale": scale, "weight_decay": weight_decay}
        for (scale, weight_decay), members in adam_parameters.items()
    ]
    # The steps before a graph's capture run eagerly by design.
    warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    adam = torch.optim.AdamW(groups, betas=_ADAM_BETAS, fused=True, capturable=device.type == "cuda")
    return [Muon(kernels, create_rate(), recipe.weight_decay), adam] if kernels else [adam]
