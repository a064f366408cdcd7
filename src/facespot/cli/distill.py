"""`facespot distill`."""

import argparse
import sys

from facespot.cli.options import add_labels_options, make_range_parser
from facespot.cli.runs import (
    add_run_options,
    get_settings,
    print_summary,
    print_warning,
    require_budget,
    require_single_process,
)
from facespot.datasets.read import read_datasets
from facespot.training.memory import keep_freed_memory
from facespot.training.recipes import create_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labels_options(parser)
    add_run_options(parser)
    parser.add_argument("--teacher", required=True, metavar="WEIGHTS", help="a bundled model, a run or its weights")
    parser.add_argument("--architecture", help="the student's, which --set can reduce (default: the teacher's)")
    parser.add_argument(
        "--hints",
        type=make_range_parser(float, 0, 0.99),
        default=0.3,
        metavar="FRACTION",
        help="of the budget, for the three stages; the rest is for the labels (default: 0.3)",
    )
    parser.add_argument("--outputs", action="store_true", help="also train on the teacher's outputs")
    parser.add_argument(
        "--inherit",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="initialize each layer that the teacher also has from its weights (default: yes)",
    )
    parser.add_argument("--resume", action="store_true", help="with the same options: resume the run in RUN")


def run(options: argparse.Namespace) -> int:
    settings = get_settings(options)
    require_budget(settings)
    require_single_process()

    from facespot.training.distill import create_student_recipe, distill
    from facespot.training.storage.schema import encode_model_config
    from facespot.training.storage.serialization import load_weights

    teacher = load_weights(options.teacher)
    if options.architecture:
        recipe = create_recipe("quick", options.architecture, **settings)
    else:
        recipe = create_student_recipe(teacher, **settings)
    for role, config in (("teacher", teacher.network.config), ("student", recipe.model_config)):
        description = ", ".join(f"{key}={value}" for key, value in encode_model_config(config).items())
        print(f"The {role}: {config.parameters:,} parameters, {config.family} with {description}", file=sys.stderr)
    images = read_datasets(options.data, recipe.ignore_below, recipe.classes)
    keep_freed_memory()
    try:
        weights = distill(
            teacher,
            images,
            recipe,
            options.output,
            hints_fraction=options.hints,
            distill_outputs=options.outputs,
            inherit=options.inherit,
            resume=options.resume,
            terms=options.terms,
            device=options.device,
            progress=True,
            on_warning=print_warning,
        )
    except KeyboardInterrupt:
        print("To resume, repeat the command with --resume", file=sys.stderr)
        raise
    print_summary(weights, options.output)
    return 0
