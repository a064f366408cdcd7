import json
import pickle
import socket
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from facespot import Detector
from facespot.evaluation.landmarks import compute_landmark_error
from facespot.training.recipes import FINE_TUNING_LEARNING_RATE
from facespot.training.run import fit_weights, train
from facespot.training.storage.serialization import load_weights


def remove_landmarks(images):
    return [replace(image, landmarks=image.landmarks * np.nan) for image in images]


@pytest.mark.usefixtures("skip_plot")
def test_fine_tuning_on_boxes_preserves_landmarks(images, recipe, tmp_path, astronaut):
    augmentation = replace(recipe.augmentation, crop_size=128, face_sizes=((40, 100), (20, 50), (10, 24)))
    fine_tuning_recipe = replace(
        recipe, steps=30, learning_rate=4 * FINE_TUNING_LEARNING_RATE, augmentation=augmentation, freeze_batch_norm=True
    )
    train(remove_landmarks(images), fine_tuning_recipe, tmp_path, start="fast")
    assert np.isfinite(load_weights(tmp_path / "checkpoint.safetensors").state["landmarks"].numpy()).all()
    assert json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])["landmarks"] > 0
    assert (
        compute_landmark_error(Detector(tmp_path / "model.onnx").detect(images[5].source), astronaut.landmarks * 0.625)
        < 0.1
    )


@pytest.mark.parametrize(("crop_size", "is_kept"), [(128, True), (320, False)])
def test_large_face_head_is_reset_without_oversized_faces(images, create_small_recipe, tmp_path, crop_size, is_kept):
    weights = fit_weights(images, create_small_recipe("spot", crop_size=crop_size, steps=2), tmp_path, start="default")
    assert bool(weights.network.large_face_head.weight.any()) == is_kept


@pytest.mark.usefixtures("skip_plot")
def test_model_trained_without_landmarks_reports_none(images, recipe, tmp_path, astronaut, cli):
    train(remove_landmarks(images), recipe, tmp_path)
    model = ("--model", tmp_path / "model.onnx", "--threshold", 0.001)
    assert {face["landmarks"] for face in cli("detect", astronaut.path, *model).json_lines[0]["faces"]} == {None}
    assert "no landmarks" in cli("crop", astronaut.path, "--align", "-o", tmp_path / "faces", *model).stderr


PROGRAM = """
import os, pickle, sys, torch
from pathlib import Path
from facespot.training import recipe as recipes
from facespot.training.run import fit_weights
recipes._MIN_MINING_INTERVAL = 16
directory = Path(sys.argv[1])
weights = fit_weights(*pickle.loads((directory / "job").read_bytes()), directory / "run", device="cpu")
torch.save(list(weights.network.parameters()), directory / os.environ["RANK"])
"""


def test_torchrun_keeps_two_processes_synchronized(images, recipe, tmp_path, monkeypatch):
    (tmp_path / "job").write_bytes(pickle.dumps((images, recipe)))
    (tmp_path / "program.py").write_text(PROGRAM)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run([*launcher, f"--master-port={port}", tmp_path / "program.py", tmp_path], check=True, timeout=180)
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    saved = load_weights(tmp_path / "run/weights.safetensors").network.parameters()
    assert all(map(torch.equal, first, second))
    assert all(map(torch.equal, first, saved))
    # The second process's gradients contribute, so a single process diverges from the run after the first step.
    single_process = fit_weights(images, replace(recipe, steps=3), tmp_path / "single", device="cpu")
    logs = [[json.loads(line) for line in (tmp_path / name / "log.jsonl").open()] for name in ("run", "single")]
    assert single_process.history[-1].step_count == 3
    assert abs(logs[0][0]["box"] - logs[1][0]["box"]) < 1e-3 < abs(logs[0][2]["box"] - logs[1][2]["box"])
