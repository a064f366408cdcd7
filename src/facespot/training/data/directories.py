"""A recipe's settings by image directory: the validation split and the sampling weights."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from facespot.arrays import FloatArray, IndexArray
from facespot.datasets.annotations import LabeledImage
from facespot.datasets.split import split_train_validation
from facespot.training.recipe import Recipe


def find_directories(images: Sequence[LabeledImage], directories: Sequence[str]) -> IndexArray:
    """Return the index (images,) of the last of `directories` that contains each image, or -1.

    A directory is one inside a dataset, or the path or name of the dataset itself.
    """
    indices = np.full(len(images), -1)
    datasets = {image.dataset for image in images}
    for index, directory in enumerate(directories):
        prefix = directory.rstrip("/") + "/"
        matches = {path for path in datasets if path and (path == Path(directory) or path.name == prefix[:-1])}
        indices[[image.name.startswith(prefix) or image.dataset in matches for image in images]] = index
    return indices


def get_directory_values(images: Sequence[LabeledImage], values: Mapping[str, float], default: float) -> FloatArray:
    """Return the value (images,) of each image's directory in `values`, or `default`."""
    return np.array([*values.values(), default], float)[find_directories(images, list(values))]


def split_dataset(images: Sequence[LabeledImage], recipe: Recipe) -> tuple[list[LabeledImage], list[LabeledImage]]:
    """Return the training and validation images of the resolved `recipe`, each in the order of `images`."""
    fractions = get_directory_values(images, recipe.directory_validation, recipe.validation_fraction)
    negative_fractions = get_directory_values(images, recipe.negative_validation, 0.0)
    fractions = np.maximum(fractions, negative_fractions * [not len(image.boxes) for image in images])
    validation: set[LabeledImage] = set()
    for fraction in np.unique(fractions):
        group = [images[index] for index in np.flatnonzero(fractions == fraction).tolist()]
        validation.update(split_train_validation(group, fraction)[1])
    return [image for image in images if image not in validation], [image for image in images if image in validation]


class DirectoryMixture:
    """Rescales sampling weights so that each directory of `fractions` gets its fraction of the total.

    The fractions are relative, so a directory without images is skipped. The images in none of the directories get
    the fraction that they make up of `images`.
    """

    def __init__(self, images: Sequence[LabeledImage], fractions: Mapping[str, float]) -> None:
        self._groups = find_directories(images, list(fractions)) + 1
        self._fractions = np.array([np.mean(self._groups == 0), *fractions.values()])

    def normalize_weights(self, weights: FloatArray, image_index: IndexArray) -> FloatArray:
        """Return the rescaled `weights` (K,) of items, such as faces, that belong to the images `image_index` (K,)."""
        groups = self._groups[image_index]
        totals = np.bincount(groups, weights, len(self._fractions))
        return np.asarray(weights * (self._fractions / np.maximum(totals, 1e-30))[groups])
