"""The metrics, on cases with expected values that are derived by arithmetic."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from facespot import Faces
from facespot.datasets.annotations import LabeledImage
from facespot.evaluation import Fddb, Labelled, Landmarks
from facespot.evaluation.fddb import compute_pixel_iou


def test_precision_recall_iou_and_ap():
    truth = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]]
    benchmark = Labelled([LabeledImage.from_boxes("a", Path(), truth, [False, False, False, True])], threshold=0.5)
    # A true positive, its duplicate, one on the ignored face, one of IoU 0.8, and one under the threshold.
    boxes = [truth[0], truth[0], truth[3], [20, 0, 28, 10], truth[2]]
    detections = {"a": Faces(boxes, [0.9, 0.8, 0.7, 0.6, 0.25])}
    expected = {"threshold": 0.5, "precision": 2 / 3, "recall": 2 / 3, "mean_iou": 0.9, "ap": (1 + 0.75 + 0.75) / 3}
    assert benchmark.score(detections).figures == pytest.approx(expected)
    assert benchmark.find_best_threshold(detections) == 0.25
    assert benchmark.score({"a": Faces()}).figures["ap"] == 0


def test_pixel_iou_counts_only_pixels_in_the_image():
    circle = np.array([[100.0, 100, 0, 0, 0]])
    square = np.array([[-500.0, -500, 100, 100]])
    assert compute_pixel_iou(circle, square, (300, 300))[0, 0] == pytest.approx(np.pi / 4, abs=0.005)


def test_fddb_rematches_at_each_threshold(tmp_path):
    (tmp_path / "FDDB-folds").mkdir()
    (tmp_path / "FDDB-folds/FDDB-fold-01-ellipseList.txt").write_text("a\n2\n20 20 0 50 50 1\n20 20 0 62 50 1\n")
    (tmp_path / "sizes.tsv").write_text("image\twidth\theight\na\t200\t100\n")
    # The higher-scoring box overlaps the first face most, but must match the second for the other box to match.
    report = Fddb(tmp_path).score({"a": Faces([[35, 30, 75, 70], [24, 30, 64, 70]], [0.9, 0.8])})
    assert report.curves["discrete"].y.tolist() == [0, 0.5, 1]
    assert report.curves["discrete"].x.tolist() == [0, 0, 0]


def test_landmark_error_is_capped_and_a_miss_counts(tmp_path):
    (tmp_path / "testing.txt").write_text(
        "".join(f"{name} 20.5 60.5 40.5 25.5 55.5 20.5 20.5 40.5 60.5 60.5 1 1 1 3\n" for name in "abc")
    )
    landmarks = np.array([[20, 20], [60, 20], [40, 40], [25, 60], [55, 60]])
    near, far = (Faces([[0, 0, 80, 80]], [1], [landmarks + np.array([shift, 0])]) for shift in (4, 30))
    report = Landmarks(tmp_path).score({"a": near, "b": far, "c": Faces()})
    assert report.figures == pytest.approx({"error": (0.1 + 0.25 + 0.25) / 3, "failure_rate": 2 / 3})


def test_a_model_and_its_own_detect_output_score_alike(labeled_dataset, tmp_path, cli):
    cli("detect", labeled_dataset / "images", "-o", detections_path := tmp_path / "$found^.jsonl")
    arguments = ("--model", "default", "--detections", detections_path, "--json", "--plot", tmp_path / "curves.svg")
    file, model = cli("evaluate", "labelled", labeled_dataset, *arguments).json_lines
    assert file["recall"] == model["recall"] == 1
    assert file["mean_iou"] == pytest.approx(model["mean_iou"], abs=1e-3)
    assert "$found^.jsonl" in (tmp_path / "curves.svg").read_text()


def test_scale_gives_boxes_in_the_original_pixels(labeled_dataset, cli):
    assert cli("evaluate", "labelled", labeled_dataset, "--scale", 2, "--json").json_lines[0]["recall"] == 1


def test_stats(labeled_dataset, tmp_path, cli):
    assert cli("stats", labeled_dataset, "--json", "--plot", tmp_path / "stats.png").json_lines[0]["faces"] == 6
    assert Image.open(tmp_path / "stats.png").format == "PNG"
    assert "0.81" in cli("stats", labeled_dataset).stdout


def test_min_threshold_for_a_precision():
    truth = [[0, 0, 10, 10], [20, 0, 30, 10], [40, 0, 50, 10]]
    benchmark = Labelled([LabeledImage.from_boxes("a", Path(), truth)])
    detections = {"a": Faces([[60, 0, 70, 10], *truth, [80, 0, 90, 10]], [0.875, 0.75, 0.5, 0.25, 0.125])}
    assert [benchmark.find_min_threshold(detections, precision) for precision in (0.6, 0.7, 0.8)] == [0.125, 0.25, 1]


def test_draw_writes_the_errors_worst_first_and_recall_is_given_by_size(tmp_path, astronaut, cli):
    face = "178 62 94 116"
    labels = {"correct": [face], "unlabeled": [], "missed": [face, "400 400 20 20", "20 400 100 80"]}
    (tmp_path / "label.txt").write_text(
        "".join("\n".join([f"# {name}.png", *rows, ""]) for name, rows in labels.items())
    )
    for name in labels:
        astronaut.image.save(tmp_path / f"{name}.png", compress_level=0)
    [report] = cli("evaluate", "labelled", tmp_path, "--draw", tmp_path / "errors", "--json").json_lines
    assert report["by_size"] == {"16-31": {"faces": 1, "recall": 0}, "64-127": {"faces": 3, "recall": 0.666667}}
    entries = [json.loads(line) for line in (tmp_path / "errors/errors.jsonl").read_text().splitlines()]
    counts = [(entry["file"], len(entry["false_negatives"]), len(entry["false_positives"])) for entry in entries]
    assert counts == [("1_missed.jpg", 2, 0), ("2_unlabeled.jpg", 0, 1)]
    red, green, _ = Image.open(tmp_path / "errors/1_missed.jpg").getpixel((70, 398))
    assert red > green + 100
    assert cli("evaluate", "wider", tmp_path, "--draw", tmp_path / "other").exit_code == 2
