"""Detection of a dataset's format from its files. An ambiguous directory is rejected."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from pathlib import Path

from facespot.datasets.annotations import LabeledImage
from facespot.datasets.directories import (
    find_subdirectory,
    get_directory_split,
    get_file_split,
    list_files,
    list_subdirectories,
    remove_role_words,
)
from facespot.datasets.formats import fddb, mathias
from facespot.datasets.formats.coco import is_coco_file, read_coco
from facespot.datasets.formats.retinaface import read_retinaface
from facespot.datasets.formats.voc import is_voc_file, read_voc
from facespot.datasets.formats.wider import read_wider
from facespot.datasets.formats.yolo import is_yolo_file, read_yolo
from facespot.datasets.formats.yolo_config import is_config_file
from facespot.datasets.pack import PACK_SUFFIX, read_pack
from facespot.datasets.pairing import get_pairing_key, pair_files, select_listed_entries
from facespot.errors import DataError
from facespot.imaging.formats import IMAGE_SUFFIXES

Reader = Callable[[], list[LabeledImage]]

DATASET_SUFFIXES = frozenset({*IMAGE_SUFFIXES, ".txt", ".xml", ".json", PACK_SUFFIX})
_LABEL_FILES = (
    "label.txt",
    "wider_face_train_bbx_gt.txt",
    "wider_face_split/wider_face_train_bbx_gt.txt",
    *mathias.ANNOTATIONS.values(),
)
_PER_IMAGE_FORMATS = {".txt": is_yolo_file, ".xml": is_voc_file}


def read_directory(directory: Path, files: Sequence[Path], classes: Collection[str] | None) -> list[LabeledImage]:
    """Read the dataset in `directory`, whose `files` are those with one of `DATASET_SUFFIXES`."""
    readers = _find_listing_readers(directory, classes)
    label_paths = {suffix: _select_label_files(directory, files, suffix) for suffix in _PER_IMAGE_FORMATS}
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in files)
    if not readers and not (has_images and any(label_paths.values())):
        root, related_files = _list_counterpart_files(directory, files)
        if related_files:
            directory = root
            files = related_files
            label_paths = {suffix: _select_label_files(root, files, suffix) for suffix in _PER_IMAGE_FORMATS}
    # Empty or unrecognized text files, such as captions, are labels only if nothing else is.
    examples = {suffix: next(filter(test, label_paths[suffix]), None) for suffix, test in _PER_IMAGE_FORMATS.items()}
    if not readers and not any(examples.values()):
        examples = {suffix: next(iter(paths), None) for suffix, paths in label_paths.items()}
    for suffix, example in examples.items():
        if example:
            readers[example] = partial(_read_per_image_labels, directory, files, label_paths[suffix], classes)
    if len(readers) > 1:
        raise DataError(
            f"{directory}: has several sets of labels ({', '.join(map(str, readers))}); give one of them as DATA: "
            "its file, its directory, or YOLO's file of class names"
        )
    if readers:
        return readers.popitem()[1]()
    subdirectories = [path for path in list_subdirectories(directory) if get_directory_split(path.name) == "train"]
    if len(subdirectories) == 1:
        return read_directory(subdirectories[0], [path for path in files if subdirectories[0] in path.parents], classes)
    if len(documents := _list_json_files(directory)) == 1:
        return read_coco(documents[0], classes)  # for its error message
    raise DataError(
        f"{directory}: found no labels. Expected label.txt, WIDER's bbx_gt.txt, FDDB-folds, a COCO .json, "
        "YOLO's .txt files, VOC's .xml files, or packs"
    )


def read_file(path: Path, classes: Collection[str] | None) -> list[LabeledImage]:
    """Read the dataset that the file `path` labels, configures or lists."""
    suffix = path.suffix.lower()
    if suffix == PACK_SUFFIX:
        return read_pack(path)
    if suffix == ".mat":
        return mathias.read_mathias(path)
    if suffix == ".json":
        return read_coco(path, classes)
    if path.name.lower().endswith("bbx_gt.txt"):
        return read_wider(path)
    if is_config_file(path):
        return _read_known_format(path.parent, ".txt", classes, config_path=path)
    if voc_root := _get_voc_root(path.absolute()):
        return _read_known_format(voc_root, ".xml", classes, list_path=path)
    if _is_image_list(path):
        return _read_known_format(path.parent, ".txt", classes, list_path=path)
    return read_retinaface(path)


def _find_listing_readers(directory: Path, classes: Collection[str] | None) -> dict[Path, Reader]:
    """Return a reader for each set of labels whose files list many images, by its first file."""
    paths = [directory / name for name in _LABEL_FILES if (directory / name).is_file()]
    documents = [path for path in _list_json_files(directory) if is_coco_file(path)]
    paths += [path for path in documents if get_file_split(path) == "train"] or documents
    readers: dict[Path, Reader] = {path: partial(read_file, path, classes) for path in paths}
    if folds := sorted(directory.glob(fddb.FOLDS)):
        readers[folds[0]] = partial(fddb.read_fddb, directory)
    if packs := sorted(directory.glob(f"[!.]*{PACK_SUFFIX}")):
        readers[packs[0]] = lambda: [image for path in packs for image in read_pack(path)]
    return readers


def _list_json_files(directory: Path) -> list[Path]:
    parents = filter(None, (directory, *(find_subdirectory(directory, name) for name in ("annotations", "labels"))))
    return [path for parent in parents for path in sorted(parent.glob("[!.]*.[jJ][sS][oO][nN]")) if path.is_file()]


def _select_label_files(root: Path, files: Sequence[Path], suffix: str) -> list[Path]:
    """Return the `files` with `suffix` that pair with an image, or whose content is that of a label file."""
    candidates = [path for path in files if path.suffix.lower() == suffix and not is_config_file(path)]
    candidates = [path for path in candidates if not _get_voc_root(path)]
    if not candidates:
        return []
    stems = {path.stem.casefold() for path in candidates}
    is_ascii = all(map(str.isascii, stems))  # other stems may match in another Unicode form
    images = (path for path in files if path.suffix.lower() in IMAGE_SUFFIXES)
    keys = {get_pairing_key(path, root) for path in images if not is_ascii or path.stem.casefold() in stems}
    return [path for path in candidates if get_pairing_key(path, root) in keys or _PER_IMAGE_FORMATS[suffix](path)]


def _list_counterpart_files(directory: Path, files: Sequence[Path]) -> tuple[Path, list[Path]]:
    """For a part of a dataset such as `images/val` or `labels`, return the root and that part's files."""
    has_images = any(path.suffix.lower() in IMAGE_SUFFIXES for path in files)
    missing_suffixes = _PER_IMAGE_FORMATS.keys() if has_images else IMAGE_SUFFIXES
    for part in (directory, directory.parent):
        if part.name and remove_role_words(part.name) != part.name.lower().replace("-", "_"):
            siblings = [
                sibling / directory.relative_to(part)
                for sibling in list_subdirectories(part.parent)
                if sibling != part and remove_role_words(sibling.name) == remove_role_words(part.name)
            ]
            others = [
                path for sibling in siblings if sibling.is_dir() for path in list_files(sibling, missing_suffixes)
            ]
            return part.parent, [*files, *others] if others else []
    return directory, []


