"""Import of `FaceBoxesProd.pth`, the weights that FaceBoxes.PyTorch publishes."""

import pickle
from pathlib import Path

import torch
from torch import Tensor

from facespot.errors import ModelError
from facespot.networks.blocks import PIXEL_MEAN, PIXEL_STD
from facespot.networks.catalog import FaceBoxesConfig
from facespot.networks.faceboxes import FaceBoxes

_MEAN_RGB = torch.tensor([123.0, 117.0, 104.0])
_BRANCHES = {
    "branch_1x1": "branch1x1",
    "branch_pool.1": "branch1x1_2",
    "branch_3x3.0": "branch3x3_reduce",
    "branch_3x3.1": "branch3x3",
    "branch_double_3x3.0": "branch3x3_reduce_2",
    "branch_double_3x3.1": "branch3x3_2",
    "branch_double_3x3.2": "branch3x3_3",
}
_LAYERS = {
    "stem.0.first_conv": "conv1",
    "second_conv": "conv2",
    **{
        f"context.inceptions.{index}.{module_name}": f"inception{index + 1}.{name}"
        for index in range(3)
        for module_name, name in _BRANCHES.items()
    },
    **{
        f"{module_name}.{index}": f"conv{index + 3}_{suffix}"
        for index in range(2)
        for module_name, suffix in (("reductions", 1), ("stages", 2))
    },
}


def import_faceboxes(path: Path) -> FaceBoxes:
    """Load the state dict at `path`. Only tensors are unpickled, so the file cannot run code.

    Raises:
        ModelError: The file is corrupt or contains another network.
    """
    network = FaceBoxes(FaceBoxesConfig())
    try:
        saved = torch.load(path, "cpu", weights_only=True)
        network.load_state_dict(
            _convert_tensors({name.removeprefix("module."): value for name, value in saved.items()})
        )
    except (pickle.UnpicklingError, EOFError, KeyError, IndexError, AttributeError, RuntimeError, OSError) as error:
        raise ModelError(f"{path}: not the plain tensors of FaceBoxes.PyTorch's network, or corrupt") from error
    return network


def _convert_tensors(saved: dict[str, Tensor]) -> dict[str, Tensor]:
    tensors = {}
    for module_name, name in _LAYERS.items():
        tensors[f"{module_name}.0.weight"] = saved[f"{name}.conv.weight"]
        for tensor_name in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{module_name}.1.{tensor_name}"] = saved[f"{name}.bn.{tensor_name}"]
    for level in range(3):
        for tensor_name in ("weight", "bias"):
            scores = saved[f"conf.{level}.{tensor_name}"]
            boxes = saved[f"loc.{level}.{tensor_name}"]
            by_anchor = [torch.unflatten(scores, 0, (-1, 2)), torch.unflatten(boxes, 0, (-1, 4))]
            tensors[f"heads.{level}.{tensor_name}"] = torch.cat(by_anchor, 1).flatten(0, 1)

    # The source expects BGR minus a mean color; this network gets (RGB - PIXEL_MEAN) / PIXEL_STD.
    first_weight = tensors["stem.0.first_conv.0.weight"].flip(1)
    tensors["stem.0.first_conv.0.weight"] = first_weight * PIXEL_STD
    tensors["stem.0.first_conv.1.running_mean"] -= first_weight.sum((2, 3)) @ (PIXEL_MEAN - _MEAN_RGB)
    return tensors
