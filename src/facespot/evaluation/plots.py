"""Plots of benchmark curves, dataset statistics, the robustness report, and AP against latency."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from facespot.atomic import write_atomically
from facespot.datasets.statistics import DatasetStatistics
from facespot.evaluation.benchmark import Report
from facespot.evaluation.speed.trade_off_table import TradeOffTable
from facespot.evaluation.wider import LEVELS

_MAX_FALSE_POSITIVES = 2000
_ENGINE_STYLES = {"ONNX Runtime": "s--", "OpenVINO": "^-.", "OpenCV": "x:"}


def plot_curves(reports: Mapping[str, Report], path: Path) -> None:
    """Plot a panel for each of a benchmark's curves, with a line for each named detector."""
    first = next(iter(reports.values()))
    figure, panels = create_panels(len(first.curves))
    for panel, (key, example) in zip(panels, first.curves.items(), strict=True):
        for name, report in sorted(reports.items(), key=lambda item: -item[1].figures[key]):
            curve = report.curves[key]
            color = f"C{list(reports).index(name)}"
            suffix = f", subset of {report.images}" if report.subset else ""
            panel.plot(
                curve.x, curve.y, color=color, label=_escape_label(f"{name} ({report.figures[key]:.3f}{suffix})")
            )
        right = {"recall": 1, "false positives": _MAX_FALSE_POSITIVES}.get(example.x_label)
        panel.set(xlabel=example.x_label, ylabel=example.y_label, xlim=(0, right), ylim=(0, 1.01))
        panel.set_title(first.title + (f": {key}" if len(panels) > 1 else ""))
        panel.legend(loc="lower left" if example.x_label == "recall" else "lower right")
    save_figure(figure, path)


def plot_statistics(datasets: Mapping[str, DatasetStatistics], path: Path) -> None:
    """Plot a histogram of each dataset's faces by min(w, h) and by w / h."""
    figure, (size_panel, aspect_panel) = create_panels(2)
    for name, faces in datasets.items():
        for panel, values, edges in (
            (size_panel, faces.short_edge, np.geomspace(4, 1024, 25)),
            (aspect_panel, faces.aspect, np.arange(0.275, 1.6, 0.05)),
        ):
            counts, _ = np.histogram(values.clip(edges[0], edges[-1]), edges)
            panel.stairs(
                counts / len(values), edges, linewidth=2, label=_escape_label(f"{name} ({len(values):,} faces)")
            )
    _set_log2_axis(size_panel, [4, 8, 16, 32, 64, 128, 256, 512, 1024])
    size_panel.set(xlabel="min(w, h) in pixels", ylabel="fraction of faces")
    aspect_panel.set(xlabel="w / h", ylabel="fraction of faces")
    figure.legend(*size_panel.get_legend_handles_labels(), loc="outside upper center", ncols=min(len(datasets), 4))
    save_figure(figure, path)


def plot_robustness(reports: Mapping[str, Mapping[str, Any]], path: Path) -> None:
    """Plot recall against face size and roll, and usable landmarks on faces that fill the frame."""
    layout = (
        ("by_size", "recall", "face size in a 640 px frame"),
        ("by_roll", "recall", "roll in degrees"),
        ("filling_the_frame", "usable_landmarks", "side of a frame that the face fills"),
    )
    figure, panels = create_panels(len(layout))
    for panel, (section, measure, label) in zip(panels, layout, strict=True):
        for name, report in reports.items():
            steps = [int(step) for step in report[section]]
            panel.plot(steps, [row[measure] for row in report[section].values()], "o-", label=_escape_label(name))
        if section != "by_roll":
            _set_log2_axis(panel, steps if len(steps) < 8 else [8, 16, 32, 64, 128, 256, 640])
        panel.set(xlabel=label, ylabel=measure.replace("_", " "), ylim=(-0.02, 1.02))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=min(len(reports), 5))
    save_figure(figure, path)


def plot_trade_off(table: TradeOffTable, path: Path) -> None:
    """Plot a panel for each WIDER FACE level, with each detector's AP against its latency over input sizes."""
    figure, panels = create_panels(len(LEVELS))
    names = list(dict.fromkeys(point.detector for point in table.points))
    models = list(dict.fromkeys(point.model_hash for point in table.points))
    exponents = np.log2([point.latency_ms for point in table.points])
    for panel, level in zip(panels, LEVELS, strict=True):
        for name in names:
            points = sorted(
                (point for point in table.points if point.detector == name), key=lambda point: point.max_side
            )
            color = f"C{models.index(points[0].model_hash)}"
            style = next((style for engine, style in _ENGINE_STYLES.items() if name.endswith(engine)), "o-")
            latencies = [point.latency_ms for point in points]
            ap = [point.ap[level] for point in points]
            width = 2.5 if style == "o-" else 1.2
            panel.plot(latencies, ap, style, color=color, linewidth=width, markersize=4, label=_escape_label(name))
        _set_log2_axis(
            panel, [2.0**power for power in range(math.floor(exponents.min()), math.ceil(exponents.max()) + 1)]
        )
        panel.set(xlabel="milliseconds a frame, one thread", ylabel="AP", title=f"WIDER FACE: {level}")
    sizes = ", ".join(map(str, sorted({point.max_side for point in table.points})))
    scope = f"AP on {table.image_count:,} of {table.total_image_count:,} validation images"
    figure.suptitle(_escape_label(f"Long edge {sizes} px. {scope}. {table.machine['cpu']}", 200), fontsize=10)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=min(len(names), 6))
    save_figure(figure, path)


def create_panels(count: int) -> tuple[Figure, list[Axes]]:
    """Return a figure with a row of `count` panels."""
    figure = Figure((5 * count, 4.2), layout="constrained")
    panels = [figure.add_subplot(1, count, index + 1) for index in range(count)]
    for panel in panels:
        panel.grid(alpha=0.3)
    return figure, panels


def _set_log2_axis(panel: Axes, ticks: Sequence[float]) -> None:
    panel.set_xscale("log", base=2)
    panel.set_xticks(ticks, [f"{tick:g}" for tick in ticks])


def _escape_label(name: str, max_length: int = 48) -> str:
    """Escape `name`: Matplotlib parses dollar signs as math, and hides a label that starts with an underscore."""
    return " " + (name if len(name) <= max_length else "..." + name[3 - max_length :]).replace("$", r"\$")


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format that the suffix of `path` names."""
    figure.savefig(content := io.BytesIO(), format=path.suffix[1:].lower() or "png", dpi=90)
    write_atomically(path, content.getvalue())
