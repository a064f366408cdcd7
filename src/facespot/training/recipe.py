"""The settings of a training run."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Literal, Self

from facespot.errors import TrainingError
from facespot.networks.catalog import ARCHITECTURES, TEACHER_ARCHITECTURES, ModelConfig
from facespot.training.settings import apply_overrides, get_setting_key

DEFAULT_ARCHITECTURE = "spot"
# The default of a field that `resolve_recipe` sets. It is typed `Any` because training reads only resolved recipes.
AUTO: Any = None
_MIN_MINING_INTERVAL = 400


@dataclass(frozen=True)
class Augmentation:
    """How training samples are generated. The defaults are those of the spot family.

    A sample is one image or a 2 x 2 mosaic, each of whose sub-images may be split into 2 x 2 again.

    Attributes:
        crop_size: A sample's width and height in pixels, a multiple of 32.
        single_image_probability: Probability that a sample is not a mosaic.
        mosaic_split_probability: Probability that a half-size sub-image is split again.
        face_sizes: Range of the selected face's size, sqrt(w h), in a full-, half- and quarter-size sub-image.
        max_scale_factor: The maximum upscaling of a source image.
        face_crop_probabilities: Probability that a sub-image of each of those sizes is cropped around a face.
        hard_negative_probability: Probability that any other sub-image is cropped around a mined false positive.
        rotation_probability: Probability of a rotation of up to `max_roll_degrees`, instead of a few degrees.
        grayscale_probability: Probability that a sub-image is grayscale.
        min_face_size: Smaller faces become ignore regions.
        min_landmark_face_size: Smaller faces have no landmark loss.
        label_size_threshold: A face whose short edge is at most this loses its label, and becomes background.
        square_crops: Crop one random square of each image instead of mosaics, as FaceBoxes does.
        oversized_face_probability: Probability that a full-size sub-image lies inside a face of about the face size
            limit or larger. Only batches with such a face train the large-face head.
        low_contrast_probability: Probability that a sub-image gets low contrast and noise.
        distortion: Multiplies the probabilities of blur, occluders, backlighting, stripes, tinted light, darkness,
            noise, gamma, dithering and a gray border; see `facespot.training.data.distortions`.
        natural_scale_probability: Probability that a sub-image around a face has about the scale of inference at 640
            pixels, instead of a scale drawn from `face_sizes`.
        any_angle_count: The number of samples in each batch that are rotated by 57 degrees or more.
        max_face_size: Larger faces are ignored, and left to a lower pyramid level. By default `crop_size`.
    """

    crop_size: int = 256
    single_image_probability: float = 0.24
    mosaic_split_probability: float = 0.18
    face_sizes: tuple[tuple[float, float], ...] = ((40, 230), (8, 80), (5.5, 24))
    max_scale_factor: float = 1.35
    face_crop_probabilities: tuple[float, ...] = (0.52, 0.68, 0.75)
    hard_negative_probability: float = 0.65
    rotation_probability: float = 0.13
    max_roll_degrees: float = 55.0
    grayscale_probability: float = 0.1
    min_face_size: float = 4.0
    min_landmark_face_size: float = 16.0
    label_size_threshold: float = 0.0
    square_crops: bool = False
    oversized_face_probability: float = 0.2
    low_contrast_probability: float = 0.06
    distortion: float = 0.6
    natural_scale_probability: float = 0.0
    any_angle_count: int = 0
    max_face_size: int | None = None

    def __post_init__(self) -> None:
        if self.crop_size < 32 or self.crop_size % 32:
            raise TrainingError(
                f"side (the crop size in pixels) must be a positive multiple of 32, got {self.crop_size}"
            )

    @property
    def face_size_limit(self) -> int:
        """`max_face_size`, or its default."""
        return self.max_face_size or self.crop_size

    def get_upright_count(self, batch_size: int) -> int:
        """Return how many samples of a batch precede the any-angle ones. There is at least one."""
        return max(1, batch_size - self.any_angle_count)


@dataclass(frozen=True)
class Recipe:
    """A run's settings. The budget is one of `steps`, `minutes` and `epochs`; a budget in minutes is not reproducible.

    A field left at `AUTO` depends on the family, the initial weights or the dataset, and is set by
    `facespot.training.recipes.resolve_recipe` when the run starts.

    Attributes:
        architecture: A name in `ARCHITECTURES`. By default that of the initial weights, or else "spot".
        learning_rate: The peak learning rate. By default the family's, or 0.0005 when fine-tuning.
        warmup_fraction: Fraction of the budget over which the learning rate rises.
        lr_decay_fraction: Fraction of the budget over which the learning rate falls linearly to zero.
        validation_fraction: Fraction of the images in the validation split, selected by a hash of their names.
        ignore_below: The label reader's option, recorded so that resuming and export read the same labels.
        classes: Likewise.
        directory_weights: The relative sampling frequency of the images under each directory.
        freeze_batch_norm: Keep the batch norms' statistics. By default only when fine-tuning on a small dataset.
        shuffle_buffer_size: The maximum number of images that a step on a CPU samples from.
        pool_refill_count: The number of those images that each step replaces.
        mining_interval_per_image: Steps between rounds of hard negative mining, per training image, so that mining
            takes a constant fraction of the time. 0 disables it.
        epochs: An epoch has as many samples as there are training images.
        model_overrides: Fields of the architecture's model config to replace.
        xavier_init: Initialize with Xavier's method.
        lr_milestones: Fractions of the budget at which the learning rate is divided by 10.
        loss_overrides: Fields of the family's loss config to replace; see `facespot.training.tasks.config`.
        distillation_weight: With a teacher and quality focal loss, the fraction of the supervision from the teacher.
        adam_lr_scale: AdamW's learning rate divided by Muon's.
        adam_layer_scales: Glob patterns of parameter names that use AdamW, each with its learning rate multiplier.
        max_gradient_norm: Each network's gradient is clipped to this norm. 0 disables clipping.
        directory_fractions: The relative fraction of the sub-images that comes from each directory, whatever its size.
            The images in no listed directory get the fraction that they make up of the dataset.
        background_weights: The weight of the background loss in directories with incomplete labels. The default is 1.
        directory_validation: Replaces `validation_fraction` for the images under each directory.
        negative_validation: The minimum validation fraction of each directory's images without labels.
        final_phase_start: The fraction of the budget after which `final_overrides` apply.
        final_overrides: `directory_fractions` or fields of `augmentation` for the final phase.
    """

    BUDGETS: ClassVar[tuple[str, ...]] = ("steps", "minutes", "epochs")
    architecture: str = AUTO
    steps: int | None = None
    minutes: float | None = None
    seed: int = 0
    batch_size: int = AUTO
    learning_rate: float = AUTO
    weight_decay: float = 0.035
    warmup_fraction: float = 0.01
    lr_decay_fraction: float = 0.7
    score_weight: float = AUTO
    box_weight: float = AUTO
    landmark_weight: float = AUTO
    validation_fraction: float = AUTO
    ignore_below: float | None = None
    classes: list[str] | None = None
    directory_weights: dict[str, float] = field(default_factory=dict)
    freeze_batch_norm: bool = AUTO
    shuffle_buffer_size: int = 2000
    pool_refill_count: int = 4
    mining_interval_per_image: float = AUTO
    augmentation: Augmentation = AUTO
    epochs: float | None = None
    model_overrides: dict[str, Any] = field(default_factory=dict)
    optimizer: Literal["muon", "sgd"] = "muon"
    xavier_init: bool = False
    lr_milestones: tuple[float, ...] = ()
    loss_overrides: dict[str, Any] = field(default_factory=dict)
    distillation_weight: float = 0.5
    adam_lr_scale: float = 1.0
    adam_layer_scales: dict[str, float] = field(default_factory=dict)
    max_gradient_norm: float = 0.0
    directory_fractions: dict[str, float] = field(default_factory=dict)
    background_weights: dict[str, float] = field(default_factory=dict)
    directory_validation: dict[str, float] = field(default_factory=dict)
    negative_validation: dict[str, float] = field(default_factory=dict)
    final_phase_start: float = 1.0
    final_overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        budgets = {name: value for name in self.BUDGETS if (value := getattr(self, name)) is not None}
        if len(budgets) != 1 or not min(budgets.values()) > 0:
            raise TrainingError(f"a run needs one positive budget (steps, minutes or epochs), got {budgets or 'none'}")
        for name in ("batch_size", "shuffle_buffer_size", "pool_refill_count"):
            if (value := getattr(self, name)) is not AUTO and value < 1:
                raise TrainingError(f"{get_setting_key(name)} must be positive, got {value}")
        if self.distillation_weight > 1:
            raise TrainingError(f"distillation_weight must be at most 1, got {self.distillation_weight}")
        if self.validation_fraction is not AUTO and not 0 <= self.validation_fraction < 1:
            raise TrainingError(f"validation must be at least 0 and under 1, got {self.validation_fraction}")

    @property
    def model_config(self) -> ModelConfig:
        """The architecture's model config, with `model_overrides` applied."""
        return apply_overrides(get_architecture(self.architecture or DEFAULT_ARCHITECTURE), self.model_overrides)

    @property
    def final_phase(self) -> Self:
        """The recipe with `final_overrides` applied."""
        overrides = dict(self.final_overrides)
        fractions = overrides.pop("directory_fractions", self.directory_fractions)
        augmentation = apply_overrides(self.augmentation, overrides)
        if augmentation.crop_size != self.augmentation.crop_size:
            raise TrainingError(f"final_overrides cannot change side (the crop size), got {augmentation.crop_size}")
        return apply_overrides(replace(self, augmentation=augmentation), {"directory_fractions": fractions})

    def fill_auto_fields(self, values: dict[str, Any]) -> Self:
        """Return a copy in which each field of `values` that is `AUTO` here takes its value from there."""
        return replace(self, **{name: value for name, value in values.items() if getattr(self, name) is AUTO})

    def scale_budget(self, fraction: float) -> Self:
        """Return a copy with the budget multiplied by `fraction`."""
        return replace(
            self,
            steps=self.steps and max(1, round(fraction * self.steps)),
            minutes=self.minutes and fraction * self.minutes,
            epochs=self.epochs and fraction * self.epochs,
        )

    def with_step_budget(self, image_count: int) -> Self:
        """Return a copy with a budget in epochs converted to steps, for `image_count` training images."""
        if not self.epochs:
            return self
        return replace(self, epochs=None, steps=math.ceil(self.epochs * image_count / self.batch_size))

    def get_progress(self, step: int, seconds: float) -> float:
        """Return the fraction of the budget used after `step` steps and `seconds` seconds."""
        return step / self.steps if self.steps else seconds / (60 * (self.minutes or 0))

    def count_mining_rounds(self, step: int, image_count: int) -> int:
        """Return the rounds of hard negative mining due by `step`. The first is at a quarter of the interval."""
        interval = max(round(self.mining_interval_per_image * image_count), _MIN_MINING_INTERVAL)
        return (step - interval // 4) // interval + 1 if self.mining_interval_per_image else 0

    def get_learning_rate(self, progress: float) -> float:
        """Return the scheduled learning rate at `progress`, a fraction of the budget."""
        warmup = 0.05 + progress / self.warmup_fraction if self.warmup_fraction else 1
        decay = (1 - progress) / self.lr_decay_fraction if self.lr_decay_fraction else 1
        milestone_count = sum(progress >= milestone for milestone in self.lr_milestones)
        return self.learning_rate * min(1, warmup, decay) * 0.1**milestone_count


def get_architecture(name: str) -> ModelConfig:
    """Return the model config of the architecture `name`, or raise `TrainingError`."""
    if name in TEACHER_ARCHITECTURES:
        return TEACHER_ARCHITECTURES[name]
    if name not in ARCHITECTURES:
        raise TrainingError(f"no architecture is named {name!r}; expected one of {', '.join(ARCHITECTURES)}")
    return ARCHITECTURES[name]
