"""The class names of a YOLO dataset, from `classes.txt`, Darknet's `*.names` or a YAML file."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from facespot.datasets.directories import get_directory_split, remove_role_words
from facespot.datasets.lines import check_nesting_depth, read_text
from facespot.errors import DataError

MAX_YAML_BYTES = 2**18
_YAML_SUFFIXES = (".yaml", ".yml")


class YoloConfig(NamedTuple):
    """The class names by id (empty if unknown), and the number of keypoints if the file declares it."""

    class_names: dict[int, str]
    keypoint_count: int | None = None


def is_config_file(path: Path) -> bool:
    """Return whether the name of `path` is one that holds YOLO's class names."""
    return path.name.lower() == "classes.txt" or path.suffix.lower() in (".names", ".labels", *_YAML_SUFFIXES)


def create_config_lookup(root: Path) -> Callable[[Path], YoloConfig]:
    """Return a cached function from a directory under `root` to the nearest config at or above it.

    The search continues above `root` only while that is a part of a dataset, such as `images` or `obj_train_data`.
    The function raises `DataError` if two files in one directory name different classes.
    """

    @cache
    def find_config(directory: Path) -> YoloConfig:
        directory = directory.absolute()
        paths = [path for path in sorted(directory.glob("[!.]*")) if is_config_file(path) and path.is_file()]
        configs = {path.name: config for path in paths if (config := read_config(path)).class_names}
        if len({tuple(sorted(config.class_names.items())) for config in configs.values()}) > 1:
            raise DataError(f"{directory}: {' and '.join(configs)} name different classes; give the right one as DATA")
        if configs:
            return max(configs.values(), key=lambda config: config.keypoint_count or 0)
        is_part = directory.name and (get_directory_split(directory.name) or not remove_role_words(directory.name))
        return find_config(directory.parent) if is_part or root.absolute() in directory.parents else YoloConfig({})

    return find_config


def read_config(path: Path) -> YoloConfig:
    """Read a file for which `is_config_file` holds, or raise `DataError`."""
    if path.suffix.lower() not in _YAML_SUFFIXES:
        return YoloConfig(dict(enumerate(filter(None, map(str.strip, read_text(path).strip("\x1a").split("\n"))))))
    document = _read_yaml(path)
    if not isinstance(document, dict):
        return YoloConfig({})
    try:
        names = document.get("names") or {}
        names = dict(enumerate(names)) if isinstance(names, list) else names
        if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
            raise ValueError("names must be a list or a mapping of strings")
        keypoint_count = int(document["kpt_shape"][0]) if document.get("kpt_shape") else None
        return YoloConfig({int(key): name.strip() for key, name in names.items()}, keypoint_count)
    except (LookupError, TypeError, ValueError) as error:
        raise DataError(f"{path}: cannot read the class names ({error})") from error


def _read_yaml(path: Path) -> Any:
    import yaml

    text = read_text(path, MAX_YAML_BYTES)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            check_nesting_depth(depth, path)
        # BaseLoader keeps scalars as strings, and never expands an alias or a merge key.
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise DataError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from error
