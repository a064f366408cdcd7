"""The named recipes, the defaults of a recipe's `AUTO` fields, and overrides by setting name."""

from dataclasses import fields, replace
from typing import Any

from facespot.datasets.split import get_default_validation_fraction
from facespot.errors import TrainingError
from facespot.networks.catalog import TEACHER_ARCHITECTURES
from facespot.training.recipe import AUTO, DEFAULT_ARCHITECTURE, Augmentation, Recipe, get_architecture
from facespot.training.settings import apply_overrides, get_setting_key, to_field_names
from facespot.training.tasks.config import get_default_loss_config

RECIPES = ("quick", "paper", "baseline")
FINE_TUNING_LEARNING_RATE = 0.0005
_SMALL_DATASET_IMAGE_COUNT = 2000
_LARGE_DATASET_VALIDATION_FRACTION = 0.03
_PAPER_EPOCHS = 300

_LEARNING_RATES = {"spot": 0.005, "faceboxes": 0.004, "yolo": 0.006}
_FAMILY_DEFAULTS: dict[str, dict[str, Any]] = {
    "spot": {
        "batch_size": 32,
        "score_weight": 1.5,
        "box_weight": 2.0,
        "landmark_weight": 4.0,
        "mining_interval_per_image": 0.35,
        "augmentation": Augmentation(),
    },
    "faceboxes": {
        "batch_size": 32,
        "score_weight": 2.0,
        "box_weight": 1.0,
        "landmark_weight": 5.0,
        "mining_interval_per_image": 0.35,
        "augmentation": Augmentation(
            single_image_probability=0.35,
            mosaic_split_probability=0.1,
            face_sizes=((48, 230), (14, 80), (12, 30)),
            max_scale_factor=1.8,
            face_crop_probabilities=(0.6, 0.72, 0.75),
            min_face_size=10,
            min_landmark_face_size=20,
            oversized_face_probability=0.0,
            low_contrast_probability=0.0,
            distortion=0.0,
        ),
    },
    "yolo": {
        "batch_size": 16,
        "score_weight": 1.0,
        "box_weight": 2.0,
        "landmark_weight": 4.0,
        "mining_interval_per_image": 0.0,
        "augmentation": Augmentation(
            single_image_probability=0.45,
            mosaic_split_probability=0.05,
            face_sizes=((44, 220), (12, 90), (12, 30)),
            face_crop_probabilities=(0.55, 0.58, 0.7),
            rotation_probability=0.08,
            max_roll_degrees=40,
            min_face_size=9,
            oversized_face_probability=0.0,
            low_contrast_probability=0.0,
            distortion=0.0,
        ),
    },
}
_PAPER: dict[str, Any] = {
    "optimizer": "sgd",
    "xavier_init": True,
    "learning_rate": 0.001,
    "weight_decay": 5e-4,
    "warmup_fraction": 0.0,
    "lr_decay_fraction": 0.0,
    "lr_milestones": (200 / _PAPER_EPOCHS, 250 / _PAPER_EPOCHS),
    "score_weight": 2.0,
    "box_weight": 1.0,
    "landmark_weight": 0.1,
    "loss_overrides": {"loss_normalizer": "batch"},
    "validation_fraction": 0.0,
    "freeze_batch_norm": False,
    "mining_interval_per_image": 0.0,
    "augmentation": Augmentation(
        crop_size=1024,
        square_crops=True,
        label_size_threshold=20,
        min_face_size=0,
        min_landmark_face_size=0,
        oversized_face_probability=0.0,
        low_contrast_probability=0.0,
        distortion=0.0,
    ),
}
_BASELINE = _PAPER | {"score_weight": 1.0, "box_weight": 2.0, "loss_overrides": {}}


