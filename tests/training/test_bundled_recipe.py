import os
import signal

import pytest
import torch
from safetensors.torch import save_file

from facespot import Detector, ModelError
from facespot.errors import TrainingError
from facespot.experiments import bundled_models
from facespot.experiments.bundled_recipe import MODEL_ARCHITECTURES
from facespot.experiments.runs import ExperimentRuns
from facespot.networks.build import build_network
from facespot.networks.catalog import ARCHITECTURES, ConvNextConfig, SpotConfig
from facespot.networks.convnext import build_pretrained_detector
from facespot.training.data.batches import BatchSampler
from facespot.training.export.write import export_model
from facespot.training.storage.serialization import load_weights

TINY_CONVNEXT = ConvNextConfig((8, 8, 16, 16), (1, 1, 2, 1))
SETTINGS = {"steps": 7, "batch": 3, "side": 128, "any_angle_count": 1}


@pytest.fixture
def backbone_path(tmp_path, monkeypatch):
    """A tiny random backbone. The students and the labeling views are made small too."""
    for name in ("spot-accurate", "spot-default", "spot-fast"):
        config = SpotConfig(8, (8, 8, 8), (0, 0, 1), (8, 8, 8), ARCHITECTURES[name].refiner, True)
        monkeypatch.setitem(ARCHITECTURES, name, config)
    for name in ("_INPUT_SIZES", "_SMALL_INPUT_SIZES"):
        monkeypatch.setattr(f"facespot.training.labeling.inference.{name}", ((128, 128),))
    save_file(build_network(TINY_CONVNEXT).backbone.state_dict(), tmp_path / "backbone.safetensors")
    return tmp_path / "backbone.safetensors"


def test_reproduce_models_runs_every_stage_and_resumes_exactly(
    labeled_dataset, images, backbone_path, tmp_path, cli, monkeypatch
):
    options = [item for name, value in SETTINGS.items() for item in ("--set", f"{name}={value}")]
    command = ("reproduce", "models", labeled_dataset, "-o", tmp_path / "run", "--backbone", backbone_path, *options)
    rows = cli(*command, "--terms", "For tests.", "--device", "cpu", "--json").json_lines
    assert [(row["name"], row["steps"]) for row in rows] == [(name, 5) for name in MODEL_ARCHITECTURES]
    for row in rows:
        metadata = Detector(row["model"]).metadata
        assert (metadata.max_face_size, metadata.small_face_penalty, metadata.has_landmarks) == (252, 0, True)
        assert metadata.provenance["architecture"] == MODEL_ARCHITECTURES[row["name"]]
        assert metadata.provenance["terms"] == "For tests."
        [record] = metadata.provenance["history"]
        assert (record["recipe_name"], "teacher" in record) == ("models", row["name"] in ("default", "fast"))
    assert "another budget" in cli(*command, "--set", "steps=70").stderr
    with pytest.raises(TrainingError, match="cannot be exported"):
        export_model(load_weights(tmp_path / "run/teacher"), tmp_path / "teacher.onnx")

    get_batch = BatchSampler.get_batch
    steps = []

    def get_batch_or_interrupt(self, step, progress):
        steps.append(step)
        if step == 2:
            os.kill(os.getpid(), signal.SIGINT)
        return get_batch(self, step, progress)

    checksums = []
    monkeypatch.setattr(BatchSampler, "get_batch", get_batch_or_interrupt)
    monkeypatch.setattr(bundled_models, "export_and_evaluate", lambda weights, *_: checksums.append(weights.checksum))
    monkeypatch.setattr(bundled_models, "plot_losses", lambda *_: None)
    runs = ExperimentRuns(tmp_path / "interrupted", "cpu", progress=False)
    with pytest.raises(KeyboardInterrupt):
        bundled_models.run_recipe(images, runs, backbone_path, **SETTINGS)
    backbone_path.unlink()
    monkeypatch.setattr(bundled_models, "label_images", None)
    bundled_models.run_recipe(images, runs, backbone_path, **SETTINGS)
    assert steps == [0, 0, 1, 2, 3, 4]  # the teacher's one step, and each of the students' once
    assert checksums == [load_weights(tmp_path / "run" / name).checksum for name in MODEL_ARCHITECTURES]


def test_images_keep_their_labels_after_the_labeling_timeout(images, tmp_path):
    runs = ExperimentRuns(tmp_path, "cpu", progress=False)
    labeled = bundled_models.label_images(build_network(TINY_CONVNEXT), images, runs, timeout_seconds=0)
    assert [image.boxes.tolist() for image in labeled] == [image.boxes.tolist() for image in images]
    assert labeled[0].priorities.tolist() == [0.25]


def test_backbone_size_is_read_from_the_checkpoint():
    tensors = build_network(TINY_CONVNEXT).backbone.state_dict()
    network = build_pretrained_detector(tensors | {"head.fc.weight": torch.zeros(1)})
    assert network.config == TINY_CONVNEXT
    assert network.config.parameters == sum(parameter.numel() for parameter in network.parameters())
    assert all(map(torch.equal, network.backbone.state_dict().values(), tensors.values()))
    with pytest.raises(ModelError, match="not a timm ConvNeXt"):
        build_pretrained_detector({"fc.weight": torch.zeros(1)})


def test_missing_backbone_file_is_named(labeled_dataset, tmp_path, cli):
    result = cli("reproduce", "models", labeled_dataset, "-o", tmp_path, "--steps", 9, "--backbone", tmp_path / "none")
    assert result.exit_code
    assert f"cannot load the backbone {tmp_path / 'none'}" in result.stderr
