"""The number of usable CPUs, and an ordered parallel map."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")
_PENDING_ITEMS_PER_THREAD = 3


def count_usable_cpus(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_path: Path = Path("/proc/self/cgroup")
) -> int:
    """Count the CPUs that affinity allows, limited by the quotas of this process's cgroup and its ancestors."""
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = _read_cgroup_membership(membership_path)
    for controller, file_names in (("", ["cpu.max"]), ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"])):  # v2, v1
        group = PurePosixPath(groups.get(controller, "").lstrip("/"))
        for ancestor in (group, *group.parents):
            directory = cgroup_root / controller / ancestor
            with suppress(OSError, ValueError):  # no such file, or the quota "max"
                quota, period = (int(word) for name in file_names for word in (directory / name).read_text().split())
                if quota > 0:
                    cpu_count = min(cpu_count, math.ceil(quota / period))
    return cpu_count


def _read_cgroup_membership(membership_path: Path) -> dict[str, str]:
    """Map each controller to this process's cgroup. The v2 hierarchy's controller is the empty string."""
    try:
        rows = [line.split(":", 2) for line in membership_path.read_text().splitlines()]
        return {controller: group for _, controllers, group in rows for controller in controllers.split(",")}
    except (OSError, ValueError):
        return {}


def map_in_order(function: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Like `map`, on `threads` threads, reading at most three items for each thread ahead of the consumer."""
    if threads == 1:
        yield from map(function, items)
        return
    executor = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            while pending and (len(pending) > _PENDING_ITEMS_PER_THREAD * threads or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
