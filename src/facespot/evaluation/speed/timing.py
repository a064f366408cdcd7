"""Latency, throughput and cold start of each benchmark entry."""

import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from facespot.datasets.split import subsample_evenly
from facespot.detection.json_lines import format_json_line
from facespot.errors import DataError
from facespot.evaluation.speed.entries import BenchmarkEntry, DetectorCalls
from facespot.evaluation.speed.inputs import create_benchmark_frames, write_large_jpeg
from facespot.evaluation.speed.interleaved import time_interleaved
from facespot.imaging.read import EXAMPLE_IMAGE_PATH, read_image
from facespot.parallel import count_usable_cpus, map_in_order

_LATENCY_IMAGE_COUNT = 16
_THROUGHPUT_IMAGE_COUNT = 200
_SLOW_ROUNDS = 3
# The kernel's high-water mark for the child: getrusage would include this process's peak.
_PRINT_PEAK_MEMORY = (
    "\nimport pathlib\np = pathlib.Path('/proc/self/status')\nprint(p.read_text() if p.exists() else '')"
)


class ResultTable(NamedTuple):
    """`rows` maps a detector's name to its values by column."""

    title: str
    rows: dict[str, dict[str, float]]


def describe_machine() -> dict[str, str]:
    """Return the CPU model, the CPU count and the inference engines' versions."""
    cpu_info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = re.search(r"model name\s*: (.*)", cpu_info)
    extensions = [
        unit for unit in ("avx2", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp") if unit in cpu_info.split()
    ]
    return {
        "cpu": f"{name[1] if name else platform.processor()} ({' '.join(extensions) or platform.machine()})",
        "cpus": f"{count_usable_cpus()} CPUs",
        "engines": f"ONNX Runtime {version('onnxruntime')}, OpenCV {cv2.__version__}"
        + (f", OpenVINO {version('openvino')}" if find_spec("openvino") else ""),
    }


def measure_speed(
    entries: Sequence[BenchmarkEntry], image_directory: Path | None, rounds: int
) -> Iterator[ResultTable]:
    """Yield the tables of latency (on one thread, then on all), throughput and cold start.

    Args:
        image_directory: Its JPEGs are timed as an additional case.
        rounds: Each time is the median of this many.
    """
    cases = create_benchmark_frames()
    cpus = count_usable_cpus()
    with tempfile.TemporaryDirectory() as directory:
        write_large_jpeg(large_jpeg := Path(directory, "large.jpg"))
        file_lists = {"12 MP JPEGs": [large_jpeg] * 4 * cpus}
        if image_directory:
            files = sorted(path for path in image_directory.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
            if not files:
                raise DataError(f"{image_directory}: found no JPEG")
            file_lists["pictures"] = subsample_evenly(files, _THROUGHPUT_IMAGE_COUNT)
            cases["pictures"] = [read_image(path) for path in subsample_evenly(files, _LATENCY_IMAGE_COUNT)]
        for threads in sorted({1, cpus}):
            rows = _measure_latency(entries, cases, large_jpeg, threads, rounds)
            yield ResultTable(f"milliseconds an image, {threads} thread{'s' * (threads > 1)}", rows)
        rows = _measure_throughput(entries, file_lists, min(rounds, _SLOW_ROUNDS))
        yield ResultTable(f"images a second, files in to JSON out, a file on each of {cpus} CPUs", rows)
    yield ResultTable("one photo from a cold start", _measure_cold_start(entries, min(rounds, _SLOW_ROUNDS)))


def _measure_latency(
    entries: Sequence[BenchmarkEntry], cases: Mapping[str, list[Any]], large_jpeg: Path, threads: int, rounds: int
) -> dict[str, dict[str, float]]:
    cv2.setNumThreads(threads)
    loaded = [entry.load(threads) for entry in entries]
    rows: dict[str, dict[str, float]] = {entry.name: {} for entry in entries}
    for case, frames in {**cases, "12 MP JPEG": []}.items():
        frames_by_bgr = {False: frames, True: [np.ascontiguousarray(frame[..., ::-1]) for frame in frames]}
        jobs = {
            entry.name: partial(_call_on_each, calls.detect_array, frames_by_bgr[entry.bgr])
            if frames
            else partial(_call_on_each, calls.detect_file, [large_jpeg])
            for entry, calls in zip(entries, loaded, strict=True)
        }
        # A single frame is timed as in a video stream: after a call that warms the caches.
        is_single_frame = len(frames) == 1
        for name, seconds in time_interleaved(
            jobs, rounds if is_single_frame else -(-rounds // 3), warm_each=is_single_frame
        ).items():
            rows[name][case] = 1000 * seconds / max(len(frames), 1)
    return rows


def _measure_throughput(
    entries: Sequence[BenchmarkEntry], file_lists: Mapping[str, list[Path]], rounds: int
) -> dict[str, dict[str, float]]:
    def process_files(calls: DetectorCalls, files: list[Path]) -> list[str]:
        return list(
            map_in_order(lambda path: format_json_line(str(path), calls.detect_file(path)), files, count_usable_cpus())
        )

    cv2.setNumThreads(1)
    loaded = {entry.name: entry.load(1) for entry in entries if entry.is_thread_safe}
    rows: dict[str, dict[str, float]] = {name: {} for name in loaded}
    for case, files in file_lists.items():
        jobs = {name: partial(process_files, calls, files) for name, calls in loaded.items()}
        for name, seconds in time_interleaved(jobs, rounds).items():
            rows[name][case] = len(files) / seconds
    return rows


def _measure_cold_start(entries: Sequence[BenchmarkEntry], rounds: int) -> dict[str, dict[str, float]]:
    rows: dict[str, dict[str, float]] = {entry.name: {} for entry in entries}

    def run_program(entry: BenchmarkEntry) -> None:
        command = [sys.executable, "-c", f"import sys\n{entry.program}{_PRINT_PEAK_MEMORY}", str(EXAMPLE_IMAGE_PATH)]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        if peak := re.search(r"VmHWM:\s*(\d+) kB", output):
            rows[entry.name]["peak MB"] = int(peak[1]) * 1024 / 1e6

    times = time_interleaved({entry.name: partial(run_program, entry) for entry in entries}, rounds)
    return {name: {"seconds": seconds} | rows[name] for name, seconds in times.items()}


def _call_on_each(call: Callable[[Any], object], inputs: Sequence[Any]) -> None:
    for value in inputs:
        call(value)
