import numpy as np
import pytest
import torch

from facespot.datasets.read import read_datasets
from facespot.training.data.batches import Batch
from facespot.training.data.labels import pack_labels, pad_labels
from facespot.training.recipe import Augmentation, Recipe
from facespot.training.recipes import create_recipe, resolve_recipe


@pytest.fixture(scope="session")
def images(labeled_dataset):
    return read_datasets([labeled_dataset])


@pytest.fixture(scope="session")
def recipe():
    """A resolved recipe with tiny samples, and a shuffle buffer smaller than the dataset."""
    augmentation = Augmentation(
        crop_size=64,
        face_sizes=((24, 50), (12, 24), (8, 12)),
        single_image_probability=0.7,
        face_crop_probabilities=(0.8, 0.8, 0.8),
        oversized_face_probability=0,
        low_contrast_probability=0,
        distortion=0,
    )
    return resolve_recipe(
        Recipe(
            "spot-small",
            steps=12,
            batch_size=4,
            validation_fraction=0,
            shuffle_buffer_size=5,
            pool_refill_count=1,
            augmentation=augmentation,
        )
    )


@pytest.fixture(scope="session")
def create_small_recipe(recipe):
    """A factory of any architecture's resolved quick recipe, with the sample sizes of `recipe`."""

    def create(architecture, **settings):
        names = ("crop_size", "face_sizes", "single_image_probability", "face_crop_probabilities")
        defaults = {name: getattr(recipe.augmentation, name) for name in names}
        defaults["crop_size"] *= 2 if "faceboxes" in architecture else 1
        defaults |= {"steps": 12, "batch_size": 4, "validation_fraction": 0}
        return resolve_recipe(create_recipe("quick", architecture, **defaults | settings))

    return create


@pytest.fixture(scope="session")
def create_batch():
    """A factory of batches of black samples, with `boxes` in the first sample and two rows of padding."""

    def create(boxes, crop_size=64, sample_count=1, landmarks=None, step=10**6, background_weight=1.0, **columns):
        boxes = np.reshape(boxes, (-1, 4))
        landmarks = np.full((len(boxes), 5, 2), np.nan) if landmarks is None else np.array(landmarks, float)
        return Batch(
            images=torch.zeros(sample_count, crop_size, crop_size, 3, dtype=torch.uint8),
            label_rows=torch.from_numpy(pad_labels(pack_labels(0, boxes, landmarks, **columns), len(boxes) + 2)),
            background_weights=torch.full((sample_count, 4, 4), background_weight),
            step=torch.tensor(step),
            progress=torch.tensor(0.5),
        )

    return create


@pytest.fixture(autouse=True)
def reduce_export_time(monkeypatch):
    """Calibrate int8 models on fewer samples, since calibration dominates the time of a short run."""
    monkeypatch.setattr("facespot.training.finalize._MAX_CALIBRATION_COUNT", 16)
    monkeypatch.setattr("facespot.training.finalize._MAX_CALIBRATION_PIXELS", 2**18)
    monkeypatch.setattr("facespot.training.export.spot._CALIBRATION_ROI_COUNT", 128)
    monkeypatch.setattr("facespot.training.export.quantize._COVARIANCE_SAMPLE_COUNT", 4000)


@pytest.fixture
def skip_plot(monkeypatch):
    """Skip `run.png`, which takes about a second."""
    monkeypatch.setattr("facespot.training.finalize.plot_run", lambda *_: None)


@pytest.fixture
def skip_export(monkeypatch, skip_plot):
    """Skip the export and evaluation at the end of `train` and `distill`, and the plot."""
    monkeypatch.setattr("facespot.training.finalize.export_and_evaluate", lambda *_: None)
