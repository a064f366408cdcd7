"""`facespot bench`."""

import argparse
import json
import sys
from pathlib import Path

from facespot.cli.options import UsageError, make_range_parser, parse_figure_path, parse_max_side
from facespot.cli.table import print_table
from facespot.evaluation.speed.trade_off_table import TradeOffTable
from facespot.output_paths import check_output_path

_DEFAULT_SIZES = (160, 320, 480, 640, 1024)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "baselines", type=Path, nargs="?", metavar="BASELINES", help="a directory with yunet*.onnx and scrfd*.onnx"
    )
    parser.add_argument("--model", action="append", help="a bundled name or an exported file; may be repeated")
    parser.add_argument("--max-side", type=parse_max_side, default=640, metavar="PIXELS", help="for all (default: 640)")
    parser.add_argument("--pictures", type=Path, metavar="DIR", help="also time the JPEGs of this directory")
    parser.add_argument(
        "--rounds", type=make_range_parser(int, 1), default=15, help="report the median of this many (default: 15)"
    )
    parser.add_argument("--wider", type=Path, metavar="DIR", help="also score each detector on WIDER FACE")
    parser.add_argument(
        "--wider-images", type=make_range_parser(int, 1), metavar="COUNT", help="score an evenly spaced subset"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    group = parser.add_argument_group("AP against latency")
    group.add_argument("--plot", type=parse_figure_path, metavar="FILE", help="draw a curve for each detector")
    group.add_argument("--overwrite", action="store_true", help="replace the figure if it exists")
    group.add_argument(
        "--sizes",
        type=lambda text: sorted(set(map(make_range_parser(int, 32, 4096), text.split(",")))),
        metavar="PIXELS,PIXELS",
        help=f"the long edges (default: those in --curves, or {','.join(map(str, _DEFAULT_SIZES))})",
    )
    group.add_argument(
        "--curves",
        type=Path,
        metavar="FILE",
        help="measure only the curves, into this JSON table; the AP that it already has is reused",
    )
    group.add_argument("--redraw", action="store_true", help="draw --plot from --curves, and measure nothing")


def run(options: argparse.Namespace) -> int:
    stored = TradeOffTable.load(options.curves) if options.curves and options.curves.exists() else None
    if options.redraw and not (stored and options.plot):
        raise UsageError("--redraw needs --plot, and a --curves file that exists")
    if (options.plot or options.curves or options.wider_images) and not (options.wider or stored):
        raise UsageError("--plot, --curves and --wider-images need --wider, or a --curves file that exists")
    if options.plot:
        check_output_path(options.plot, None, options.overwrite)
    table = stored if options.redraw else _run_measurements(options, stored)
    if options.plot and table:
        from facespot.evaluation.plots import plot_trade_off

        plot_trade_off(table, options.plot)
    return 0


def _run_measurements(options: argparse.Namespace, stored: TradeOffTable | None) -> TradeOffTable | None:
    """Print the selected tables, and return the curves if they were measured."""
    from facespot.evaluation.speed.accuracy import WiderScorer, evaluate_on_wider, measure_trade_off
    from facespot.evaluation.speed.entries import list_benchmark_entries
    from facespot.evaluation.speed.timing import ResultTable, describe_machine, measure_speed

    def show_table(table: ResultTable, digits: int) -> ResultTable:
        if not options.json:
            rows = (
                {"detector": name} | {column: f"{value:.{digits}f}" for column, value in row.items()}
                for name, row in table.rows.items()
            )
            print_table(table.title, rows)
        return table

    models = options.model or ["default"]
    entries = list_benchmark_entries(models, options.baselines, options.max_side)
    scorer = WiderScorer(options.wider, options.wider_images, stored)
    machine = describe_machine()
    print(", ".join(machine.values()), file=sys.stderr)
    report: dict[str, object] = {"version": 1, "machine": machine}
    if not options.curves:
        accuracy = [show_table(evaluate_on_wider(entries, scorer, options.max_side), 3)] if options.wider else []
        times = [show_table(table, 2) for table in measure_speed(entries, options.pictures, options.rounds)]
        report |= {"max_side": options.max_side, "tables": [table._asdict() for table in times + accuracy]}
    curves = None
    if options.curves or options.plot:
        sizes = options.sizes or (sorted({point.max_side for point in stored.points}) if stored else _DEFAULT_SIZES)
        curves = measure_trade_off(models, options.baselines, sizes, scorer, options.rounds)
        report["curves"] = curves.to_dict()
        if options.curves:
            curves.save(options.curves)
        if not options.json:
            rows = (
                {"detector": point.detector, "long edge": point.max_side, "ms": f"{point.latency_ms:.2f}"} | point.ap
                for point in sorted(curves.points)
            )
            print_table(f"AP on {curves.image_count} of {curves.total_image_count} images, and latency", rows)
    if options.json:
        print(json.dumps(report))
    return curves
