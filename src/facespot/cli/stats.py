"""`facespot stats`."""

import argparse
import json
from typing import Any

from facespot.cli.options import add_labels_options, add_report_options
from facespot.cli.table import print_table
from facespot.datasets.read import read_datasets
from facespot.datasets.statistics import DatasetStatistics
from facespot.output_paths import check_output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labels_options(parser)
    add_report_options(parser)


def run(options: argparse.Namespace) -> int:
    if options.plot:
        check_output_path(options.plot, None, options.overwrite)
    datasets = {
        str(path): DatasetStatistics.from_images(read_datasets([path], options.ignore_below, options.classes))
        for path in options.data
    }
    summaries: list[dict[str, Any]] = [{"set": name} | statistics.summarize() for name, statistics in datasets.items()]
    if options.json:
        print("\n".join(map(json.dumps, summaries)))
    else:
        print_table("counts", ({k: v for k, v in row.items() if not isinstance(v, dict)} for row in summaries))
        for key, title in (("min_side", "min(w, h) in pixels"), ("aspect", "w / h")):
            rows = ({"set": row["set"]} | {k: f"{v:.2f}" for k, v in row[key].items()} for row in summaries)
            print_table(f"{title}, by percentile", rows)
    if options.plot:
        from facespot.evaluation.plots import plot_statistics

        plot_statistics(datasets, options.plot)
    return 0
