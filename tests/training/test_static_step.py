"""Checks, without a GPU, that a CUDA graph can capture each task's step.

Tensors on the meta device have no values, so reading one on the host or deriving a shape from values raises. A dispatch
mode rejects the tensors that are still on the host.
"""

from contextlib import nullcontext
from dataclasses import replace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from facespot.networks.build import build_network
from facespot.networks.catalog import ConvNextConfig
from facespot.training.data import render
from facespot.training.data.batches import Batch
from facespot.training.history import RunRecord
from facespot.training.loop import TrainingStep
from facespot.training.optimizer import Optimizer
from facespot.training.process_group import ProcessGroup
from facespot.training.tasks.build import build_label_task
from facespot.training.tasks.hints import HintsTask
from facespot.training.tasks.joint import JointTask
from facespot.training.weights import Weights

META = torch.device("meta")
# On CUDA, the backward pass of `prod` tests for zeros on the host. The meta device takes another path.
FORBIDDEN_OPERATORS = ("_local_scalar_dense", "nonzero", "masked_select", "masked_scatter", "lift_fresh", "prod")


class RejectHostAccess(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        tensors = [leaf for leaf in tree_leaves((arguments, keywords)) if isinstance(leaf, torch.Tensor)]
        name = operator.overloadpacket.__name__
        assert name not in FORBIDDEN_OPERATORS, f"{name} synchronizes with the host"
        assert all(tensor.is_meta for tensor in tensors), f"{name} reads a host tensor"
        return None if name.startswith("_fused") else operator(*arguments, **keywords or {})


@pytest.fixture(autouse=True)
def support_meta_device(monkeypatch):
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda _: False)
    monkeypatch.setitem(torch.optim.SGD.__init__.__globals__, "_device_dtype_check_for_fused", lambda _: None)
    monkeypatch.setattr("facespot.networks.network.Network.predicts_landmarks", True)


def build_meta_network(config):
    return build_network(config).to(META)


def run_step(task, recipe, create_batch):
    batch = Batch(*(tensor.to(META) for tensor in create_batch([], recipe.augmentation.crop_size, recipe.batch_size)))
    step = TrainingStep(task, Optimizer(task.trainable, recipe, {}, 0), recipe, ProcessGroup(META))
    with RejectHostAccess():
        assert len(step(*batch)) == len(step.loss_names) + 1


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [
        ("spot-fast", {"blocks": [0, 0, 1]}),
        ("faceboxes", {"optimizer": "sgd", "landmarks": True}),
        ("tiny-yolo", {"width": 0.1}),
    ],
)
def test_label_step_with_a_teacher_is_static(create_small_recipe, create_batch, architecture, settings):
    recipe = create_small_recipe(architecture, **settings)
    network, teacher = (build_meta_network(recipe.model_config) for _ in range(2))
    run_step(build_label_task(network, recipe, META, teacher.eval()), recipe, create_batch)


def test_joint_step_is_static(create_small_recipe, create_batch):
    recipe = create_small_recipe("spot-fast", crop_size=128, any_angle_count=1, max_gradient_norm=20)
    configs = {
        "refined": replace(recipe.model_config, refiner=True),
        "anchors": create_small_recipe("multitask-faceboxes").model_config,
        "convnext": ConvNextConfig((8, 8, 8, 8), (1, 1, 1, 1), 8),
    }
    students = {name: build_meta_network(config) for name, config in configs.items()}
    weights = Weights(build_meta_network(recipe.model_config), [RunRecord(recipe)])
    run_step(JointTask(weights, students, META), recipe, create_batch)


def test_hints_step_is_static(recipe, create_batch):
    teacher = build_meta_network(replace(recipe.model_config, widths=(8, 8, 8))).eval()
    run_step(HintsTask(teacher, 1, Weights(build_meta_network(recipe.model_config)), META), recipe, create_batch)


def test_gpu_renderer_is_static():
    renderer = render.Renderer(torch.empty(1000, dtype=torch.uint8, device=META), 64)
    addresses = torch.empty(32, dtype=torch.long, device=META)
    parameters = torch.empty(sum(render._PARAMETER_WIDTHS.values()), 32, device=META)
    with RejectHostAccess():
        assert renderer.render(addresses, parameters).shape == (2, 64, 64, 3)


@pytest.mark.parametrize("access", [float, torch.nonzero, lambda tensor: tensor.new_tensor([1.0]) * torch.ones(1)])
def test_host_access_is_detected(access):
    tensor = torch.empty(1, device=META)
    with pytest.raises(AssertionError, match="host"), RejectHostAccess():
        access(tensor)
