"""Online distillation: several networks are trained on the same batches, and the largest supervises the others."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from facespot.networks.network import Network
from facespot.training.data.batches import Batch
from facespot.training.tasks.build import build_quality_focal_task
from facespot.training.weights import Weights

_STATE_PREFIX = "students."
_RAMP_START = 0.05  # fractions of the budget; the teacher's first outputs are not worth distilling
_RAMP_END = 0.2


class JointTask:
    """Trains the network of `weights` as an online teacher, and `students` beside it.

    A student of the teacher's family takes the teacher's label assignment and distills its outputs. Any other student
    is trained on the labels alone. Only the teacher is trained on the any-angle samples.

    Args:
        weights: The teacher and the run's recipe. The students' tensors are restored from its `state` if it has them,
            and are added to it, so that its checkpoints contain them.
        students: Networks by architecture name, which are updated in place.
        device: The device of all the networks.
    """

    def __init__(self, weights: Weights, students: Mapping[str, Network], device: torch.device) -> None:
        recipe = weights.recipe
        for name, network in students.items():
            for key, tensor in network.state_dict(prefix=f"{_STATE_PREFIX}{name}.").items():
                weights.state[key] = tensor.copy_(weights.state.get(key, tensor))
        self.trainable = nn.ModuleDict({recipe.architecture: weights.network, **students})
        self._teacher_name = recipe.architecture
        self._teacher_task = build_quality_focal_task(weights.network, recipe, device)
        self._tasks = {name: build_quality_focal_task(network, recipe, device) for name, network in students.items()}
        family = weights.network.config.family
        self._distilled_names = [name for name, network in students.items() if network.config.family == family]
        self._upright_count = recipe.augmentation.get_upright_count(recipe.batch_size)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return every network's loss terms, named `ARCHITECTURE/TERM`."""
        ramp = ((batch.progress - _RAMP_START) / (_RAMP_END - _RAMP_START)).clamp(0, 1)
        teacher_losses, supervision = self._teacher_task.run_forward(batch, None, None, ramp)
        losses = {f"{self._teacher_name}/{term}": loss for term, loss in teacher_losses.items()}
        batch = batch.restrict(self._upright_count)
        supervision = supervision.restrict(self._upright_count)
        for name, task in self._tasks.items():
            if name in self._distilled_names:
                student_losses, _ = task.run_forward(batch, supervision.predictions, supervision.targets, ramp)
            else:
                student_losses, _ = task.run_forward(batch, None, None, ramp)
            losses.update({f"{name}/{term}": loss for term, loss in student_losses.items()})
        return losses
