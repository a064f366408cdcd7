"""Interleaved timing, so that a change in the machine's speed affects all jobs equally."""

import time
from collections.abc import Callable, Mapping
from statistics import median

_PAUSE_SECONDS = 0.02  # for the previous job's idle threads to stop spinning


def time_interleaved(
    jobs: Mapping[str, Callable[[], object]], rounds: int, warm_each: bool = False
) -> dict[str, float]:
    """Return each job's median seconds over `rounds`. With `warm_each`, an untimed call precedes each timed one."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            time.sleep(_PAUSE_SECONDS)
            if warm_each:
                job()
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: median(values) for name, values in times.items()}
