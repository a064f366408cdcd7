"""Lookup of a dataset's image by any spelling of its path."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from facespot.imaging.formats import IMAGE_SUFFIXES


class ImageNameIndex:
    """Matches a path to one of `names`, ignoring leading directories, the suffix, letter case and Unicode form."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_tail: dict[str, list[str]] = defaultdict(list)
        for name in self._names:
            tails = _list_tails(name)
            self._by_path[tails[0]].append(name)
            for tail in tails:
                self._by_tail[tail].append(name)

    def find_name(self, path: str) -> str:
        """Return the name that ends with all of `path`, or that `path` ends with.

        Raises:
            LookupError: No name matches, or several do.
        """
        if path in self._names:
            return path
        tails = _list_tails(path)
        candidates = [self._by_path.get(tails[0]), self._by_tail.get(tails[0]), *map(self._by_path.get, tails[1:])]
        names = next(filter(None, candidates), None)
        if names is None:
            raise LookupError("the dataset has no such image")
        if len(names) > 1:
            raise LookupError(f"{len(names)} of the dataset's images have this name")
        return names[0]


def normalize_name(name: str) -> str:
    """Return a key for a relative path that ignores its separator, letter case and Unicode form."""
    return unicodedata.normalize("NFC", name.replace("\\", "/").casefold())


def _list_tails(path: str) -> list[str]:
    """Return `path` without its image suffix, then without each successive leading directory."""
    text = normalize_name(path)
    stem, dot, suffix = text.rpartition(".")
    parts = (stem if dot + suffix in IMAGE_SUFFIXES else text).split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
