"""Loss settings that belong to one family. Does not import PyTorch."""

from dataclasses import dataclass
from typing import Literal

from facespot.errors import TrainingError


@dataclass(frozen=True)
class LossConfig:
    """The config of a family whose loss has no settings beyond the recipe's loss weights."""


@dataclass(frozen=True)
class FaceBoxesLossConfig(LossConfig):
    """The settings of the FaceBoxes loss.

    Attributes:
        loss_normalizer: Whether the loss is divided by the number of positives or by the batch size.
        negative_ratio: Hard negatives per positive.
        quality_focal: Use the spot family's assignment and losses instead, which the other fields do not affect.
    """

    loss_normalizer: Literal["positives", "batch"] = "positives"
    negative_ratio: int = 7
    quality_focal: bool = False

    def __post_init__(self) -> None:
        if self.negative_ratio < 1:
            raise TrainingError(f"negatives (hard negatives per positive) must be positive, got {self.negative_ratio}")


def get_default_loss_config(family: str) -> LossConfig:
    """Return the default loss settings of `family`."""
    return FaceBoxesLossConfig() if family == "faceboxes" else LossConfig()
