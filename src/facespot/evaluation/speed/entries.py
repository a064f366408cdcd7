"""The detectors of the speed benchmark, each called as its users call it."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from facespot.arrays import ImageArray
from facespot.detection.detector import Detector
from facespot.detection.faces import Faces
from facespot.errors import ModelError
from facespot.evaluation.baselines import BASELINES, Baseline, YuNetOpenCV, YuNetOpenVINO, load_baseline
from facespot.evaluation.detectors import get_baseline_name


class DetectorCalls(NamedTuple):
    """The timed functions of a loaded detector."""

    detect_array: Callable[[ImageArray], Faces]
    detect_file: Callable[[Path], Faces]


class BenchmarkEntry(NamedTuple):
    """One model on one inference engine.

    Attributes:
        model: Its bundled name or its file.
        bgr: It takes arrays in OpenCV's channel order.
        load: Loads it for a thread count.
        program: Python source that detects the faces in the file `sys.argv[1]`, for the cold start.
    """

    name: str
    model: str
    bgr: bool
    load: Callable[[int], DetectorCalls]
    program: str
    is_thread_safe: bool = True


def list_benchmark_entries(
    models: Sequence[str], baseline_directory: Path | None, max_side: int | None
) -> list[BenchmarkEntry]:
    """Return an entry for each of `models`, and for each baseline file on each installed engine that runs it."""
    entries = [_create_facespot_entry(model, max_side) for model in models]
    if baseline_directory is None:
        return entries
    files = {path: name for path in sorted(baseline_directory.glob("*.onnx")) if (name := get_baseline_name(path))}
    if not files:
        raise ModelError(f"{baseline_directory}: found no yunet*.onnx or scrfd*.onnx")
    for path, name in files.items():
        engines = {"ONNX Runtime": BASELINES[name]}
        if name == "yunet":
            engines["OpenCV"] = YuNetOpenCV
            if find_spec("openvino"):
                engines["OpenVINO"] = YuNetOpenVINO
        entries += [_create_baseline_entry(engine, each, path, max_side) for engine, each in engines.items()]
    return entries


def _create_facespot_entry(model: str, max_side: int | None) -> BenchmarkEntry:
    def load_calls(threads: int) -> DetectorCalls:
        detect = Detector(model, max_side=max_side, threads=threads).detect
        return DetectorCalls(detect, detect)

    options = ["--model", model, "--max-side", str(max_side)]
    program = f"from facespot.cli import main\nassert main(['detect', sys.argv[1], *{options!r}]) == 0"
    return BenchmarkEntry(f"facespot {model}", model, False, load_calls, program)


def _create_baseline_entry(
    engine: str, baseline_type: type[Baseline], path: Path, max_side: int | None
) -> BenchmarkEntry:
    def load_calls(threads: int) -> DetectorCalls:
        baseline = load_baseline(baseline_type, path, None, max_side, threads)
        return DetectorCalls(baseline.detect_bgr, baseline.detect_file)

    program = (
        f"from pathlib import Path\nfrom {baseline_type.__module__} import {baseline_type.__name__} as Baseline\n"
        f"Baseline(Path({str(path)!r}), None, {max_side}, 1).detect_file(sys.argv[1])"
    )
    is_thread_safe = baseline_type in BASELINES.values()
    return BenchmarkEntry(f"{path.stem}, {engine}", str(path), True, load_calls, program, is_thread_safe)
