"""The protocols against the official tools' own results."""

import json
from pathlib import Path

import numpy as np
import pytest

from facespot import DataError, Detector, Faces
from facespot.detection.metadata import list_bundled_models
from facespot.evaluation import Afw, Fddb, Pascal, Wider

RECORDED = json.loads(Path(__file__).with_name("recorded_ap.json").read_text())


@pytest.mark.parametrize(
    ("name", "discrete", "continuous"), [("pcn", 0.885515, 0.610899), ("pyramidbox", 0.98627, 0.76041)]
)
def test_fddb(samples, name, discrete, continuous):
    fddb = Fddb(samples / "fddb")
    report = fddb.score(fddb.read(samples / "fddb" / name / "dets.txt"))
    assert report.figures == pytest.approx({"discrete": discrete, "continuous": continuous}, abs=0.001)
    for key, file in (("discrete", "DiscROC.txt"), ("continuous", "ContROC.txt")):
        official = np.loadtxt(samples / "fddb" / name / file)
        curve = report.curves[key]
        for false_count in range(5, int(official[:, 1].max()), 5):
            # Rounding can put a borderline face on the other side, so the curves may be one false positive apart.
            low, high = (official[official[:, 1] <= false_count + step, 0].max() for step in (-1, 1))
            assert low - 0.001 <= curve.y[curve.x <= false_count][-1] <= high + 0.001


@pytest.mark.parametrize(("name", "ap"), [("afw", 0.9721), ("pascal", 0.9029)])
def test_mathias(samples, cli, name, ap):
    directory = samples / "face-eval"
    [line] = cli(
        "evaluate", name, directory, "--detections", directory / f"{name.upper()}_DPM.txt", "--json"
    ).json_lines
    assert line["ap"] == pytest.approx(ap, abs=0.0005)
    assert line["subset"] is False


@pytest.mark.parametrize("model", list_bundled_models())
def test_bundled_models_keep_their_recorded_ap(samples, cli, tmp_path, model):
    command = ("evaluate", "wider", samples / "wider", "--json")
    assert "3024 of 3226 images are missing" in cli(*command, "--model", model).stderr
    [line] = cli(*command, "--model", model, "--max-side", 640, "--subset", "--save", tmp_path / "saved").json_lines
    assert (line["subset"], line["images"]) == (True, 202)
    assert {level: line[level] for level in RECORDED[model]} == pytest.approx(RECORDED[model], abs=0.002)
    [reloaded] = cli(*command, "--detections", tmp_path / "saved", "--subset").json_lines
    assert reloaded["hard"] == pytest.approx(line["hard"], abs=1e-4)


def test_wider_ground_truth_scores_one_and_shifted_boxes_none(samples):
    wider = Wider(samples / "wider")
    truth = dict(list(wider.boxes.items())[::40])
    for shift, expected in ((0, 1), (5000, 0)):
        report = wider.score({name: Faces(boxes + shift, np.ones(len(boxes))) for name, boxes in truth.items()})
        assert report.figures == pytest.approx(dict.fromkeys(("easy", "medium", "hard"), expected), abs=0.003)


@pytest.mark.parametrize(
    ("benchmark_type", "data", "file"),
    [(Fddb, "fddb", "fddb/pcn/dets.txt"), (Afw, "face-eval", "face-eval/AFW_DPM.txt")],
)
def test_saved_and_dos_files_score_the_same(samples, tmp_path, benchmark_type, data, file):
    benchmark = benchmark_type(samples / data)
    detections = benchmark.read(samples / file)
    benchmark.save(detections, tmp_path / "saved")
    (tmp_path / "dos.txt").write_bytes((samples / file).read_text().replace("\n", "\r\n").encode() + b"\x1a")
    assert benchmark.read(tmp_path / "dos.txt") == benchmark.read(tmp_path / "saved") == detections


def test_a_saved_subset_stays_a_subset(samples, tmp_path):
    pascal = Pascal(samples / "face-eval")
    subset = dict(list(pascal.read(samples / "face-eval/PASCAL_DPM.txt").items())[:50])
    pascal.save(subset, tmp_path / "saved")
    with pytest.raises(DataError, match="801 of 851"):
        pascal.read(tmp_path / "saved")
    assert "50 of 851" in pascal.score(pascal.read(tmp_path / "saved", subset=True)).title
    with pytest.raises(DataError, match="851 of 851 images are missing"):
        pascal.detect(Detector(), subset=True)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2002/08/11/big/img_591\n1\n1 2 3 x 1\n", "line 3: expected x y w h score"),
        ("2002/08/11/big/img_591\n2\n1 2 3 4 1\n", "line 2: the file ends"),
        ("2002/08/11/big/img_591\nmany\n", "line 2: expected the number"),
        ("1999/08/11/big/img_591\n0\n", "line 1: the dataset has no such image"),
        ("img_591\n0\n", "line 1: .* have this name"),
        ("2002/08/11/big/img_591\n0\nC:\\2002\\08\\11\\big\\IMG_591.JPG\n0\n", "line 3: this image is listed twice"),
        ("2002/08/11/big/img_591\n0\n", "2844 of 2845 images have no entry"),
    ],
)
def test_malformed_detections(samples, tmp_path, text, message):
    (tmp_path / "detections.txt").write_text(text)
    with pytest.raises(DataError, match=message) as caught:
        Fddb(samples / "fddb").read(tmp_path / "detections.txt")
    assert "detections.txt" in str(caught.value)
