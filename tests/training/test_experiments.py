import shutil
from pathlib import Path

import pytest
import torch

from facespot.datasets.annotations import LabeledImage
from facespot.experiments.runs import ExperimentRuns
from facespot.experiments.yolo_hints import split_fddb
from facespot.training.storage.serialization import load_weights

SMALL_OPTIONS = ("--batch", 2, "--set", "side=128", "--set", "face_sizes=[24,50],[12,24],[8,12]", "--json")


@pytest.fixture(scope="module")
def fddb(tmp_path_factory, labeled_dataset):
    directory = tmp_path_factory.mktemp("fddb")
    for name in ("originalPics", "FDDB-folds"):
        (directory / name).mkdir()
    for index in range(14):
        shutil.copy(labeled_dataset / "images/people/1.jpg", directory / f"originalPics/{index}.jpg")
    blocks = "".join(f"{index}\n1\n15 12 1.57 56 30 1\n" for index in range(14))
    (directory / "FDDB-folds/FDDB-fold-01-ellipseList.txt").write_text(blocks)
    return directory


def test_fddb_split_is_deterministic_with_the_paper_sizes():
    images = [LabeledImage.from_boxes(str(index), Path(), []) for index in range(2845)]
    splits = split_fddb(images)
    assert [len(split) for split in splits] == [2029, 379, 437]
    assert len({image.name for split in splits for image in split}) == 2845
    assert split_fddb(images[::-1]) == splits


@pytest.fixture
def use_one_thread():
    """Floating-point sums depend on the thread count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(thread_count)


@pytest.mark.usefixtures("use_one_thread")
def test_yolo_experiment_resumes_and_gives_the_same_weights_in_parallel(
    labeled_dataset, fddb, tmp_path, cli, monkeypatch
):
    def run_experiment(name, *options):
        command = ("reproduce", "yolo", labeled_dataset, "-o", tmp_path / name, "--fddb", fddb, "--width", 0.06)
        return cli(*command, *SMALL_OPTIONS, *options)

    rows = {row["model"]: row for row in run_experiment("sequential", "--steps", 30).json_lines}
    assert list(rows) == ["teacher", "hints", "tiny", "student", "control"]
    assert rows["student"]["megabytes"] < rows["hints"]["megabytes"] / 2
    logs = {path: path.read_text() for path in tmp_path.rglob("log.jsonl")}
    assert len(logs) == 15

    monkeypatch.setattr(
        ExperimentRuns, "export_model", lambda _, name, *__: tmp_path / "sequential" / name / "model.onnx"
    )
    assert len(run_experiment("sequential", "--steps", 30).json_lines) == 5
    assert "another budget" in run_experiment("sequential", "--steps", 60).stderr
    assert logs == {path: path.read_text() for path in logs}

    assert run_experiment("parallel", "--steps", 30, "--side-by-side").exit_code == 0
    sequential, parallel = (
        [load_weights(tmp_path / run / name).checksum for name in rows] for run in ("sequential", "parallel")
    )
    assert len(set(sequential)) == 5
    assert parallel == sequential


def test_faceboxes_rows_differ_by_one_setting(labeled_dataset, fddb, tmp_path, cli, monkeypatch):
    export_model = ExperimentRuns.export_model
    model_paths = []

    def export_first_model(*arguments):
        model_paths.append(model_paths[0] if model_paths else export_model(*arguments))
        return model_paths[0]

    monkeypatch.setattr(ExperimentRuns, "export_model", export_first_model)
    options = ("--fddb", fddb, "--steps", 1, "--scale", 1)
    rows = cli("reproduce", "faceboxes", labeled_dataset, "-o", tmp_path, *options, *SMALL_OPTIONS).json_lines
    assert all(0 <= row["fddb_discrete"] <= 1 for row in rows)
    recipes = [load_weights(tmp_path / row["row"] / "weights.safetensors").recipe for row in rows]
    settings = [
        {*vars(recipe.model_config).items(), recipe.seed, ("filter", recipe.augmentation.label_size_threshold)}
        for recipe in recipes
    ]
    pairs = ((0, 1), (0, 2), (2, 4), (3, 4), (4, 5), (5, 6), (6, 7))
    assert [len(settings[first] ^ settings[second]) for first, second in pairs] == [2] * 7
