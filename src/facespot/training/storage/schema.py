"""Conversion between the training types and their stored form in the current format version.

Stored keys and tensor names are independent of field and attribute names. `facespot.training.settings` has the keys
of the settings.
"""

from collections.abc import Mapping
from dataclasses import MISSING, asdict, fields

from torch import Tensor

from facespot.networks.catalog import FAMILIES, ModelConfig
from facespot.training.history import RunRecord
from facespot.training.recipe import Augmentation, Recipe
from facespot.training.settings import (
    apply_overrides,
    get_field_name,
    get_setting_key,
    to_field_names,
    to_setting_keys,
)
from facespot.training.storage.migrations import Json

_RECORD_KEYS = {
    "recipe": "recipe",
    "has_landmarks": "landmarks",
    "image_count": "pictures",
    "label_checksum": "labels",
    "step_count": "steps",
    "elapsed_seconds": "seconds",
    "metrics_before": "before",
    "metrics_after": "after",
    "teacher_architecture": "teacher",
    "teacher_checksum": "teacher_checksum",
    "is_hints_stage": "hints",
    "imported_from": "imported",
    "recipe_name": "recipe_name",
    "implicit_settings": "implicit_settings",
}
_RECORD_FIELDS = {key: name for name, key in _RECORD_KEYS.items()}
_ALWAYS_STORED = ("has_landmarks", "step_count", "elapsed_seconds")

# The stored spelling of each dot-separated component of a tensor name, where it differs from the one in the code.
_STORED_COMPONENTS = {
    # Module attributes
    "large_face_head": "lookout",
    "global_conv": "gather",
    "first_conv": "first",
    "second_conv": "second",
    "reductions": "squeezes",
    "downsample": "halve",
    "branch_1x1": "point",
    "branch_pool": "pooled",
    "branch_3x3": "near",
    "branch_double_3x3": "far",
    "input_adapter": "entrance",
    "output_adapter": "widening",
    # Checkpoint state
    "hard_negatives": "decoys",
    "first_moment": "mean",
    "second_moment": "square",
}
_CODE_COMPONENTS = {stored: name for name, stored in _STORED_COMPONENTS.items()}


def encode_tensor_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return `tensors` under their stored names."""
    return _replace_components(tensors, _STORED_COMPONENTS)


def decode_tensor_names(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return stored `tensors` under the names that `state_dict` and `Weights.state` use."""
    return _replace_components(tensors, _CODE_COMPONENTS)


def _replace_components(tensors: Mapping[str, Tensor], replacements: dict[str, str]) -> dict[str, Tensor]:
    return {
        ".".join(replacements.get(component, component) for component in name.split(".")): tensor
        for name, tensor in tensors.items()
    }


def encode_model_config(config: ModelConfig) -> Json:
    """Return the fields of `config` by setting key."""
    return to_setting_keys(asdict(config))


def decode_model_config(family: str, stored: Json) -> ModelConfig:
    """Return the model config of `family` that `encode_model_config` stored."""
    return apply_overrides(FAMILIES[family](), stored)


def encode_recipe(recipe: Recipe) -> Json:
    """Return the resolved `recipe` as JSON values, by setting key."""
    values = asdict(recipe)
    for name in ("augmentation", "model_overrides", "loss_overrides", "final_overrides"):
        values[name] = to_setting_keys(values[name])
    return to_setting_keys(values)


def decode_recipe(stored: Json) -> Recipe:
    """Return the recipe that `encode_recipe` stored."""
    values = to_field_names(stored)
    values["augmentation"] = apply_overrides(Augmentation(), values["augmentation"])
    values["model_overrides"] = to_field_names(values["model_overrides"])
    values["loss_overrides"] = to_field_names(values["loss_overrides"])
    values["final_overrides"] = to_field_names(values.get("final_overrides", {}))
    return apply_overrides(Recipe(steps=1), values)


def encode_record(record: RunRecord) -> Json:
    """Return `record` as JSON values, without the optional fields that are at their defaults."""
    values = {
        field.name: getattr(record, field.name)
        for field in fields(record)
        if field.default is MISSING or field.name in _ALWAYS_STORED or getattr(record, field.name) != field.default
    }
    values["recipe"] = encode_recipe(record.recipe)
    if record.implicit_settings:
        values["implicit_settings"] = [get_setting_key(name) for name in record.implicit_settings]
    return {_RECORD_KEYS[name]: value for name, value in values.items()}


def decode_record(stored: Json) -> RunRecord:
    """Return the record that `encode_record` stored."""
    values = {_RECORD_FIELDS[key]: value for key, value in stored.items()}
    values["recipe"] = decode_recipe(values["recipe"])
    values["implicit_settings"] = tuple(map(get_field_name, values.get("implicit_settings", ())))
    return RunRecord(**values)
