"""Options and output that the training commands share."""

import argparse
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from facespot.cli.options import UsageError, make_range_parser
from facespot.training.recipe import Recipe
from facespot.training.settings import to_field_names
from facespot.training.storage.files import MODEL_FILE

if TYPE_CHECKING:
    from facespot.training.weights import Weights

# The options whose destination is a setting key.
_SETTING_OPTIONS = (*Recipe.BUDGETS, "seed", "batch", "learning_rate", "validation", "ignore_below", "classes", "width")


def add_run_options(parser: argparse.ArgumentParser, output_help: str = "the run directory") -> None:
    """Add the output directory, the budget and the recipe's options to `parser`."""
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help=output_help)
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=make_range_parser(float, 1e-3), help="the budget, in minutes of training")
    budget.add_argument(
        "--steps", type=make_range_parser(int, 1), help="the budget, in steps; such a run is reproducible"
    )
    budget.add_argument(
        "--epochs", type=make_range_parser(float, 1e-3), help="the budget, in samples per training image"
    )
    parser.add_argument("--seed", type=make_range_parser(int, 0), help=f"default: {Recipe.seed}")
    parser.add_argument("--batch", type=make_range_parser(int, 1), help="samples per step (default: the recipe's)")
    parser.add_argument(
        "--learning-rate", type=make_range_parser(float, 0), help="default: the recipe's; lower with --from"
    )
    parser.add_argument(
        "--validation",
        type=make_range_parser(float, 0, 0.9),
        metavar="FRACTION",
        help="the size of the validation split (default: 0.2 of a small dataset, 0.03 of a large one)",
    )
    parser.add_argument(
        "--weight",
        type=parse_directory_weight,
        action="append",
        metavar="DIRECTORY=WEIGHT",
        help="sample the images under DIRECTORY this many times as often; may be repeated",
    )
    parser.add_argument(
        "--set",
        type=parse_setting,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="override a setting of the recipe or the architecture, such as side=384; may be repeated",
    )
    parser.add_argument("--device", help="a PyTorch device (default: cuda if available, else cpu)")
    parser.add_argument("--terms", default="", metavar="TEXT", help="terms of use to record in the weights")


def parse_directory_weight(text: str) -> tuple[str, float]:
    """Parse `DIRECTORY=WEIGHT`."""
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected DIRECTORY=WEIGHT, got {text!r}")
    directory, weight = text.rsplit("=", 1)
    return directory, make_range_parser(float, 1e-3, 1000)(weight)


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse `NAME=VALUE`: a number, true or false, a comma-separated list of those, a word or a JSON object."""
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    name, value = (item.strip() for item in text.split("=", 1))
    if not value.startswith("{"):  # an object's keys are directory or parameter names
        value = value.lower()
    try:
        values = json.loads(f"[{value}]")
    except json.JSONDecodeError:
        values = [value]
    return name.lower().replace("-", "_"), values[0] if len(values) == 1 else values


def get_settings(options: argparse.Namespace) -> dict[str, Any]:
    """Return the settings given on the command line, by field name."""
    settings = {key: value for key in _SETTING_OPTIONS if (value := getattr(options, key, None)) is not None}
    if options.weight:
        settings["directory_weights"] = dict(options.weight)
    return to_field_names(settings) | to_field_names(dict(options.set))


def require_budget(settings: Mapping[str, Any]) -> None:
    """Raise `UsageError` unless `settings` contains a budget."""
    if not settings.keys() & Recipe.BUDGETS:
        raise UsageError("give a budget: --minutes, --steps or --epochs")


def require_single_process() -> None:
    """Raise `UsageError` under `torchrun` with several processes."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise UsageError("this command runs in one process; only `facespot train` runs under torchrun")


def print_warning(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr)


def print_summary(weights: "Weights", run_directory: Path) -> None:
    """Print a finished run's model path, duration and validation metrics as one JSON line."""
    record = weights.history[-1]
    if record.metrics_after is None:
        cause = "has no face" if record.recipe.validation_fraction else "is empty"
        print_warning(f"The validation split {cause}, so there are no metrics: see --validation")
    summary = {
        "model": str(run_directory / MODEL_FILE),
        "steps": record.step_count,
        "seconds": record.elapsed_seconds,
        "before": record.metrics_before,
        "after": record.metrics_after,
    }
    print(json.dumps(summary))
