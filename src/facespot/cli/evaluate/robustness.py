"""`facespot evaluate robustness`."""

import argparse
import json
import sys

from facespot.cli.options import UsageError
from facespot.cli.table import print_table
from facespot.evaluation.benchmark import FORMAT_VERSION
from facespot.evaluation.detectors import load_detector
from facespot.evaluation.robustness.report import SECTIONS, evaluate_robustness, find_wider_labels

_FIRST_COLUMNS = {
    "by_size": "size",
    "by_roll": "roll",
    "filling_the_frame": "side",
    "grey_scans": "size",
    "by_condition": "condition",
    "by_attribute": "attribute",
}


def run_evaluation(options: argparse.Namespace) -> None:
    """Print the robustness report of each model."""
    if unknown := set(options.sections or ()).difference(SECTIONS):
        raise UsageError(f"--sections has {min(unknown)!r}, which is not one of {', '.join(SECTIONS)}")
    if options.plot and options.sections:
        raise UsageError("--plot needs the whole report, without --sections")
    if not options.sections and find_wider_labels(options.data) is None:
        print(f"facespot: by_attribute is omitted: {options.data / 'wider'} has no validation labels", file=sys.stderr)
    detectors = {model: load_detector(model, options.threshold, options.max_side) for model in options.model}
    reports = {}
    for model, detector in detectors.items():
        report = evaluate_robustness(detector, options.data, sections=options.sections)
        reports[model] = report
        if options.json:
            header = {"detector": model, "version": FORMAT_VERSION, "benchmark": "robustness"}
            print(json.dumps(header | report), flush=True)
            continue
        print(f"{model}\n")
        if "false_alarms_per_100" in report:
            print(f"{report['false_alarms_per_100']} false positives per 100 photos without faces\n")
        for key, column in _FIRST_COLUMNS.items():
            if key in report:
                print_table(key.replace("_", " "), ({column: name, **row} for name, row in report[key].items()))
        for attribute, groups in report.get("by_group", {}).items():
            print_table(f"by {attribute}", ({"group": group, "recall": recall} for group, recall in groups.items()))
    if options.plot:
        from facespot.evaluation.plots import plot_robustness

        plot_robustness(reports, options.plot)
