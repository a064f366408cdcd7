"""`facespot train`."""

import argparse

from facespot.cli.options import UsageError, add_labels_options
from facespot.cli.runs import add_run_options, get_settings, print_summary, print_warning, require_budget
from facespot.datasets.read import read_datasets
from facespot.training.memory import keep_freed_memory
from facespot.training.recipe import DEFAULT_ARCHITECTURE
from facespot.training.recipes import RECIPES, create_recipe, override_recipe
from facespot.training.storage.files import reject_unfinished_distillation


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_labels_options(parser)
    add_run_options(parser)
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument("--resume", action="store_true", help="resume the run in RUN, with its saved settings")
    origin.add_argument(
        "--from", dest="start", metavar="WEIGHTS", help="fine-tune a bundled model, a run or its weights"
    )
    origin.add_argument("--architecture", help=f"train from scratch (default: {DEFAULT_ARCHITECTURE})")
    parser.add_argument("--recipe", choices=RECIPES, help="the last two are for FaceBoxes (default: quick)")


def run(options: argparse.Namespace) -> int:
    settings = get_settings(options)
    recipe_name = options.recipe or "quick"
    if recipe_name == "quick" and not options.resume:
        require_budget(settings)
    if options.resume and options.recipe:
        raise UsageError("--recipe cannot be combined with --resume: a resumed run keeps its recipe")
    reject_unfinished_distillation(options.output)

    from facespot.training.process_group import is_main_process
    from facespot.training.resume import load_saved_recipe
    from facespot.training.run import train
    from facespot.training.storage.serialization import load_weights

    start = load_weights(options.start) if options.start else None
    if options.resume:
        recipe = override_recipe(load_saved_recipe(options.output), **settings)
    else:
        architecture = start.architecture if start else options.architecture or DEFAULT_ARCHITECTURE
        if start and recipe_name == "quick" and start.recipe.loss_overrides.get("quality_focal"):
            settings = {"quality_focal": True} | settings  # another loss would change the meaning of the scores
        recipe = create_recipe(recipe_name, architecture, is_fine_tuning=start is not None, **settings)
    images = read_datasets(options.data, recipe.ignore_below, recipe.classes)
    keep_freed_memory()
    try:
        weights = train(
            images,
            recipe,
            options.output,
            start=start,
            resume=options.resume,
            terms=options.terms,
            device=options.device,
            progress=True,
            on_warning=print_warning,
        )
    except KeyboardInterrupt:
        print_warning(f"To resume: facespot train DATA -o {options.output} --resume")
        raise
    if is_main_process():
        print_summary(weights, options.output)
    return 0
