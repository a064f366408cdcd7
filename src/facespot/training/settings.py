"""Setting keys, and type-checked overrides of frozen dataclasses from JSON values."""

import math
from collections.abc import Mapping
from dataclasses import fields, replace
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_args, get_origin

from facespot.errors import TrainingError

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

Settings = TypeVar("Settings", bound="DataclassInstance")

# The key that `--set` and stored files use for a field, where it differs from the field's name.
# Renaming a field needs only an entry here. Renaming a key needs a migration.
_SETTING_KEYS = {
    # Recipe
    "batch_size": "batch",
    "warmup_fraction": "warmup",
    "validation_fraction": "validation",
    "directory_weights": "folder_weights",
    "freeze_batch_norm": "frozen_norms",
    "shuffle_buffer_size": "pool",
    "mining_interval_per_image": "mine_every",
    "xavier_init": "xavier",
    "model_overrides": "shape",
    "loss_overrides": "loss",
    # Augmentation
    "crop_size": "side",
    "max_scale_factor": "max_zoom",
    "rotation_probability": "rolled",
    "max_roll_degrees": "max_roll",
    "grayscale_probability": "grey",
    "min_face_size": "min_face",
    "min_landmark_face_size": "min_landmark_face",
    "square_crops": "squares",
    "oversized_face_probability": "oversized",
    "low_contrast_probability": "faded",
    # Loss configs
    "loss_normalizer": "normaliser",
    "negative_ratio": "negatives",
    # Model configs
    "stem_channels": "stem",
    "block_counts": "blocks",
    "neck_channels": "neck",
    "width_multiplier": "width",
    "anchor_aspect_ratio": "aspect",
    "dropped_layers": "drop",
}
_FIELD_NAMES = {key: field_name for field_name, key in _SETTING_KEYS.items()}


def get_setting_key(field_name: str) -> str:
    """Return the key of `field_name` in `--set` and in stored files."""
    return _SETTING_KEYS.get(field_name, field_name)


def get_field_name(name: str) -> str:
    """Return the field name for `name`, which is a setting key or already a field name."""
    return _FIELD_NAMES.get(name, name)


def to_setting_keys(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each field name replaced by its setting key."""
    return {get_setting_key(name): value for name, value in values.items()}


def to_field_names(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each setting key replaced by its field name."""
    return {get_field_name(name): value for name, value in values.items()}


def apply_overrides(settings: Settings, overrides: Mapping[str, Any]) -> Settings:
    """Return a copy of the dataclass `settings` with some fields replaced.

    Args:
        settings: A dataclass instance.
        overrides: Values by field name or setting key. A list becomes a tuple where the field is one.

    Raises:
        TrainingError: A name is unknown, or a value has the wrong type or is a negative or non-finite number.
    """
    field_types = {field.name: field.type for field in fields(settings)}
    values = {}
    for name, value in to_field_names(overrides).items():
        key = get_setting_key(name)
        if name not in field_types:
            raise TrainingError(f"{type(settings).__name__} has no setting named {key}")
        try:
            values[name] = _convert_value(field_types[name], value)
        except ValueError:
            expected = _describe_type(field_types[name])
            raise TrainingError(f"{key} cannot be {value!r}; expected {expected}") from None
    return replace(settings, **values)


def _convert_value(field_type: Any, value: Any) -> Any:
    origin = get_origin(field_type)
    members = get_args(field_type)
    if origin is UnionType:
        return None if value is None else _convert_value(members[0], value)
    if origin is tuple:
        items = value if isinstance(value, list | tuple) else [value]
        members = members[:1] * len(items) if members[-1] is Ellipsis else members
        return tuple(_convert_value(member, item) for member, item in zip(members, items, strict=True))
    if origin is dict and members[1] is float and isinstance(value, dict):
        return {key: _convert_value(float, item) for key, item in value.items()}
    if origin is Literal:
        is_valid = value in members
    elif field_type in (int, float):
        is_number = isinstance(value, field_type | int) and not isinstance(value, bool)
        is_valid = is_number and math.isfinite(value) and value >= 0
    else:
        is_valid = isinstance(value, origin or field_type)
    if not is_valid:
        raise ValueError
    return value


def _describe_type(field_type: Any) -> str:
    if get_origin(field_type) is Literal:
        return " or ".join(get_args(field_type))
    if get_origin(field_type) is UnionType:
        return _describe_type(get_args(field_type)[0])
    descriptions = {int: "a non-negative integer", float: "a non-negative number", bool: "true or false"}
    return descriptions.get(field_type, str(field_type) if get_origin(field_type) else field_type.__name__)
