"""Files of the released format versions, each written by the code of that version, and the current stored names."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from facespot import Detector, ModelError
from facespot.detection.metadata import list_bundled_models, locate_model
from facespot.errors import TrainingError
from facespot.training.export.write import export_model
from facespot.training.recipes import create_recipe, override_recipe, resolve_recipe
from facespot.training.resume import load_saved_recipe
from facespot.training.run import fit_weights, train
from facespot.training.storage.migrations import migrate_record
from facespot.training.storage.schema import decode_recipe, encode_recipe
from facespot.training.storage.serialization import decode_model_history, load_recipe, load_weights, save_weights

RELEASED = Path(__file__).with_name("released")
# The top detection of each version's model, as that version's code computed it.
BOXES = {
    "1": [56.667, 16.203, 87.043, 55.280],
    "2": [56.452, 14.599, 88.714, 54.821],
    "3": [54.648, 19.274, 84.112, 54.833],
}
WEIGHTS_PATHS = [
    *(RELEASED / version / "checkpoint.safetensors" for version in BOXES),
    *(locate_model(name, ".safetensors") for name in list_bundled_models()),
]


def read_header(path):
    with safe_open(path, "pt") as file:
        return json.loads(file.metadata()["facespot"])


def get_stored_keys(stored_recipe):
    return {*stored_recipe, *stored_recipe["augmentation"]}


def copy_run(version, directory):
    return Path(shutil.copytree(RELEASED / version, directory / "run"))


@pytest.mark.parametrize("version", BOXES)
def test_released_model_and_weights_detect_the_same_box(tmp_path, astronaut, version):
    export_model(load_weights(RELEASED / version / "checkpoint.safetensors"), tmp_path / "float.onnx")
    for model, tolerance in ((RELEASED / version / "model.onnx", 0.01), (tmp_path / "float.onnx", 1.5)):
        faces = Detector(model, 0.1).detect(astronaut.image.resize((160, 160)))
        assert np.allclose(faces.boxes[0], BOXES[version], atol=tolerance)


@pytest.mark.parametrize("path", WEIGHTS_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_load_and_save_preserve_tensors_and_history(tmp_path, path):
    weights = load_weights(path)
    save_weights(weights, tmp_path / "saved.safetensors")
    expected = load_file(path)
    saved = load_file(tmp_path / "saved.safetensors")
    assert saved.keys() == expected.keys()
    assert all(torch.equal(saved[name], tensor.to(saved[name].dtype)) for name, tensor in expected.items())

    old_header = read_header(path)
    header = read_header(tmp_path / "saved.safetensors")
    assert header["version"] == 4
    assert [header[key] for key in ("terms", "threshold")] == [old_header[key] for key in ("terms", "threshold")]
    assert header["discount"] == old_header.get("discount", 0)
    for record, old_record in zip(header["history"], old_header["history"], strict=True):
        assert all(record[key] == value for key, value in old_record.items() if key != "recipe" and value)
    reloaded = load_weights(tmp_path / "saved.safetensors")
    assert (reloaded.history, reloaded.network.config) == (weights.history, weights.network.config)


@pytest.mark.parametrize("version", ["1", "2"])
def test_checkpoint_resumes_without_later_settings(images, tmp_path, version):
    run_directory = copy_run(version, tmp_path)
    recipe = load_saved_recipe(run_directory)
    assert recipe.augmentation.oversized_face_probability == recipe.augmentation.low_contrast_probability == 0
    weights = fit_weights(images, replace(recipe, steps=302), run_directory, resume=True)
    assert [record.step_count for record in weights.history] == [302]

    requested = override_recipe(recipe, steps=303, oversized=0.2, large_face_head=False)
    assert fit_weights(images, requested, run_directory, resume=True).recipe == replace(recipe, steps=303)
    for changed in ({"grey": 0.5}, {"large_face_head": True}):
        with pytest.raises(TrainingError, match="only its budget"):
            fit_weights(images, override_recipe(recipe, steps=304, **changed), run_directory, resume=True)


def test_version_3_run_resumes_with_its_optimizer_state_and_log(images, tmp_path):
    run_directory = copy_run("3", tmp_path)
    (run_directory / "log.jsonl").write_text('{"steps": 300, "seconds": 1, "score": 1, "lookout": 1}\n')
    train(images, replace(load_saved_recipe(run_directory), steps=301), run_directory, resume=True)
    name = "state.heads.0.weight.square"
    before = load_file(RELEASED / "3/checkpoint.safetensors")[name]
    after = load_file(run_directory / "checkpoint.safetensors")[name]
    assert (after >= 0.989 * before).all()  # AdamW's second beta is 0.99
    assert not torch.equal(after, before)
    assert (run_directory / "run.png").is_file()
    assert load_recipe(run_directory / "recipe.json") == replace(load_saved_recipe(RELEASED / "3"), steps=301)


def test_version_3_keys_migrate_in_weights_recipe_file_and_model():
    weights = load_weights(RELEASED / "3")
    recipe = weights.recipe
    assert weights.network.config.large_face_head is recipe.model_overrides["large_face_head"] is True
    assert (recipe.pool_refill_count, recipe.lr_decay_fraction, recipe.lr_milestones) == (1, 0.6, (0.95,))
    assert recipe.augmentation.single_image_probability == 0.7
    assert recipe.augmentation.face_crop_probabilities == (0.8, 0.8, 0.8)
    assert load_recipe(RELEASED / "3/recipe.json") == recipe
    assert decode_model_history(Detector(RELEASED / "3/model.onnx").metadata.provenance) == weights.history


def test_version_3_faceboxes_loss_settings_migrate():
    stored = json.loads((RELEASED / "3/recipe.json").read_text())
    stored |= {"architecture": "faceboxes", "shape": {}, "normaliser": "batch", "negatives": 3}
    recipe = decode_recipe(migrate_record({"recipe": stored}, 3)["recipe"])
    assert recipe.loss_overrides == {"loss_normalizer": "batch", "negative_ratio": 3}


def test_stored_recipe_keys_are_those_of_version_4():
    stored = encode_recipe(resolve_recipe(create_recipe("paper", "faceboxes", aspect=0.8, negatives=3)))
    expected = get_stored_keys(
        migrate_record({"recipe": json.loads((RELEASED / "3/recipe.json").read_text())}, 3)["recipe"]
    )
    assert get_stored_keys(stored) == expected
    assert (stored["shape"], stored["loss"]) == ({"aspect": 0.8}, {"normaliser": "batch", "negatives": 3})


def test_later_format_version_is_rejected(tmp_path):
    path = RELEASED / "3/checkpoint.safetensors"
    save_file(load_file(path), tmp_path / "later.safetensors", {"facespot": json.dumps({"version": 5})})
    (tmp_path / "recipe.json").write_text('{"version": 5}')
    for load, name in ((load_weights, "later.safetensors"), (load_recipe, "recipe.json")):
        with pytest.raises(ModelError, match=r"later facespot \(format 5\)"):
            load(tmp_path / name)
