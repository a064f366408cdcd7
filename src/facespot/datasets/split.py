"""Subsets of a dataset."""

import hashlib
import os
from collections.abc import Sequence
from typing import TypeVar

from facespot.datasets.annotations import LabeledImage

Item = TypeVar("Item")


def subsample_evenly(items: Sequence[Item], count: int) -> list[Item]:
    """Return at most `count` of `items`, at a constant stride."""
    return list(items[:: max(1, len(items) // count)][:count])


def get_default_validation_fraction(image_count: int) -> float:
    """Return 0.2 for a small dataset, falling to 0.03 for a large one."""
    return round(min(0.2, max(0.03, 200 / max(image_count, 1))), 3)


def split_train_validation(
    images: Sequence[LabeledImage], validation_fraction: float
) -> tuple[list[LabeledImage], list[LabeledImage]]:
    """Return the training and validation images, split by name hash so that no seed or added image moves one."""
    training: list[LabeledImage] = []
    validation: list[LabeledImage] = []
    for image in images:
        position = int.from_bytes(_hash_name(image)[:4]) / 2**32
        (validation if position < validation_fraction else training).append(image)
    return training, validation


def sort_by_name_hash(images: Sequence[LabeledImage]) -> list[LabeledImage]:
    """Return `images` in a pseudorandom order that is identical on every machine."""
    return sorted(images, key=_hash_name)


def _hash_name(image: LabeledImage) -> bytes:
    return hashlib.sha256(os.fsencode(image.name)).digest()
