"""The record of what jobs have written to one output, and the lock on that output.

It is a SQLite database in the user's state directory, so that no input path or detection is stored among outputs that
may be published.
"""

import hashlib
import json
import logging
import os
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from facespot.errors import OutputError

FORMAT_VERSION = 1  # part of the file name, so that no release reads another version's journal
STATE_DIRECTORY_VARIABLE = "FACESPOT_STATE_DIR"
_LOCK_TIMEOUT_SECONDS = 0.5
_PRUNE_INTERVAL_SECONDS = 24 * 3600
_RETENTION_SECONDS = 30 * 24 * 3600
_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA page_size = 1024;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS root (path BLOB PRIMARY KEY);
CREATE TABLE IF NOT EXISTS entries (job TEXT, input BLOB, entry TEXT, lines TEXT, PRIMARY KEY (job, input));
CREATE TABLE IF NOT EXISTS outputs (path BLOB PRIMARY KEY, job TEXT, input BLOB, stamp TEXT);
CREATE INDEX IF NOT EXISTS outputs_by_owner ON outputs (job, input);
COMMIT;
"""

_logger = logging.getLogger(__name__)


class Owner(NamedTuple):
    """The `job` and the absolute `input_path` that an output belongs to. The path is empty for a whole run's output."""

    job: str
    input_path: str = ""


class JournalEntry(NamedTuple):
    """A finished input.

    Attributes:
        path: The input's path, as the caller gave it.
        stamp: The input's size and modification time when it was read.
        settings: The job's settings.
        fingerprint: Identifies what else the result depends on, such as the faces given for this input.
        outputs: The resolved paths of the files written.
        counts: As in `FileResult`.
    """

    path: str
    stamp: str | None
    settings: dict[str, Any]
    fingerprint: str
    outputs: list[str]
    counts: dict[str, int]


def get_state_directory() -> Path:
    """Return the directory of facespot's private state: `$FACESPOT_STATE_DIR`, or the platform's own for this user."""
    from platformdirs import user_state_path

    return Path(os.environ.get(STATE_DIRECTORY_VARIABLE) or user_state_path("facespot", appauthor=False))


def read_stamp(path: str | Path) -> str | None:
    """Return the size and modification time of the regular file `path`, or None if there is no such file."""
    with suppress(OSError, ValueError):
        status = os.stat(path)  # noqa: PTH116
        if stat.S_ISREG(status.st_mode):
            return f"{status.st_size} {status.st_mtime_ns}"
    return None


@contextmanager
def open_journal(output: Path) -> Iterator["Journal"]:
    """Lock the file or directory `output`, and yield its journal. The lock ends with the block or the process.

    If the state directory is unwritable, a warning is logged, and the journal lasts only as long as the block.

    Raises:
        OutputError: Another run has locked `output`, or the journal's disk fails during the block.
    """
    root = os.fsencode(os.path.normcase(os.path.realpath(output)))
    path = get_state_directory() / "jobs" / f"{hashlib.sha256(root).hexdigest()[:32]}.v{FORMAT_VERSION}.sqlite"
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        _prune_journals(path)
        connection = _open_database(path, root)
    except (OSError, sqlite3.Error) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise OutputError(f"{output}: another run is writing to this output") from error
        message = "this run cannot be resumed, because %s is unusable (%s); set %s to a writable directory"
        _logger.warning(message, path, error, STATE_DIRECTORY_VARIABLE)
        connection = _open_database("", root)
    try:
        with closing(connection):
            yield Journal(connection)
    except sqlite3.Error as error:
        raise OutputError(f"{path}: cannot record the run's progress ({error})") from error


class Journal:
    """The finished inputs of one output, and the owner and stamp of each file written. For use on one thread."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get_entry(self, owner: Owner) -> JournalEntry | None:
        """Return the entry of a finished input, or None."""
        row = self._execute_sql("SELECT entry FROM entries WHERE job = ? AND input = ?", owner).fetchone()
        return None if row is None else JournalEntry(**json.loads(row[0]))

    def get_lines(self, owner: Owner) -> list[str]:
        """Return the JSON lines of a finished input."""
        [text] = self._execute_sql("SELECT lines FROM entries WHERE job = ? AND input = ?", owner).fetchone()
        return str(text).splitlines()

    def list_owners(self, job: str) -> list[Owner]:
        """Return the finished inputs of `job`, oldest first."""
        rows = self._connection.execute("SELECT input FROM entries WHERE job = ? ORDER BY rowid", [job])
        return [Owner(job, os.fsdecode(input_path)) for [input_path] in rows]

    def list_intact_outputs(self, owner: Owner) -> list[str]:
        """Return the resolved paths of the files that were written for `owner`, and are unchanged since."""
        rows = self._execute_sql("SELECT path, stamp FROM outputs WHERE job = ? AND input = ?", owner)
        return [os.fsdecode(path) for path, stamp in rows if read_stamp(os.fsdecode(path)) == stamp]

    def add_entry(self, owner: Owner, entry: JournalEntry, lines: Sequence[str], stamps: Sequence[str | None]) -> None:
        """Record a finished input, with the stamp of each of `entry.outputs`, in one transaction."""
        with self._connection:
            values = json.dumps(entry._asdict()), "\n".join(lines)
            self._execute_sql("REPLACE INTO entries VALUES (?, ?, ?, ?)", owner, *values)
            for path, stamp in zip(entry.outputs, stamps, strict=True):
                statement = "REPLACE INTO outputs (job, input, path, stamp) VALUES (?, ?, ?, ?)"
                self._execute_sql(statement, owner, os.fsencode(path), stamp)

    def remove_entries(self, owners: Iterable[Owner]) -> None:
        """Mark inputs as unfinished. They still own their outputs."""
        with self._connection:
            for owner in owners:
                self._execute_sql("DELETE FROM entries WHERE job = ? AND input = ?", owner)

    def _execute_sql(self, statement: str, owner: Owner, *parameters: object) -> sqlite3.Cursor:
        return self._connection.execute(statement, (owner.job, os.fsencode(owner.input_path), *parameters))


def _open_database(path: Path | str, root: bytes) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS)
    try:
        connection.executescript(_SCHEMA)
        with connection:
            connection.execute("REPLACE INTO root VALUES (?)", [root])
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def _prune_journals(current_path: Path) -> None:
    """At most once a day, delete the other journals that are unused for 30 days and whose output is missing."""
    marker = current_path.with_name("pruned")
    now = time.time()
    if marker.exists() and now - marker.stat().st_mtime < _PRUNE_INTERVAL_SECONDS:
        return
    marker.touch()
    for path in current_path.parent.glob(f"*.v{FORMAT_VERSION}.sqlite"):
        with suppress(OSError, sqlite3.Error):
            if path != current_path and now - path.stat().st_mtime > _RETENTION_SECONDS:
                with closing(sqlite3.connect(path, timeout=0)) as connection:
                    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                    roots = connection.execute("SELECT path FROM root").fetchall()
                if not any(os.path.lexists(root) for [root] in roots):
                    path.unlink()
