"""The hints loss: one stage of a student regresses the output of the same stage of its teacher."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from facespot.errors import TrainingError
from facespot.networks.network import Network, Stage
from facespot.training.data.batches import Batch
from facespot.training.precision import get_autocast_dtype, use_autocast
from facespot.training.weights import Weights

ADAPTER_PREFIX = "adapter."


class HintsTask:
    """Trains stage `index` to map the teacher's input of that stage to the teacher's pre-activation output.

    Where the widths at a stage boundary differ, a 1 x 1 adapter reduces the teacher's channels. It is trained with
    the stage after the boundary, and then provides the target of the stage before it. Stages are therefore trained
    last first, and compose without the adapters. The last stage is compared through an adapter that expands its
    output.
    """

    def __init__(self, teacher: Network, index: int, student: Weights, device: torch.device) -> None:
        self._teacher_stages = teacher.get_stages()
        self._index = index
        self._device = device
        self._autocast_dtype = get_autocast_dtype(device)
        stages = student.network.get_stages()
        is_last = index == len(self._teacher_stages) - 1

        def get_adapter(boundary: int, reduces_channels: bool) -> nn.Parameter | None:
            student_width = stages[boundary].end.width
            teacher_width = self._teacher_stages[boundary].end.width
            if student_width == teacher_width:
                return None
            size = (student_width, teacher_width) if reduces_channels else (teacher_width, student_width)
            key = f"{ADAPTER_PREFIX}{boundary}"
            initial = torch.randn(*size, 1, 1, generator=torch.Generator().manual_seed(boundary)) / size[1] ** 0.5
            student.state[key] = student.state.get(key, initial).to(device)
            return nn.Parameter(student.state[key])

        previous = stages[index - 1] if index else None
        input_adapter = get_adapter(index - 1, reduces_channels=True) if index else None
        self.trainable = _AdaptedStage(
            stages[index], previous, input_adapter, get_adapter(index, reduces_channels=False) if is_last else None
        )
        self._target_adapter = None if is_last else get_adapter(index, reduces_channels=True)

    def compute_losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the mean squared error, divided by the target's mean square."""
        with use_autocast(self._device, self._autocast_dtype):
            with torch.no_grad():
                features = batch.images
                target = self._teacher_stages[0].forward_linear(batch.images)
                for previous, stage in zip(
                    self._teacher_stages, self._teacher_stages[1 : self._index + 1], strict=False
                ):
                    features = target
                    target = stage.forward_linear(previous.end.activate(target.clone()))
                target = _apply_adapter(target, self._target_adapter).float()
            predicted = self.trainable(features)
        return {"hint": functional.mse_loss(predicted.float(), target) / target.square().mean()}


def validate_stage_strides(teacher: Network, student: Network) -> None:
    """Raise `TrainingError` unless the stages of `teacher` and `student` end at the same strides."""
    teacher_strides = _get_stage_strides(teacher)
    student_strides = _get_stage_strides(student)
    if teacher_strides != student_strides:
        raise TrainingError(
            "hints need stages that end at the same strides, "
            f"got {teacher_strides} and {student_strides}; set hints to 0"
        )


@torch.no_grad()
def _get_stage_strides(network: Network) -> list[int]:
    features = torch.zeros(1, 128, 128, 3, device=next(network.parameters()).device)
    strides = []
    for stage in network.eval().get_stages():
        features = stage.end.activate(stage.forward_linear(features))
        strides.append(128 // features.shape[2])
    return strides


class _AdaptedStage(nn.Module):
    def __init__(
        self, stage: Stage, previous: Stage | None, input_adapter: Tensor | None, output_adapter: Tensor | None
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList([*stage.layers, stage.end])
        self._stage = stage
        self._previous = previous
        self.input_adapter = input_adapter
        self.output_adapter = output_adapter

    def forward(self, features: Tensor) -> Tensor:
        if self._previous is not None:
            features = self._previous.end.activate(_apply_adapter(features, self.input_adapter))
        predicted = self._stage.forward_linear(features)
        return predicted if self.output_adapter is None else functional.conv2d(predicted, self.output_adapter)


def _apply_adapter(features: Tensor, weight: Tensor | None) -> Tensor:
    if weight is None:
        return features
    return functional.batch_norm(functional.conv2d(features, weight), None, None, training=True)
