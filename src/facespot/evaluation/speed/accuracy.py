"""The benchmark entries' AP on WIDER FACE, and its trade-off against latency over input sizes."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from facespot.datasets.split import subsample_evenly
from facespot.detection.metadata import locate_model
from facespot.errors import DataError
from facespot.evaluation.benchmark import CURVE_MIN_SCORE
from facespot.evaluation.detectors import load_detector
from facespot.evaluation.speed.entries import BenchmarkEntry, list_benchmark_entries
from facespot.evaluation.speed.inputs import create_tiled_image
from facespot.evaluation.speed.interleaved import time_interleaved
from facespot.evaluation.speed.timing import ResultTable, describe_machine
from facespot.evaluation.speed.trade_off_table import TradeOffPoint, TradeOffTable
from facespot.evaluation.wider import Wider


class WiderScorer:
    """Scores each model file once for each input size, whichever engine runs it.

    Args:
        directory: WIDER FACE's directory. With None, every score must be in `stored`.
        image_count: Score this many of the existing images, evenly spaced. None scores as many as `stored`, or all.
        stored: A table whose scores are reused, if it is for the same number of images.
    """

    def __init__(self, directory: Path | None, image_count: int | None, stored: TradeOffTable | None = None) -> None:
        self._wider = Wider(directory) if directory else None
        self.image_count = image_count or (stored.image_count if stored else 0)
        self.total_image_count = stored.total_image_count if stored else 0
        if self._wider:
            sources = self._wider.sources
            if self.image_count:
                existing = [name for name, source in sources.items() if isinstance(source, Path) and source.is_file()]
                names = subsample_evenly(existing or list(sources), self.image_count)
                self._wider.sources = {name: sources[name] for name in names}
            self.image_count = len(self._wider.sources)
            self.total_image_count = len(sources)
        points = stored.points if stored and stored.image_count == self.image_count else []
        self._scores: dict[tuple[str, int | None], dict[str, float]] = {
            (point.model_hash, point.max_side): point.ap for point in points
        }

    def get_ap(self, model: str, max_side: int | None) -> dict[str, float]:
        """Return the AP of `model` by level, computing it if it is not stored."""
        key = _hash_model(model), max_side
        if key not in self._scores:
            if self._wider is None:
                raise DataError(f"no AP is stored for {model} at a long edge of {max_side}; WIDER FACE is needed")
            detections = self._wider.detect(load_detector(model, CURVE_MIN_SCORE, max_side), progress=True)
            self._scores[key] = {level: round(ap, 4) for level, ap in self._wider.score(detections).figures.items()}
        return self._scores[key]


def evaluate_on_wider(entries: Sequence[BenchmarkEntry], scorer: WiderScorer, max_side: int | None) -> ResultTable:
    """Return the AP of each of `entries` at one input size."""
    scope = f" (subset: {scorer.image_count} of {scorer.total_image_count} images)"
    title = "AP on WIDER FACE" + (scope if scorer.image_count < scorer.total_image_count else "")
    return ResultTable(title, {entry.name: scorer.get_ap(entry.model, max_side) for entry in entries})


def measure_trade_off(
    models: Sequence[str], baseline_directory: Path | None, sizes: Sequence[int], scorer: WiderScorer, rounds: int
) -> TradeOffTable:
    """Measure each detector's AP, and its latency on a 4:3 frame on one thread, at each long edge in `sizes`."""
    points = []
    for size in sizes:
        entries = list_benchmark_entries(models, baseline_directory, size)
        ap = {entry.name: scorer.get_ap(entry.model, size) for entry in entries}
        frame = create_tiled_image(size, size * 3 // 4, size * 3 // 4)
        cv2.setNumThreads(1)
        jobs: dict[str, Callable[[], object]] = {
            entry.name: partial(entry.load(1).detect_array, np.ascontiguousarray(frame[..., :: -1 if entry.bgr else 1]))
            for entry in entries
        }
        seconds = time_interleaved(jobs, rounds, warm_each=True)
        points += [
            TradeOffPoint(
                entry.name, _hash_model(entry.model), size, round(1000 * seconds[entry.name], 3), ap[entry.name]
            )
            for entry in entries
        ]
    return TradeOffTable(describe_machine(), scorer.image_count, scorer.total_image_count, points)


def _hash_model(model: str) -> str:
    return hashlib.sha256(locate_model(model).read_bytes()).hexdigest()[:16]
