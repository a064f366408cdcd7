"""The plot of a run's losses."""

import json
import math
from contextlib import suppress
from pathlib import Path

from facespot.datasets.lines import read_lines
from facespot.evaluation.plots import create_panels, save_figure
from facespot.training.storage.migrations import migrate_log_row


def plot_run(log_path: Path, output_path: Path, title: str) -> None:
    """Plot each loss term in `log_path` against the step, and save the figure to `output_path`."""
    rows = {}
    for line in read_lines(log_path):
        with suppress(json.JSONDecodeError):  # a line truncated by a killed process
            row = migrate_log_row(json.loads(line.text))
            rows[row.pop("steps")] = row  # after a resume, the later line for a step replaces the earlier
    steps = sorted(rows)
    names = [name for name in rows[steps[0]] if name != "seconds"]
    terms = list(dict.fromkeys(name.rpartition("/")[2] for name in names))  # a joint run logs ARCHITECTURE/TERM
    figure, panels = create_panels(len(terms))
    for name in names:
        architecture, _, term = name.rpartition("/")
        panel = panels[terms.index(term)]
        panel.plot(steps, [rows[step].get(name, math.nan) for step in steps], ".-", label=architecture)
        panel.set(xlabel="step", ylabel=f"{term} loss")
        if architecture:
            panel.legend()
    figure.suptitle(title)
    save_figure(figure, output_path)
