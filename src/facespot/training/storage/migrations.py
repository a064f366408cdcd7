"""Migrations of stored JSON from earlier format versions to the current one.

They use stored keys and literal values only, never the dataclasses, so that later changes to the code cannot alter
what an earlier file means.
"""

from collections.abc import Callable, Mapping
from typing import Any

FORMAT_VERSION = 4

Json = dict[str, Any]

_RENAMED_IN_4 = {
    "lookout": "large_face_head",
    "on_decoys": "hard_negative_probability",
    "on_faces": "face_crop_probabilities",
    "whole": "single_image_probability",
    "quartered": "mosaic_split_probability",
    "renewed": "pool_refill_count",
    "dropped_up_to": "label_size_threshold",
    "drops": "lr_milestones",
    "decay": "lr_decay_fraction",
}
# Up to version 3, a recipe lacks the settings added after its run started. These values reproduce such a run.
_RECIPE_DEFAULTS_3: Json = {
    "classes": None,
    "frozen_norms": False,
    "epochs": None,
    "shape": {},
    "optimizer": "muon",
    "xavier": False,
    "drops": [],
    "normaliser": "positives",
    "negatives": 7,
    "distillation_weight": 0.5,
    "adam_lr_scale": 1.0,
    "adam_layer_scales": {},
    "max_gradient_norm": 0.0,
    "directory_fractions": {},
    "background_weights": {},
    "directory_validation": {},
    "negative_validation": {},
    "final_phase_start": 1.0,
    "final_overrides": {},
}
_AUGMENTATION_DEFAULTS_3: Json = {
    "dropped_up_to": 0.0,
    "squares": False,
    "oversized": 0.0,
    "faded": 0.0,
    "distortion": 0.0,
    "natural_scale_probability": 0.0,
    "any_angle_count": 0,
    "max_face_size": None,
}


def _rename_keys_3_to_4(values: Json) -> Json:
    return {_RENAMED_IN_4.get(key, key): value for key, value in values.items()}


def _migrate_header_1_to_2(header: Json) -> Json:
    return header | {"shape": {"refiner": False} | header["shape"]}


def _migrate_header_2_to_3(header: Json) -> Json:
    added = {"lookout": False} if header["family"] == "spot" else {}
    return header | {"shape": added | header["shape"], "discount": 0.0}


def _migrate_header_3_to_4(header: Json) -> Json:
    return header | {"shape": _rename_keys_3_to_4(header["shape"])}


def _migrate_record_3_to_4(record: Json) -> Json:
    recipe = _rename_keys_3_to_4(_RECIPE_DEFAULTS_3 | record["recipe"])
    missing = {key: value for key, value in _AUGMENTATION_DEFAULTS_3.items() if key not in recipe["augmentation"]}
    loss = {key: recipe.pop(key) for key in ("normaliser", "negatives")}
    recipe["loss"] = loss if "faceboxes" in recipe["architecture"] else {}  # no other family read them
    recipe["shape"] = _rename_keys_3_to_4(recipe["shape"])
    recipe["augmentation"] = _rename_keys_3_to_4(recipe["augmentation"] | missing)
    return record | {"recipe": recipe, "implicit_settings": list(_rename_keys_3_to_4(missing))}


# By the version that each one reads. A version without an entry needs no change.
_HEADER_MIGRATIONS = {1: _migrate_header_1_to_2, 2: _migrate_header_2_to_3, 3: _migrate_header_3_to_4}
_RECORD_MIGRATIONS = {3: _migrate_record_3_to_4}


def migrate_header(header: Json) -> Json:
    """Return the header of a weights file or checkpoint, including its history, in the current version."""
    version = header["version"]
    history = [migrate_record(record, version) for record in header["history"]]
    return _apply_migrations(_HEADER_MIGRATIONS, header, version) | {"version": FORMAT_VERSION, "history": history}


def migrate_record(record: Json, version: int) -> Json:
    """Return a history entry of format `version` in the current version."""
    return _apply_migrations(_RECORD_MIGRATIONS, record, version)


def migrate_log_row(row: Json) -> Json:
    """Return a row of `log.jsonl` with the current loss names. A resumed run's log can mix versions."""
    return _rename_keys_3_to_4(row)


def _apply_migrations(migrations: Mapping[int, Callable[[Json], Json]], values: Json, version: int) -> Json:
    for source_version in range(version, FORMAT_VERSION):
        if source_version in migrations:
            values = migrations[source_version](values)
    return values
