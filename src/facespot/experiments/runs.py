"""The runs of an experiment, which resume when the experiment is run again."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from facespot.datasets.annotations import LabeledImage
from facespot.errors import TrainingError
from facespot.networks.network import Network
from facespot.training.data.directories import split_dataset
from facespot.training.distill import train_hints
from facespot.training.export.write import export_model
from facespot.training.finalize import sample_calibration_images
from facespot.training.recipe import Recipe
from facespot.training.resume import load_saved_recipe
from facespot.training.run import fit_weights
from facespot.training.storage.files import CHECKPOINT_FILE, MODEL_FILE
from facespot.training.weights import Weights


@dataclass(frozen=True)
class ExperimentRuns:
    """An experiment's output `directory`, and the options of `train` that its runs share."""

    directory: Path
    device: str | None = None
    terms: str = ""
    progress: bool = True

    def train(
        self,
        name: str,
        images: Sequence[LabeledImage],
        recipe: Recipe,
        start: Weights | None = None,
        students: Mapping[str, Network] | None = None,
    ) -> Weights:
        """Start or resume the run `name` with a resolved `recipe`, and return its weights; see `fit_weights`."""
        run_directory = self.directory / name
        resume = (run_directory / CHECKPOINT_FILE).is_file()
        terms = "" if start else self.terms
        if resume:  # extending an earlier run would not update the runs that started from it
            saved = load_saved_recipe(run_directory)
            requested = recipe.with_step_budget(len(split_dataset(images, recipe)[0]))
            if (saved.steps, saved.minutes) != (requested.steps, requested.minutes):
                raise TrainingError(
                    f"{self.directory} contains an experiment with another budget; choose another directory"
                )
        return fit_weights(
            images,
            recipe,
            run_directory,
            start=start,
            students=students,
            resume=resume,
            terms=terms,
            device=self.device,
            progress=self.progress,
        )

    def train_hints(
        self, name: str, teacher: Weights, student: Weights, images: Sequence[LabeledImage], recipe: Recipe
    ) -> Weights:
        """Start or resume the hints training of `student` in the subdirectory `name`."""
        return train_hints(
            teacher,
            student,
            images,
            recipe,
            self.directory / name,
            resume=True,
            device=self.device,
            progress=self.progress,
        )

    def export_model(self, name: str, weights: Weights, images: Sequence[LabeledImage]) -> Path:
        """Export `weights` in int8 to the subdirectory `name`, and return the model's path."""
        export_model(weights, self.directory / name / MODEL_FILE, sample_calibration_images(weights, images))
        return self.directory / name / MODEL_FILE
