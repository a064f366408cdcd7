import csv
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from pyarrow import parquet

from facespot import OutputError, read_image
from facespot.datasets.read import read_datasets
from facespot.jobs import anonymize_files, crop_files, detect_files


def test_detect_prints_a_line_for_each_image(cli):
    result = cli("detect", "in")
    assert (result.exit_code, result.stderr) == (0, "facespot: 3 done, 0 failed, 0 skipped\n")
    face_counts = {line["path"]: len(line["faces"]) for line in result.json_lines}
    assert face_counts == {"in/a.JPG": 1, "in/blank.png": 0, "in/deep/a.png": 1}
    assert result.json_lines[1] == {"version": 1, "path": "in/blank.png", "width": 40, "height": 30, "faces": []}
    assert set(result.json_lines[0]["faces"][0]) == {"box", "score", "landmarks"}
    assert cli("detect", "in/a.JPG").stderr == ""


@pytest.mark.parametrize("job", [detect_files, crop_files, anonymize_files])
def test_job_returns_results_and_prints_nothing(capfd, job):
    progress = []
    report = job(["in", Path("in/missing.jpg")], "out", on_progress=lambda *counts: progress.append(counts))
    assert [len(faces) for result in report.results for faces in result.faces] == [1, 0, 1]
    assert [failure.path for failure in report.failures] == ["in/missing.jpg"]
    assert progress == [(index, 4) for index in range(5)]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(OutputError, match="already exists") as raised:  # noqa: PT012
        for failure in job("in", "out").failures:
            raise failure.error
    assert "--" not in str(raised.value)
    with pytest.raises(TypeError, match="overwrit"):
        job("in", "out", overwrit=True)


@pytest.mark.parametrize("command", [("detect", "--draw"), ("anonymize", "-o")])
def test_failures_are_reported_and_the_tree_is_kept(cli, list_files, command):
    Path("in/bad.jpg").write_bytes(Path("in/a.JPG").read_bytes()[:1000])
    result = cli(command[0], "in", "in/missing.jpg", command[1], "out")
    assert (result.exit_code, len(result.json_lines)) == (1, 3)
    assert [line.split(": ")[1] for line in result.stderr.splitlines()[:-1]] == ["in/bad.jpg", "in/missing.jpg"]
    assert list_files("out") == ["a.JPG", "blank.png", "deep/a.png"]
    assert not np.array_equal(read_image("out/deep/a.png"), read_image("in/deep/a.png"))


@pytest.mark.parametrize(
    "arguments",
    [
        "",
        "detect",
        "detect in --threshold 2",
        "detect in --format yolo",
        "detect video.mp4 --format csv",
        "crop in -o me.jpg",
        "crop in/a.JPG -o me.jpg --type png",
        "crop in -o out --align --margin 0.5",
        "anonymize in -o out --tracks tracks.json",
        "anonymize video.mp4 -o out --detections faces.jsonl",
        "anonymize in -o out --save-detections out/faces.jsonl",
        "anonymize in -o out --mask-color nonsense",
    ],
)
def test_usage_errors(cli, arguments):
    assert cli(*arguments.split()).exit_code == 2
    assert [path.name for path in Path().iterdir()] == ["in"]


