"""`facespot reproduce`."""

import argparse
import json
from pathlib import Path

from facespot.cli.options import add_labels_options, make_range_parser
from facespot.cli.runs import add_run_options, get_settings, print_warning, require_budget, require_single_process
from facespot.cli.table import print_table
from facespot.datasets.annotations import LabeledImage
from facespot.datasets.formats.fddb import read_fddb
from facespot.datasets.read import read_datasets
from facespot.experiments.bundled_recipe import BACKBONE_REPOSITORY, RECIPE_NAME, create_joint_recipe
from facespot.training.memory import keep_freed_memory
from facespot.training.recipes import RECIPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    papers = parser.add_subparsers(dest="paper", required=True)
    models = papers.add_parser(RECIPE_NAME, help="a teacher and four students; the budget is for all stages")
    yolo = papers.add_parser("yolo", help="table I of the hints paper; the budget is for all models together")
    faceboxes = papers.add_parser("faceboxes", help="Multi-Task FaceBoxes' tables 1 to 3; the budget is for each row")
    for paper in (models, yolo, faceboxes):
        add_labels_options(paper)
        add_run_options(paper, "the experiment's directory; repeating the command resumes it")
        paper.add_argument("--json", action="store_true", help="print one JSON line per row instead of the table")
    for paper in (yolo, faceboxes):
        paper.add_argument("--fddb", type=Path, required=True, metavar="DIR", help="FDDB's directory")
    models.add_argument(
        "--backbone",
        type=Path,
        metavar="FILE",
        help=f"the teacher's timm ConvNeXt checkpoint (default: download {BACKBONE_REPOSITORY})",
    )
    yolo.add_argument("--width", type=make_range_parser(float, 0.01, 4), default=1.0, help="the teacher's (default: 1)")
    yolo.add_argument("--side-by-side", action="store_true", help="train two models at a time, on half the cores each")
    faceboxes.add_argument("--recipe", choices=RECIPES, default=RECIPES[0])
    faceboxes.add_argument("--scale", type=make_range_parser(float, 0.01, 8), default=3.0, help="FDDB's (default: 3)")
    faceboxes.add_argument("--afw", type=Path, metavar="DIR", help="also score AFW")
    faceboxes.add_argument("--pascal", type=Path, metavar="DIR", help="also score PASCAL")


def run(options: argparse.Namespace) -> int:
    settings = get_settings(options)
    require_budget(settings)
    require_single_process()

    from facespot.evaluation import Afw, Benchmark, Fddb, Pascal
    from facespot.experiments import bundled_models, faceboxes_tables, yolo_hints
    from facespot.experiments.runs import ExperimentRuns
    from facespot.training.run import validate_images

    def read_images() -> list[LabeledImage]:
        images = read_datasets(options.data, settings.get("ignore_below"), settings.get("classes"))
        return validate_images(images, print_warning)

    runs = ExperimentRuns(options.output, options.device, options.terms)
    keep_freed_memory()
    if options.paper == RECIPE_NAME:
        settings["ignore_below"] = create_joint_recipe(**settings).ignore_below
        rows = bundled_models.run_recipe(read_images(), runs, options.backbone, **settings)
    elif options.paper == "yolo":
        fddb = read_fddb(options.fddb)  # before the slow validation of the images
        rows = yolo_hints.run_experiment(read_images(), fddb, runs, parallel=options.side_by_side, **settings)
    else:
        benchmarks: dict[Benchmark, float] = {Fddb(options.fddb): options.scale}
        benchmarks |= {
            benchmark_type(directory): 1
            for benchmark_type, directory in ((Afw, options.afw), (Pascal, options.pascal))
            if directory
        }
        rows = list(faceboxes_tables.run_experiment(read_images(), benchmarks, runs, options.recipe, **settings))
    if options.json:
        print("\n".join(json.dumps({"version": 1} | row) for row in rows))
    else:
        print_table(options.paper, rows)
    return 0
