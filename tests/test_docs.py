"""The manual's examples run. Those of clusters.md are with the Ray tests."""

from pathlib import Path

import numpy as np

import facespot


def test_detection(run_examples):
    assert len(run_examples("detection.md", "python")["faces"]) == 1
    run_examples("detection.md", "sh")
    assert Path("marked/a.jpg").is_file()


def test_photos(run_examples):
    assert run_examples("photos.md", "python")["aligned"].shape == (1, 112, 112, 3)
    run_examples("photos.md", "sh")
    assert len(facespot.detect("safe/a.jpg")) == 0


def test_fine_tuning(run_examples):
    run_examples("fine-tuning.md", "sh", replacements=[("--minutes 10", "--steps 2 --batch 4")])
    assert len(run_examples("fine-tuning.md", "python")["faces"]) == 1


def test_servers(run_examples):
    assert run_examples("servers.md", "python")["counts"] == [1] * 8


def test_portable(run_examples):
    run_examples("portable.md", "sh")
    assert np.allclose(run_examples("portable.md", "python")["boxes"], facespot.detect("photo.jpg").boxes, atol=8)


def test_distilling(run_examples):
    run_examples("distilling.md", "sh", replacements=[("--minutes 10", "--steps 4 --batch 4")])
    assert facespot.Detector("runs/small/model.onnx").metadata.provenance["history"][-1]["teacher"] == "spot"


def test_faceboxes(run_examples):
    short = " --steps 1 --batch 2 --set side=128"
    run_examples(
        "faceboxes.md", "sh", replacements=[("--recipe paper", "--recipe paper" + short), (" --minutes 30", short)]
    )
    assert facespot.Detector("paper.onnx").metadata.max_detections == 200
