"""The settings of the named recipe `models`, which trains a teacher and four students. Does not import PyTorch.

The bundled weights were not produced by this recipe. Its directories are image sources in RetinaFace's layout.
"""

from dataclasses import replace
from typing import Any

from facespot.training.recipe import Augmentation, Recipe
from facespot.training.recipes import override_recipe

RECIPE_NAME = "models"
BACKBONE_REPOSITORY = "timm/convnext_tiny.in12k_ft_in1k"
BACKBONE_REVISION = "aa096f03029c7f0ec052013f64c819b34f8ad790"
# By model name. The first is the online teacher of the other spot networks.
MODEL_ARCHITECTURES = {
    "accurate": "spot-accurate",
    "default": "spot-default",
    "fast": "spot-fast",
    "multitask-faceboxes": "multitask-faceboxes",
}
# Fractions of the budget. Labeling stops early when every image is labeled.
TEACHER_FRACTION = 0.15
LABELING_FRACTION = 0.12
STUDENT_FRACTION = 0.73

COMPLETE_DIRECTORIES = ("wider",)
NEGATIVE_DIRECTORIES = ("coco-negatives",)
DENSE_DIRECTORIES = ("crowds", "wider-test")
MODEL_LABELED_DIRECTORIES = (
    "coco", "crowds", "flickr", "groups", "heads", "helmets", "mafa-unlabelled", "sports", "voc2007", "voc2012",
    "wider-test",
)  # fmt: skip

# Each directory's sampling fraction: for the teacher, in its final phase, for the students, and in their final phase.
_DIRECTORY_FRACTIONS = {
    "wider": (0.66, 0.85, 0.34, 0.55),
    "wider-test": (0.0, 0.0, 0.05, 0.05),
    "flickr": (0.0, 0.0, 0.09, 0.09),
    "coco": (0.0, 0.0, 0.1, 0.1),
    "coco-negatives": (0.12, 0.12, 0.2, 0.2),
    "voc2007": (0.08, 0.05, 0.08, 0.08),
    "voc2012": (0.0, 0.0, 0.07, 0.07),
    "groups": (0.04, 0.0, 0.07, 0.07),
    "sports": (0.03, 0.0, 0.06, 0.06),
    "crowds": (0.0, 0.0, 0.035, 0.035),
    "helmets": (0.0, 0.0, 0.025, 0.025),
    "heads": (0.02, 0.0, 0.02, 0.02),
    "mafa": (0.05, 0.03, 0.015, 0.015),
    "mafa-unlabelled": (0.0, 0.0, 0.015, 0.015),
    "helen": (0.02, 0.02, 0.03, 0.03),
    "fairface": (0.015, 0.01, 0.025, 0.025),
}


def _get_directory_fractions(phase: int) -> dict[str, float]:
    return {directory: fractions[phase] for directory, fractions in _DIRECTORY_FRACTIONS.items()}


def _get_distortion_settings(distortion: float) -> dict[str, Any]:
    return {
        "distortion": distortion,
        "rotation_probability": round(0.05 + 0.08 * distortion, 3),
        "low_contrast_probability": round(0.045 * distortion, 3),
    }


_AUGMENTATION = Augmentation(
    crop_size=384,
    max_face_size=288,
    single_image_probability=0.4,
    mosaic_split_probability=0.0,
    face_sizes=((30, 300), (9, 110), (5.5, 24)),
    max_scale_factor=2.4,
    face_crop_probabilities=(0.84, 0.84, 0.84),
    natural_scale_probability=0.48,
    hard_negative_probability=0.0,
    oversized_face_probability=0.06,
    any_angle_count=4,
    max_roll_degrees=58.0,
    grayscale_probability=0.07,
    min_face_size=0.0,
    min_landmark_face_size=12.0,
    label_size_threshold=2.3,
    **_get_distortion_settings(0.85),
)
_STUDENT_RECIPE = Recipe(
    architecture=MODEL_ARCHITECTURES["accurate"],
    minutes=30,
    seed=2,
    batch_size=68,
    learning_rate=0.003,
    adam_lr_scale=0.5,
    adam_layer_scales={"*faceboxes.heads.*": 0.1},
    weight_decay=0.03,
    max_gradient_norm=20.0,
    warmup_fraction=0.02,
    lr_decay_fraction=0.8,
    score_weight=1.5,
    box_weight=2.0,
    landmark_weight=3.0,
    distillation_weight=0.5,
    ignore_below=0.5,
    validation_fraction=0.03,
    directory_validation={"wider": 0.05},
    negative_validation={"voc2007": 0.2},
    directory_fractions=_get_directory_fractions(2),
    freeze_batch_norm=False,
    mining_interval_per_image=0.0,
    augmentation=_AUGMENTATION,
    final_phase_start=0.86,
    final_overrides={
        "directory_fractions": _get_directory_fractions(3),
        "natural_scale_probability": 0.57,
        **_get_distortion_settings(0.55),
    },
)
_TEACHER_RECIPE = replace(
    _STUDENT_RECIPE,
    architecture="convnext",
    seed=1,
    batch_size=32,
    learning_rate=0.002,
    adam_lr_scale=1.0,
    adam_layer_scales={"backbone.*": 0.08},
    weight_decay=0.05,
    directory_fractions=_get_directory_fractions(0),
    background_weights={"groups": 0.2, "sports": 0.2, "voc2007": 0.6, "heads": 0.2, "mafa": 0.3},
    augmentation=replace(
        _AUGMENTATION,
        face_crop_probabilities=(0.86, 0.86, 0.86),
        natural_scale_probability=0.47,
        oversized_face_probability=0.017,
        any_angle_count=0,
        **_get_distortion_settings(0.6),
    ),
    final_overrides={"directory_fractions": _get_directory_fractions(1), **_get_distortion_settings(0.2)},
)


def create_teacher_recipe(**settings: Any) -> Recipe:
    """Create the recipe of the teacher's run, with `settings` as for `override_recipe`."""
    return override_recipe(_TEACHER_RECIPE, **settings)


def create_joint_recipe(**settings: Any) -> Recipe:
    """Create the recipe of the run that trains all models together, with `settings` as for `override_recipe`."""
    return override_recipe(_STUDENT_RECIPE, **settings)


def create_model_recipe(name: str, joint_recipe: Recipe) -> Recipe:
    """Return the part of `joint_recipe` that applies to the model `name`, a key of `MODEL_ARCHITECTURES`."""
    architecture = MODEL_ARCHITECTURES[name]
    if architecture == joint_recipe.architecture:
        return joint_recipe
    recipe = replace(
        joint_recipe,
        architecture=architecture,
        model_overrides={},
        batch_size=joint_recipe.augmentation.get_upright_count(joint_recipe.batch_size),
        augmentation=replace(joint_recipe.augmentation, any_angle_count=0),
    )
    return (
        replace(recipe, loss_overrides={"quality_focal": True}) if recipe.model_config.family == "faceboxes" else recipe
    )
