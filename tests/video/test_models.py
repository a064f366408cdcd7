"""Every bundled model in every command."""

import csv
import io

import numpy as np
import onnxruntime
import pytest

from facespot import Detector, read_image
from facespot.detection.metadata import list_bundled_models


@pytest.fixture(params=list_bundled_models())
def model(request):
    return request.param


def test_image_commands(cli, model, astronaut, tmp_path):
    has_landmarks = Detector(model).metadata.has_landmarks
    [face] = cli("detect", astronaut.path, "--model", model, "--draw", tmp_path / "drawn").json_lines[0]["faces"]
    assert (face["landmarks"] is not None) == has_landmarks
    assert (
        len(
            list(csv.DictReader(io.StringIO(cli("detect", astronaut.path, "--model", model, "--format", "csv").stdout)))
        )
        == 1
    )

    assert cli("crop", astronaut.path, "-o", tmp_path / "crops", "--model", model).exit_code == 0
    assert len(list((tmp_path / "crops").glob("*.jpg"))) == 1
    aligned = cli("crop", astronaut.path, "-o", tmp_path / "aligned", "--model", model, "--align")
    assert (aligned.exit_code, "landmarks" in aligned.stderr) == (int(not has_landmarks), not has_landmarks)

    assert cli("anonymize", astronaut.path, "-o", tmp_path / "safe.png", "--model", model).exit_code == 0
    assert np.ptp(read_image(tmp_path / "safe.png")[90:160, 190:260], axis=(0, 1)).max() == 0


def test_video_commands(cli, model, videos, tmp_path, monkeypatch):
    source = videos.create_astronaut_video("a.mp4")
    lines = cli("detect", source, "--model", model).json_lines
    assert [face["id"] for face in lines[0]["faces"]] == [face["id"] for face in lines[-1]["faces"]] == [1]
    assert cli("anonymize", source, "-o", tmp_path / "safe.mp4", "--model", model).exit_code == 0
    frames, _ = videos.read(tmp_path / "safe.mp4")
    assert all(
        frame.to_ndarray(format="gray")[videos.get_face_region(index)].std() < 5 for index, frame in enumerate(frames)
    )
    monkeypatch.setattr("facespot.cli.live._open_window", lambda _: None)
    assert np.isfinite(cli("live", source, "--model", model).json_lines[-1]["faces"][0]["box"]).all()


def test_standalone_export(cli, model, astronaut, tmp_path):
    assert cli("export", model, "--standalone", "-o", tmp_path / "standalone.onnx").exit_code == 0
    pixels = astronaut.pixels[:300, :400]
    _, boxes, landmarks = onnxruntime.InferenceSession(tmp_path / "standalone.onnx").run(None, {"image": pixels[None]})
    assert np.allclose(boxes[0], Detector(model).detect(pixels).boxes[0], atol=1e-3)
    assert np.isfinite(landmarks).all() == Detector(model).metadata.has_landmarks
