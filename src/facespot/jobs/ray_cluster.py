"""Execution of a job's tasks on a Ray cluster. Needs the `ray` extra."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import lru_cache
from itertools import groupby
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from typing import Any
from unittest.mock import patch

from facespot.errors import FacespotError
from facespot.jobs.tasks import Task, TaskState, ignore_frame

_MAX_IMAGES_PER_CHUNK = 32
_PENDING_CHUNKS_PER_CPU = 4


@contextmanager
def connect_to_ray(address: str, **options: Any) -> Iterator[str]:
    """Connect to a cluster or, for the `address` "local", start one on the loopback interface. Yields its address."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    with tempfile.TemporaryDirectory() as home_directory, patch.dict(os.environ):
        environment = {}
        if address == "local":
            os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: the node's address is loopback
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
            options |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
            # Even with reporting off, a head node queries the cloud metadata servers, unless it finds this file.
            Path(home_directory, "ray_bootstrap_config.yaml").write_text("{}")
            environment = {"HOME": home_directory, "USERPROFILE": home_directory, "PYTHONUSERBASE": site.getuserbase()}
        import ray

        with patch.dict(os.environ, environment), redirect_stdout(sys.stderr):
            try:
                cluster = ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
            except (ConnectionError, ValueError) as error:
                raise FacespotError(f"cannot connect to the Ray cluster at {address}: {error}") from error
        try:
            yield getattr(cluster, "address_info", {}).get("gcs_address", address)
        finally:
            ray.shutdown()


def execute_on_ray(execute: Callable[[Task], TaskState], tasks: Sequence[Task], address: str) -> Iterator[TaskState]:
    """Lazily yield `execute(task)` in order. Every node must see the inputs and outputs at the same absolute paths.

    Ray retries the tasks of a worker that dies. An existing connection of this process is used, and left open.
    """
    if not tasks:
        return
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield from _execute_chunks(execute, tasks)
    else:
        with connect_to_ray(address):
            yield from _execute_chunks(execute, tasks)


def _execute_chunks(execute: Callable[[Task], TaskState], tasks: Sequence[Task]) -> Iterator[TaskState]:
    import ray

    max_pending_count = _PENDING_CHUNKS_PER_CPU * max(1, int(ray.cluster_resources().get("CPU", 1)))
    chunk_size = max(1, min(_MAX_IMAGES_PER_CHUNK, len(tasks) // max_pending_count))
    references = [ray.put(execute)]  # in a list, so that Ray passes the reference and not its value
    remote_function = ray.remote(_execute_chunk)
    pending: deque[tuple[list[Task], Any]] = deque()
    for is_video, group in groupby(tasks, lambda task: task.file.is_video):
        group_tasks = list(group)
        step = 1 if is_video else chunk_size
        for start in range(0, len(group_tasks), step):
            chunk = group_tasks[start : start + step]
            pending.append((chunk, remote_function.remote(references, chunk)))
            if len(pending) > max_pending_count:
                yield from _wait_for_chunk(*pending.popleft())
    while pending:
        yield from _wait_for_chunk(*pending.popleft())


def _wait_for_chunk(chunk: list[Task], reference: Any) -> list[TaskState]:
    import ray

    try:
        states, log_records = ray.get(reference)
    except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
        errors = (FacespotError(f"{task.file.path}: its Ray worker died on every attempt") for task in chunk)
        return [TaskState({}, True, ignore_frame, error=error) for error in errors]
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    for record in log_records:
        logging.getLogger(record.name).log(record.levelno, "%s", record.getMessage())
    return list(states)


def _execute_chunk(references: list[Any], chunk: list[Task]) -> tuple[list[TaskState], list[logging.LogRecord]]:
    """Run in a worker. Return the tasks' states, and their log records for the caller's handlers."""
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logger = logging.getLogger("facespot")
    logger.addHandler(handler := QueueHandler(records))
    try:
        states = list(map(_fetch_function(references[0]), chunk))
    finally:
        logger.removeHandler(handler)
    return states, [records.get() for _ in range(records.qsize())]


@lru_cache(1)
def _fetch_function(reference: Any) -> Any:
    """Deserialize the job's function, and so load its model, once in each worker."""
    import ray

    return ray.get(reference)
