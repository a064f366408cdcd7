"""Recursive listing of a directory's files."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

# Thumbnails, deleted files and snapshots of NAS systems, Windows, macOS and Linux, in lower case.
_SYSTEM_DIRECTORIES = frozenset(
    {
        "@eadir",
        "@recycle",
        "@recently-snapshot",
        "@sharebin",
        "@tmp",
        "#recycle",
        "#snapshot",
        "~snapshot",
        "$recycle.bin",
        "recycler",
        "system volume information",
        "__macosx",
        "network trash folder",
        "temporary items",
        "lost+found",
    }
)
_SYSTEM_FILE_PREFIXES = ("._", ".trashed-", ".pending-")  # macOS's metadata; Android's deleted and incomplete files


def walk_files(
    directory: str | Path,
    should_enter: Callable[[Path], bool] = lambda _: True,
    on_skip: Callable[[str, str], object] = lambda path, reason: None,
) -> Iterator[str]:
    """Yield the paths of the files below `directory`, in name order, with `directory` as their prefix.

    Hidden and system directories, system files, pipes and devices are skipped. A link to a directory is followed,
    unless it leads to an ancestor, or to a directory that another link has led to. A broken link, or a directory that
    cannot be listed, is yielded like a file, so that reading it fails and is reported.

    Args:
        should_enter: Selects among the other subdirectories.
        on_skip: Called with the path and the reason for each entry that is skipped, other than by `should_enter`.
    """
    link_targets: set[Path] = set()
    pending = [(os.fspath(directory), False)]
    while pending:
        parent, is_link = pending.pop()
        if is_link and (reason := _register_link(Path(parent), link_targets)):
            on_skip(parent, reason)
            continue
        try:
            with os.scandir(parent) as iterator:
                entries = sorted(iterator, key=lambda entry: entry.name)
        except OSError:
            yield parent
            continue
        subdirectories = []
        for entry in entries:
            try:
                is_directory = entry.is_dir()
                reason = _get_skip_reason(entry)
            except OSError:
                is_directory = False
                reason = None
            if reason:
                on_skip(entry.path, reason)
            elif not is_directory:
                yield entry.path
            elif should_enter(Path(entry.path)):
                subdirectories.append((entry.path, _is_link(entry)))
        pending += reversed(subdirectories)


def _get_skip_reason(entry: os.DirEntry[str]) -> str | None:
    if entry.is_dir():
        if entry.name.casefold() in _SYSTEM_DIRECTORIES:
            return "a system directory"
        return "a hidden directory" if entry.name.startswith(".") or _has_hidden_attribute(entry) else None
    if entry.name.startswith(_SYSTEM_FILE_PREFIXES):
        return "a system file"
    return None if entry.is_file() or stat.S_ISREG(entry.stat().st_mode) else "not a regular file"


def _has_hidden_attribute(entry: os.DirEntry[str]) -> bool:
    if sys.platform == "win32":
        return bool(entry.stat().st_file_attributes & stat.FILE_ATTRIBUTE_HIDDEN)
    else:
        return bool(getattr(entry.stat(), "st_flags", 0) & stat.UF_HIDDEN)


def _is_link(entry: os.DirEntry[str]) -> bool:
    """Whether `entry` is a symbolic link or a Windows junction."""
    return entry.is_symlink() or bool(getattr(entry.stat(follow_symlinks=False), "st_reparse_tag", 0))


def _register_link(link: Path, link_targets: set[Path]) -> str | None:
    """Add the target of `link` to `link_targets`, or return the reason not to follow it."""
    target = link.resolve()
    ancestors = link.absolute().parents
    if target in ancestors[0].resolve().parents or any(target == ancestor.resolve() for ancestor in ancestors):
        return "a link to a directory that contains it"
    if target in link_targets:
        return "a second link to one directory"
    link_targets.add(target)
    return None
