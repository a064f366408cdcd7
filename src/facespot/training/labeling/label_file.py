"""The file of a dataset's soft labels: a NumPy archive, without the images."""

import os
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from facespot.atomic import replace_atomically
from facespot.datasets.annotations import LabeledImage
from facespot.errors import DataError
from facespot.training.data.labels import SoftLabeledImage
from facespot.training.resume import compute_label_checksum

FORMAT_VERSION = 1
_FIELDS = ("boxes", "landmarks", "ignored", "confidences", "priorities")


def save_soft_labels(
    labeled_images: Sequence[SoftLabeledImage], source_images: Sequence[LabeledImage], output_path: Path
) -> None:
    """Atomically write the labels of `labeled_images`, which are `source_images` in order, with new labels."""
    with replace_atomically(output_path) as partial_path, partial_path.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            version=FORMAT_VERSION,
            source_checksum=compute_label_checksum(source_images),
            names=np.frombuffer(b"\0".join(os.fsencode(image.name) for image in labeled_images), np.uint8),
            face_ends=np.cumsum([len(image.boxes) for image in labeled_images]),
            **{name: np.concatenate([getattr(image, name) for image in labeled_images]) for name in _FIELDS},
        )


def load_soft_labels(path: Path, source_images: Sequence[LabeledImage]) -> list[SoftLabeledImage]:
    """Return `source_images` with the labels that `save_soft_labels` wrote for them to `path`.

    Raises:
        DataError: The file is corrupt, of a later format version, or was written for other images or labels.
    """
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            if (version := int(archive["version"])) > FORMAT_VERSION:
                raise DataError(f"{path}: written by a later facespot (format {version}); upgrade to open it")
            if archive["source_checksum"] != compute_label_checksum(source_images):
                raise DataError(f"{path}: written for another dataset")
            columns = {name: np.split(archive[name], archive["face_ends"][:-1]) for name in _FIELDS}
    except DataError:
        raise
    except (zipfile.BadZipFile, KeyError, ValueError, TypeError, EOFError) as error:
        raise DataError(f"{path}: not a facespot label file, or a corrupt one") from error
    return [
        SoftLabeledImage.from_image(image, origin=None, **{name: column[index] for name, column in columns.items()})
        for index, image in enumerate(source_images)
    ]