def test_missing_extra_is_named(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    monkeypatch.delitem(sys.modules, "facespot.jobs.parquet", raising=False)
    result = cli("detect", "in", "--format", "parquet", "-o", "faces.parquet")
    assert result.exit_code == 2
    assert 'pip install ".[parquet]"' in result.stderr


def test_video_without_the_extra_is_the_only_failure(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for name in [name for name in sys.modules if name.split(".")[:2] == ["facespot", "video"]]:
        monkeypatch.delitem(sys.modules, name)
    Path("in/a.MOV").touch()
    result = cli("anonymize", "in", "-o", "out")
    assert (result.exit_code, len(result.json_lines)) == (1, 3)
    assert 'in/a.MOV: this needs the video extra. In a clone of facespot, run: pip install ".[video]"' in result.stderr


def test_csv_keeps_names_as_text(cli, portrait):
    names = ['=1+1,"x".jpg', "1e5", "TRUE", "3 Mar", "'a.jpg"]
    for name in names:
        portrait.save(name, "JPEG")
    rows = list(csv.DictReader(io.StringIO(cli("detect", *names, "in/blank.png", "--format", "csv").stdout)))
    assert [row["path"] for row in rows] == [*(f"./{name}" for name in names), "in/blank.png"]
    assert float(rows[0]["x1"]) < float(rows[0]["left_eye_x"]) < float(rows[0]["right_eye_x"])
    assert rows[-1]["score"] == ""


def test_control_characters_in_names_do_not_reach_the_terminal(cli, monkeypatch, portrait):
    for name in ("\x1b[2J\nbad.jpg", "\x9b2J.txt"):
        Path("in", name).write_text("x")
    portrait.save("in/\x1b]0;title\a.jpg")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    result = cli("detect", "in", "--format", "csv")
    assert r"in/\x1b[2J\nbad.jpg" in result.stderr
    assert (result.stdout + result.stderr + cli("detect", "in", "--\x1b").stderr).replace("\n", "").isprintable()


def test_standard_output_is_utf8_under_a_legacy_code_page(portrait):
    portrait.save("顔.jpg")
    command = [sys.executable, "-m", "facespot", "detect", "顔.jpg", "--format", "label.txt"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert output.decode().startswith("# 顔.jpg")


def test_closed_pipe_gives_one_line():
    command = [sys.executable, "-m", "facespot", "detect", "in"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.close()
        assert process.stderr.read() == "facespot: cannot write the output: Broken pipe\n"
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("output_format", "output"), [("label.txt", "set/label.txt"), ("coco", "set/a.json"), ("yolo", "set/labels")]
)
def test_detections_are_read_back_as_training_labels(cli, detector, output_format, output):
    Path("set").mkdir()
    Path("in").rename("set/images")
    assert cli("detect", "set/images", "--format", output_format, "-o", output).exit_code == 0
    images = read_datasets([Path("set")])
    assert [image.name for image in images] == ["a.JPG", "blank.png", "deep/a.png"]
    for image in images:
        faces = detector.detect(image.source)
        assert np.allclose(image.boxes, faces.boxes, atol=0.02)
        assert np.allclose(image.landmarks, faces.landmarks, atol=0.02)


def test_yolo_config_is_written_once(cli):
    Path("in").rename("images")
    cli("detect", "images", "--format", "yolo", "-o", "labels")
    expected = {"train": "images", "val": "images", "kpt_shape": [5, 3], "flip_idx": [1, 0, 2, 4, 3]}
    assert yaml.safe_load(Path("data.yaml").read_text()) == expected | {"names": {0: "face"}}
    Path("data.yaml").write_text("edited")
    assert cli("detect", "images", "--format", "yolo", "-o", "labels", "--overwrite").exit_code == 0
    assert Path("data.yaml").read_text() == "edited"


def test_coco_keypoints_are_named_for_the_persons_sides(cli):
    document = json.loads(cli("detect", "in", "--format", "coco").stdout)
    assert [annotation["image_id"] for annotation in document["annotations"]] == [1, 3]
    x = dict(zip(document["categories"][0]["keypoints"], document["annotations"][0]["keypoints"][::3], strict=True))
    assert x["right_eye"] < x["left_eye"]
    assert x["right_mouth"] < x["left_mouth"]


def test_parquet_needs_no_ray(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert cli("detect", "in", "missing.jpg", "--format", "parquet", "-o", "faces.parquet").exit_code == 1
    *rows, failed_row = parquet.read_table("faces.parquet").to_pylist()
    assert rows == [line | {"error": None} for line in cli("detect", "in").json_lines]
    assert (failed_row["path"], failed_row["faces"]) == ("missing.jpg", None)


def test_video_lines_keep_their_order_in_a_file_and_a_stream(cli, write_video):
    write_video("in/b.mp4")
    result = cli("detect", "in")
    assert [line.get("frame") for line in result.json_lines] == [None, 0, 1, 2, None, None]
    for _ in range(2):
        cli("detect", "in", "-o", "faces", "--resume")
        assert Path("faces").read_text() == result.stdout


def test_documented_examples(run_examples):
    assert run_examples("directories.md", "python")["report"].counts == {"done": 2}
    run_examples("directories.md", "sh")
    assert Path("checked/a.jpg").is_file()


def test_crop_and_align(cli):
    [line] = cli("crop", "in/a.JPG", "-o", "faces", "--align", "--type", "png").json_lines
    assert (line["outputs"], np.shape(line["matrices"])) == (["faces/a_1.png"], (1, 2, 3))
    assert read_image("faces/a_1.png").shape == (112, 112, 3)
    cli("crop", "in/a.JPG", "-o", "faces", "--largest", "--aspect", "4:5", "--size", 100)
    assert read_image("faces/a_1.jpg").shape == (100, 80, 3)
    command = ("crop", "in/a.JPG", "-o", "aligned.png", "--align", "--size", 128, "--template", "insightface")
    [padded_line] = cli(*command).json_lines
    assert np.allclose(np.subtract(padded_line["matrices"], line["matrices"]), [[0, 0, 8], [0, 0, 0]], atol=1e-3)


def test_crop_to_a_file_needs_exactly_one_face(cli, two_portraits):
    two_portraits.save("two.jpg")
    assert "has 2 faces" in cli("crop", "two.jpg", "-o", "me.png").stderr
    assert "has 0 faces" in cli("crop", "in/blank.png", "-o", "me.png").stderr
    assert not Path("me.png").exists()
    assert cli("crop", "two.jpg", "-o", "me.png", "--largest").exit_code == 0
    assert Path("me.png").read_bytes().startswith(b"\x89PNG")
