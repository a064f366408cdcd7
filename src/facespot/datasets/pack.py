"""Packs: downscaled, compressed images with their labels, in single files that are quick to transfer."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from facespot.atomic import replace_atomically
from facespot.datasets.annotations import LabeledImage
from facespot.errors import DataError
from facespot.imaging.read import decode_image
from facespot.imaging.resize import compute_downscaled_size
from facespot.output_paths import require_empty_directory
from facespot.parallel import count_usable_cpus, map_in_order

FORMAT_VERSION = 1
PACK_SUFFIX = ".pack"
_LABELS = ("boxes", "landmarks", "ignored")
_ROW_BYTES = 57  # of labels, for each face
_ARCHIVE_BYTES = 4096


def compress_images(images: Sequence[LabeledImage], max_side: int, quality: int) -> Iterator[LabeledImage]:
    """Yield each image as WebP bytes with a long edge of at most `max_side`, and its labels scaled to match."""

    def compress_image(image: LabeledImage) -> LabeledImage:
        pixels, width, height = decode_image(image.source, 2 * max_side)
        size = compute_downscaled_size(width, height, max_side)
        Image.fromarray(pixels).resize(size).save(content := io.BytesIO(), "WEBP", quality=quality, method=2)
        scale_factors = np.divide(size, (width, height), dtype=np.float32)
        boxes = image.boxes * np.tile(scale_factors, 2)
        landmarks = image.landmarks * scale_factors
        return replace(image, source=content.getvalue(), boxes=boxes, landmarks=landmarks)

    return map_in_order(compress_image, images, count_usable_cpus())


def estimate_packed_bytes(image: LabeledImage) -> int:
    """Return an upper bound on the bytes that the compressed `image` adds to a pack."""
    assert isinstance(image.source, bytes)
    return len(image.source) + _ROW_BYTES * len(image.boxes) + len(os.fsencode(image.name)) + 17


def split_by_size(images: Iterable[LabeledImage], max_bytes: float) -> Iterator[list[LabeledImage]]:
    """Group compressed images so that each group's pack is at most `max_bytes` bytes, or is one image."""
    group: list[LabeledImage] = []
    size = _ARCHIVE_BYTES
    for image in images:
        if group and size + estimate_packed_bytes(image) > max_bytes:
            yield group
            group = []
            size = _ARCHIVE_BYTES
        group.append(image)
        size += estimate_packed_bytes(image)
    yield group


def write_pack(images: Sequence[LabeledImage], path: Path) -> None:
    """Write compressed images as a NumPy archive."""
    contents = [image.source for image in images if isinstance(image.source, bytes)]
    with replace_atomically(path) as partial_path, partial_path.open("wb") as file:
        np.savez(
            file,
            allow_pickle=False,
            version=FORMAT_VERSION,
            names=np.frombuffer(b"\0".join(os.fsencode(image.name) for image in images), np.uint8),
            contents=np.frombuffer(b"".join(contents), np.uint8),
            content_ends=np.cumsum([len(content) for content in contents]),
            face_ends=np.cumsum([len(image.boxes) for image in images]),
            **{key: np.concatenate([getattr(image, key) for image in images]) for key in _LABELS},
        )


def write_packs(images: Iterable[LabeledImage], directory: Path, max_bytes: float) -> dict[Path, int]:
    """Write compressed `images` as packs of at most `max_bytes` into a new or empty `directory`: all, or none.

    Returns:
        The image count of each pack.
    """
    require_empty_directory(directory)
    staging_parent = next(path for path in (directory, *directory.absolute().parents) if path.is_dir())
    image_counts = {}
    with tempfile.TemporaryDirectory(prefix=".", dir=staging_parent) as staging_directory:
        for index, group in enumerate(split_by_size(images, max_bytes), 1):
            name = f"{index:03d}{PACK_SUFFIX}"
            write_pack(group, Path(staging_directory, name))
            image_counts[directory / name] = len(group)
        directory.mkdir(parents=True, exist_ok=True)
        for path in image_counts:
            Path(staging_directory, path.name).replace(path)
    return image_counts


def read_pack(path: Path) -> list[LabeledImage]:
    """Return the images of a pack, with their content as `source`, or raise `DataError`."""
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                if any(member.compress_type != zipfile.ZIP_STORED for member in archive.zip.infolist()):
                    raise ValueError("a member is compressed, so its size is unbounded")
                version = int(archive["version"])
                if version <= FORMAT_VERSION:
                    return _split_arrays(dict(archive))
        except Exception as error:  # zipfile and NumPy raise many types for corrupt files
            raise DataError(f"{path}: not a facespot pack, or a corrupt one") from error
    raise DataError(f"{path}: written by a later facespot (format {version}); upgrade to open it")


def _split_arrays(arrays: dict[str, np.ndarray]) -> list[LabeledImage]:
    face_count = len(arrays["boxes"])
    for key, total in (("content_ends", len(arrays["contents"])), ("face_ends", face_count)):
        if arrays[key][-1] != total or (np.diff(arrays[key], prepend=0) < 0).any():
            raise ValueError(f"{key} must ascend to {total}")
    shapes = [arrays[key].shape for key in _LABELS]
    if shapes != [(face_count, 4), (face_count, 5, 2), (face_count,)] or arrays["ignored"].dtype != bool:
        raise ValueError(f"the labels have the shapes {shapes}")
    names = os.fsdecode(arrays["names"].tobytes()).split("\0")
    contents = map(bytes, np.split(arrays["contents"], arrays["content_ends"][:-1]))
    labels = (np.split(arrays[key], arrays["face_ends"][:-1]) for key in _LABELS)
    return [LabeledImage(*values) for values in zip(names, contents, *labels, strict=True)]