def create_recipe(name: str, architecture: str, /, *, is_fine_tuning: bool = False, **settings: Any) -> Recipe:
    """Create a named recipe.

    Args:
        name: One of `RECIPES`. "quick" is `Recipe`'s defaults. "paper" and "baseline" are for FaceBoxes, and last
            300 epochs unless `settings` has a budget.
        architecture: A name in `ARCHITECTURES`.
        is_fine_tuning: Leave the learning rate to `resolve_recipe`, even if the named recipe has one.
        settings: Overrides, as for `override_recipe`.
    """
    family = get_architecture(architecture).family
    if architecture in TEACHER_ARCHITECTURES or name not in (RECIPES if family == "faceboxes" else RECIPES[:1]):
        raise TrainingError(f"{architecture} has no recipe {name!r}")
    budget = {key: settings.pop(key) for key in Recipe.BUDGETS if settings.get(key) is not None}
    values = {"quick": {}, "paper": _PAPER, "baseline": _BASELINE}[name]
    if is_fine_tuning:
        values = values | {"learning_rate": AUTO}
    if name == "quick" and not budget:
        raise TrainingError("a run needs one positive budget (steps, minutes or epochs), got none")
    settings = {key: value for key, value in settings.items() if key not in Recipe.BUDGETS}
    return override_recipe(Recipe(architecture, epochs=_PAPER_EPOCHS, **values), **budget, **settings)


def resolve_recipe(
    recipe: Recipe, image_count: int | None = None, pretrained_architecture: str | None = None
) -> Recipe:
    """Return `recipe` with every `AUTO` field set. A resolved recipe is returned unchanged.

    Args:
        recipe: The requested settings.
        image_count: The dataset's size, which decides the validation fraction and whether fine-tuning freezes the
            batch norms. None stands for a large dataset.
        pretrained_architecture: The architecture of the initial weights when fine-tuning, else None.
    """
    architecture = pretrained_architecture or recipe.architecture or DEFAULT_ARCHITECTURE
    family = get_architecture(architecture).family
    is_fine_tuning = pretrained_architecture is not None
    is_small = image_count is not None and image_count < _SMALL_DATASET_IMAGE_COUNT
    defaults = {
        "architecture": architecture,
        "learning_rate": FINE_TUNING_LEARNING_RATE if is_fine_tuning else _LEARNING_RATES.get(family, AUTO),
        "validation_fraction": _LARGE_DATASET_VALIDATION_FRACTION
        if image_count is None
        else get_default_validation_fraction(image_count),
        "freeze_batch_norm": is_fine_tuning and is_small,
    }
    return recipe.fill_auto_fields(_FAMILY_DEFAULTS.get(family, {}) | defaults)


def override_recipe(recipe: Recipe, /, **settings: Any) -> Recipe:
    """Return a copy of `recipe` with some settings replaced, and the family's defaults filled in.

    Args:
        recipe: The recipe to copy.
        settings: Fields of the recipe, of its augmentation, or of its family's model config or loss config, by field
            name or setting key. A budget replaces the recipe's budget.

    Raises:
        TrainingError: A name is unknown or a value is invalid.
    """
    family = recipe.model_config.family
    recipe = recipe.fill_auto_fields(_FAMILY_DEFAULTS.get(family, {}))
    loss_config = get_default_loss_config(family)
    groups = {
        "recipe": recipe,
        "augmentation": recipe.augmentation,
        "network": recipe.model_config,
        "loss": loss_config,
    }
    names = {group: [field.name for field in fields(instance)] for group, instance in groups.items()}  # type: ignore[arg-type]
    remaining = to_field_names(settings)
    overrides = {group: {name: remaining.pop(name) for name in names[group] if name in remaining} for group in groups}
    if remaining:
        unknown = ", ".join(map(get_setting_key, remaining))
        known = "; ".join(
            f"the {group} has {', '.join(map(get_setting_key, names[group]))}" for group in groups if names[group]
        )
        raise TrainingError(f"{recipe.architecture or family} has no setting named {unknown} ({known})")
    if overrides["recipe"].keys() & Recipe.BUDGETS:
        overrides["recipe"] = dict.fromkeys(Recipe.BUDGETS) | overrides["recipe"]
    recipe = apply_overrides(recipe, overrides["recipe"])
    return replace(
        recipe,
        augmentation=apply_overrides(recipe.augmentation, overrides["augmentation"]),
        model_overrides=recipe.model_overrides | _validate_overrides(recipe.model_config, overrides["network"]),
        loss_overrides=recipe.loss_overrides | _validate_overrides(loss_config, overrides["loss"]),
    )


def _validate_overrides(config: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return `overrides` converted to the types of `config`'s fields."""
    updated = apply_overrides(config, overrides)
    return {name: getattr(updated, name) for name in overrides}
