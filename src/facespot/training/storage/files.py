"""The file names in a run directory. Does not import PyTorch."""

from pathlib import Path

from facespot.detection.metadata import list_bundled_models
from facespot.errors import TrainingError

CHECKPOINT_FILE = "checkpoint.safetensors"
WEIGHTS_FILE = "weights.safetensors"
MODEL_FILE = "model.onnx"
LOG_FILE = "log.jsonl"
RECIPE_FILE = "recipe.json"
PLOT_FILE = "run.png"
HINTS_PREFIX = "hints-"  # plus a stage's name: that stage's run directory inside a distillation's
RUN_FILES = (CHECKPOINT_FILE, WEIGHTS_FILE, MODEL_FILE, LOG_FILE, RECIPE_FILE, PLOT_FILE)


def find_run_file(source: str | Path, *names: str) -> str | Path:
    """Return the first of `names` that exists in the directory `source`, or else `source` unchanged."""
    existing = (path for name in names if (path := Path(source, name)).is_file())
    return source if source in list_bundled_models() else next(existing, source)


def reject_existing_run(directory: Path) -> None:
    """Raise `TrainingError` if `directory` contains any file of a run."""
    if any((directory / name).exists() for name in RUN_FILES):
        raise TrainingError(f"{directory} already holds a run; resume it, or choose another output directory")


def reject_unfinished_distillation(directory: Path) -> None:
    """Raise `TrainingError` if `directory` contains hints checkpoints but no checkpoint of the full network."""
    if any(directory.glob(f"{HINTS_PREFIX}*/{CHECKPOINT_FILE}")) and not (directory / CHECKPOINT_FILE).is_file():
        raise TrainingError(f"{directory} contains an unfinished distillation; resume it with distill")
