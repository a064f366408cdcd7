"""Bundle a run's weights and their int8 model: python scripts/bundle.py RUN NAME DATA THRESHOLD."""

import argparse
from pathlib import Path

from facespot.datasets.read import read_datasets
from facespot.training.export.write import export_model
from facespot.training.finalize import sample_calibration_images
from facespot.training.storage.serialization import load_weights, save_weights

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "src/facespot/detection/weights"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path, help="a run directory or a weights file")
parser.add_argument("name", help="the bundled model's name")
parser.add_argument("data", type=Path, help="the labelled dataset for int8 calibration")
parser.add_argument("threshold", type=float, help="the model's default minimum score")
options = parser.parse_args()

weights_path = WEIGHTS_DIRECTORY / f"{options.name}.safetensors"
weights = load_weights(options.run)
weights.threshold = options.threshold
weights.small_face_penalty = 0.0
weights.state = {}
for parameter in weights.network.parameters():
    if parameter.ndim > 1:
        parameter.data = parameter.data.half()
save_weights(weights, weights_path)

# Export from the saved file, so that the model matches the half-precision weights.
weights = load_weights(weights_path)
images = read_datasets([options.data], weights.recipe.ignore_below, weights.recipe.classes)
export_model(weights, weights_path.with_suffix(".onnx"), sample_calibration_images(weights, images))