def _read_known_format(
    root: Path,
    suffix: str,
    classes: Collection[str] | None,
    config_path: Path | None = None,
    list_path: Path | None = None,
) -> list[LabeledImage]:
    files = list_files(root, DATASET_SUFFIXES)
    if not any(path.suffix.lower() in IMAGE_SUFFIXES for path in files):
        root, files = _list_counterpart_files(root, files)
    label_paths = _select_label_files(root, files, suffix)
    if not label_paths:
        raise DataError(f"{config_path or list_path}: found no images with {suffix} label files under {root}")
    return _read_per_image_labels(root, files, label_paths, classes, config_path, list_path)


def _read_per_image_labels(
    root: Path,
    files: Sequence[Path],
    label_paths: Sequence[Path],
    classes: Collection[str] | None,
    config_path: Path | None = None,
    list_path: Path | None = None,
) -> list[LabeledImage]:
    """Read YOLO's or VOC's `label_paths`: the images in `list_path`, or by default the training split."""
    image_paths = [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]
    entries = pair_files(root, image_paths, label_paths, all_splits=list_path is not None)
    for scope, path in ({root: list_path} if list_path else _find_training_lists(root, files)).items():
        entries = select_listed_entries(entries, path, scope)
    if label_paths[0].suffix.lower() == ".xml":
        return read_voc(entries, classes)
    return read_yolo(entries, root, classes, config_path)


def _find_training_lists(root: Path, files: Sequence[Path]) -> dict[Path, Path]:
    """Return VOC's `ImageSets` list or Darknet's `train.txt`, by the directory that it applies to."""
    lists: dict[Path, Path] = {}
    for name in ("trainval.txt", "train.txt"):
        lists |= {scope: path for path in files if path.name.lower() == name and (scope := _get_voc_root(path))}
    darknet_lists = {
        get_directory_split(path.stem): path
        for path in files
        if path.suffix == ".txt" and path.parent == root and get_directory_split(path.stem) and _is_image_list(path)
    }
    if "train" in darknet_lists and len(darknet_lists) > 1:
        lists[root] = darknet_lists["train"]
    return lists


def _get_voc_root(path: Path) -> Path | None:
    """Return the dataset's directory if `path` is in its `ImageSets` or `ImageSets/Main`, else None."""
    names = [part.lower() for part in path.parts[-3:-1]]
    if names == ["imagesets", "main"]:
        return path.parents[2]
    return path.parents[1] if names[-1:] == ["imagesets"] else None


def _is_image_list(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = file.read(4096).strip().partition("\n")[0].strip().lower()
    return not first_line.startswith("#") and first_line.endswith(tuple(IMAGE_SUFFIXES))
