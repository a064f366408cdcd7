"""Execution of an experiment's independent jobs in parallel worker processes."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue

import torch
from torch.multiprocessing.spawn import ProcessExitedException, spawn

from facespot.errors import FacespotError, TrainingError
from facespot.experiments.runs import ExperimentRuns
from facespot.training.memory import keep_freed_memory

JobSequence = Sequence[Callable[[ExperimentRuns], object]]


def run_job_sequences(sequences: Sequence[JobSequence], runs: ExperimentRuns, *, parallel: bool) -> None:
    """Run the jobs of each sequence in order.

    Args:
        sequences: Independent sequences of jobs.
        runs: The argument of every job.
        parallel: Run each sequence in a worker process with an equal fraction of the threads. Only the first shows
            progress. If a worker fails or is interrupted, or this process dies, the others save checkpoints and stop.
    """
    if not parallel:
        for sequence in sequences:
            for job in sequence:
                job(runs)
        return
    errors: SimpleQueue[BaseException] = get_context("spawn").SimpleQueue()
    thread_count = max(1, torch.get_num_threads() // len(sequences))
    try:
        spawn(_run_worker, (sequences, runs, thread_count, errors), len(sequences))  # type: ignore[no-untyped-call]
    except ProcessExitedException as exit_error:
        if errors.empty():
            raise TrainingError(f"{exit_error}; if memory ran out, resume without parallel training") from None
        raise errors.get() from None


def _run_worker(
    index: int,
    sequences: Sequence[JobSequence],
    runs: ExperimentRuns,
    thread_count: int,
    errors: "SimpleQueue[BaseException]",
) -> None:
    torch.set_num_threads(thread_count)
    keep_freed_memory()
    try:
        run_job_sequences([sequences[index]], replace(runs, progress=runs.progress and index == 0), parallel=False)
    except (FacespotError, OSError, KeyboardInterrupt) as error:  # `spawn` treats an interrupt as success
        errors.put(error)
        sys.exit(1)
