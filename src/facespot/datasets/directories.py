"""The files of a dataset, and the conventional names of its directories."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from facespot.datasets.names import normalize_name
from facespot.errors import DataError
from facespot.walk import walk_files

_ROLE_WORDS = frozenset({"images", "jpegimages", "img", "imgs", "labels", "annotations", "xml", "xmls", "obj"})
_FILLER_WORDS = _ROLE_WORDS | {"data", "set", "split"}
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_PROBED_NAME_COUNT = 50


def list_files(directory: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the files under `directory` that are not hidden and have one of the lowercase `suffixes`."""
    endings = tuple(suffixes)
    paths = (Path(path) for path in walk_files(directory) if path.lower().endswith(endings))
    return [path for path in paths if not path.name.startswith(".")]


def list_subdirectories(directory: Path) -> list[Path]:
    """Return the immediate subdirectories that are not hidden; none if `directory` cannot be listed."""
    try:
        with os.scandir(directory) as entries:
            return sorted(Path(entry) for entry in entries if entry.is_dir() and not entry.name.startswith("."))
    except OSError:
        return []


def find_subdirectory(directory: Path, name: str) -> Path | None:
    """Return the subdirectory with the lowercase `name` in any letter case, or None."""
    return next((path for path in list_subdirectories(directory) if path.name.lower() == name), None)


@lru_cache(4096)
def get_directory_split(name: str) -> str | None:
    """Return "train", "val" or "test" for a directory name such as `valid`, `train2017` or `obj_train_data`."""
    words = [word for word in _split_words(name) if word not in _FILLER_WORDS]
    return _SPLITS.get(words[0]) if len(words) == 1 else None


def get_file_split(path: Path) -> str | None:
    """Return the one split that the stem of `path` mentions, or else that of its directory, or None."""
    splits = {_SPLITS[word] for word in _split_words(path.stem) if word in _SPLITS}
    return splits.pop() if len(splits) == 1 else get_directory_split(path.absolute().parent.name)


@lru_cache(4096)
def remove_role_words(name: str) -> str:
    """Return a normalized directory name without words such as `images` and `labels`, so that the two pair up."""
    return "_".join(word for word in re.split("[_-]", normalize_name(name)) if word not in _ROLE_WORDS)


def is_structural_directory(name: str) -> bool:
    """Return whether the directory `name` is a conventional part of a dataset, such as `images` or `train`."""
    return bool(_ROLE_WORDS.intersection(re.split("[_-]", name.lower())) or get_directory_split(name))


class FileResolver:
    """Resolves the paths in a label file to files whose letter case or Unicode form may differ."""

    def __init__(self) -> None:
        self._listings: dict[str, dict[str, list[str]]] = {}

    def find_file(self, directory: Path, name: str) -> Path | None:
        """Return the file for the path `name` within `directory`: the exact match, or the only inexact one."""
        path = os.fspath(directory)
        for part in name.split("/"):
            matches = self._list_directory(path).get(normalize_name(part), [])
            if part not in matches and len(matches) != 1:
                return directory / name if os.path.isfile(directory / name) else None  # noqa: PTH113 (never raises)
            path += os.sep + (part if part in matches else matches[0])
        return Path(path)

    def _list_directory(self, directory: str) -> dict[str, list[str]]:
        if directory not in self._listings:
            self._listings[directory] = defaultdict(list)
            with suppress(OSError):
                for name in os.listdir(directory):  # noqa: PTH208
                    self._listings[directory][normalize_name(name)].append(name)
        return self._listings[directory]


def locate_images(label_path: Path, names: Sequence[str], conventional: Sequence[Path]) -> list[Path]:
    """Return the file for each of the image `names` that `label_path` lists, whether or not it exists.

    The candidate directories are the `conventional` ones, and the subdirectories of those and of the label file's
    directory. Of those with a listed image, the label file's split is preferred, then a conventional one.

    Raises:
        DataError: Two directories rank equally.
    """
    resolver = FileResolver()
    label_split = get_file_split(label_path)
    parents = [label_path.parent, *(path for path in conventional if path.name == "images")]
    if is_structural_directory(label_path.parent.name):
        parents.append(label_path.parent.parent)
    ranks = {}
    for directory in dict.fromkeys([*conventional, *(path for each in parents for path in list_subdirectories(each))]):
        match_count = sum(resolver.find_file(directory, name) is not None for name in names[:_PROBED_NAME_COUNT])
        split = get_directory_split(directory.name) or get_directory_split(directory.parent.name)
        split_rank = 0 if not (split and label_split) else 1 if split == label_split else -1
        if match_count:
            is_near = directory.is_relative_to(label_path.parent)
            ranks[directory] = (split_rank, is_near, directory in conventional, match_count)
    best = list({path.resolve(): path for path, rank in ranks.items() if rank == max(ranks.values())}.values())
    if len(best) > 1 and not best[0].samefile(best[1]):
        raise DataError(f"{label_path}: its images could be those in {best[0]} or in {best[1]}; move one of the two")
    directory = best[0] if best else conventional[0]
    return [resolver.find_file(directory, name) or directory / name for name in names]


def _split_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.lower())
