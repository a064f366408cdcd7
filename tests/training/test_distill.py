import json
import os
import signal
from dataclasses import replace

import pytest
import torch

from facespot import Detector
from facespot.errors import TrainingError
from facespot.training.data.batches import BatchSampler
from facespot.training.distill import create_student, create_student_recipe, distill, train_hints
from facespot.training.initialization import create_random_weights
from facespot.training.run import fit_weights
from facespot.training.storage.files import RUN_FILES
from facespot.training.storage.serialization import load_weights
from facespot.training.tasks.hints import HintsTask
from facespot.training.tasks.yolo import YoloTask

CPU = torch.device("cpu")


def read_losses(run_directory, name):
    return [json.loads(line)[name] for line in (run_directory / "log.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(
    ("teacher", "architecture", "overrides"),
    [
        ("default", "spot-small", {}),
        ("multitask-faceboxes", "faceboxes", {}),
        ("yolo-hints", "yolo", {"width": 0.06, "drop": [5, 13, 14, 21, 22, 23]}),
        ("yolo-hints", "tiny-yolo", {"width": 0.1}),
    ],
)
def test_hints_loss_falls_in_each_stage(create_small_recipe, images, tmp_path, teacher, architecture, overrides):
    teacher = load_weights(teacher)
    recipe = create_small_recipe(architecture, steps=75, learning_rate=0.02, **overrides)
    before = {name: value.clone() for name, value in teacher.network.state_dict().items()}
    student = create_student(teacher, recipe, images, inherit=False)
    trained_student = train_hints(teacher, student, images, recipe, tmp_path)
    runs = list(tmp_path.iterdir())
    assert len(runs) == 3
    for run_directory in runs:
        hints = read_losses(run_directory, "hint")
        assert sum(hints[-3:]) < 0.8 * sum(hints[:3])
    assert all(map(torch.equal, before.values(), teacher.network.state_dict().values()))
    assert all(map(torch.equal, student.network.heads.parameters(), trained_student.network.heads.parameters()))
    assert trained_student.network.state_dict().keys() == student.network.state_dict().keys()
    assert (trained_student.terms, trained_student.has_landmarks) == (teacher.terms, False)


def test_trained_stages_compose_without_adapters(create_small_recipe, images, tmp_path):
    teacher = load_weights("default")
    recipe = create_small_recipe(
        "spot-small", steps=240, learning_rate=0.02, widths=[24, 48, teacher.network.config.widths[-1]]
    )
    student = create_student(teacher, recipe, images, inherit=False)
    trained_student = train_hints(teacher, student, images, recipe, tmp_path)

    def get_final_features(weights):
        features = BatchSampler(images, replace(recipe, batch_size=16), CPU).get_batch(999).images.float()
        for stage in weights.network.eval().get_stages():
            features = stage.end.activate(stage.forward_linear(features))
        return features.detach().flatten()

    def compute_correlation(weights):
        return torch.corrcoef(torch.stack([get_final_features(weights), get_final_features(teacher)]))[0, 1]

    assert compute_correlation(trained_student) > 0.5 > 0.2 > compute_correlation(student)


def test_full_width_yolo_backpropagates_label_and_hints_losses(create_small_recipe, images):
    recipe = create_small_recipe("yolo", crop_size=96, batch_size=1)
    teacher, student = (create_random_weights(replace(recipe, seed=seed), images) for seed in (0, 1))
    batch = BatchSampler(images, recipe, CPU).get_batch(0)
    sum(YoloTask(teacher.network, recipe, CPU).compute_losses(batch).values()).backward()
    assert all(parameter.grad.abs().sum() > 0 for parameter in teacher.network.parameters())

    task = HintsTask(teacher.network, 1, student, CPU)
    before = task.compute_losses(batch)["hint"]
    before.backward()
    trained_layers = {
        name.split(".")[1] for name, value in student.network.named_parameters() if value.grad is not None
    }
    assert trained_layers == {"10", "12", "13", "14", "15", "16", "18", "19"}
    torch.optim.SGD(task.trainable.parameters(), 0.05).step()
    assert task.compute_losses(batch)["hint"] < before


@pytest.mark.parametrize("interrupt_call", [1, 4, 11])
@pytest.mark.usefixtures("skip_export")
def test_resume_is_exact_in_each_stage(create_small_recipe, images, tmp_path, monkeypatch, interrupt_call):
    teacher = load_weights("default")
    recipe = create_small_recipe("spot-small", steps=12, widths=[24, 32, 48])
    options = {"hints_fraction": 0.75, "distill_outputs": True, "device": "cpu"}
    uninterrupted = distill(teacher, images, recipe, tmp_path / "uninterrupted", **options)
    get_batch = BatchSampler.get_batch
    calls = iter(range(1, 99))

    def get_batch_or_interrupt(self, *arguments):
        if next(calls) == interrupt_call:
            os.kill(os.getpid(), signal.SIGINT)
        return get_batch(self, *arguments)

    monkeypatch.setattr(BatchSampler, "get_batch", get_batch_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        distill(teacher, images, recipe, tmp_path / "interrupted", **options)
    with pytest.raises(TrainingError, match="already holds"):
        distill(teacher, images, recipe, tmp_path / "interrupted", **options)
    other = load_weights("default")
    other.network.heads[0].bias.data += 1
    with pytest.raises(TrainingError, match="teacher, that started it"):
        distill(other, images, recipe, tmp_path / "interrupted", resume=True, **options)
    resumed = distill(teacher, images, recipe, tmp_path / "interrupted", resume=True, **options)
    assert next(calls) == 13  # after 12 steps
    assert all(map(torch.equal, uninterrupted.network.state_dict().values(), resumed.network.state_dict().values()))


@pytest.mark.usefixtures("skip_plot")
def test_unfinished_distillation_is_rejected_by_train_and_export(labeled_dataset, images, recipe, tmp_path, cli):
    run_directory = tmp_path / "run"
    options = ("--steps", 4, "--batch", 2, "--set", "side=64")
    result = cli(
        "distill", labeled_dataset, "-o", run_directory, "--teacher", "fast", "--set", "blocks=0,0,1", *options
    )
    assert f"blocks={load_weights('fast').network.config.block_counts}" in result.stderr
    assert "blocks=(0, 0, 1)" in result.stderr
    assert load_weights(run_directory).checksum == load_weights(run_directory / "weights.safetensors").checksum
    assert (
        "weights.safetensors"
        in cli("train", labeled_dataset, "-o", tmp_path, "--from", run_directory / "model.onnx", *options).stderr
    )
    assert "facespot export" in cli("detect", labeled_dataset, "--model", run_directory / "weights.safetensors").stderr

    for name in RUN_FILES:
        (run_directory / name).unlink(missing_ok=True)
    swapped = ("--teacher", "default", "--set", "blocks=0,0,1", "--resume")
    assert "teacher, that started it" in cli("distill", labeled_dataset, "-o", run_directory, *swapped, *options).stderr
    assert "unfinished distillation" in cli("train", labeled_dataset, "-o", run_directory, *options).stderr
    with pytest.raises(TrainingError, match="unfinished distillation"):
        fit_weights(images, recipe, run_directory)
    assert (
        "only hints" in cli("export", run_directory / "hints-stride-8", "-o", tmp_path / "part.onnx", "--float").stderr
    )
    assert sorted(path.name for path in tmp_path.glob("*/[!.]*")) == [
        f"hints-stride-{stride}" for stride in (16, 32, 8)
    ]


def test_output_loss_is_zero_for_a_copy_of_the_teacher(create_small_recipe, images):
    teacher = load_weights("yolo-hints").network.eval()
    recipe = create_small_recipe("yolo", crop_size=128)
    batch = BatchSampler(images, recipe, CPU).get_batch(0)
    student = load_weights("yolo-hints").network.eval()
    assert YoloTask(student, recipe, CPU, teacher).compute_losses(batch)["outputs"].item() == pytest.approx(0, abs=1e-4)
    for output in (0, 4):
        student = load_weights("yolo-hints").network.eval()
        student.heads[0].bias.data[output::6] += 1
        assert YoloTask(student, recipe, CPU, teacher).compute_losses(batch)["outputs"] > 0.02


def test_student_inherits_matching_layers(images):
    teacher = load_weights("default")
    recipe = create_student_recipe(teacher, steps=1, block_counts=[0, 1, 1], stem_channels=16)
    student_network = create_student(teacher, recipe, images, inherit=True).network
    teacher_network = teacher.network
    assert torch.equal(
        student_network.stages[1][1].first_conv[0].weight, teacher_network.stages[1][1].first_conv[0].weight
    )
    assert not torch.equal(
        student_network.stages[0][0][1].running_mean, teacher_network.stages[0][0][1].running_mean
    )  # its convolution reads the narrower stem


@pytest.mark.parametrize(
    ("options", "message"), [((), "same strides"), (("--hints", 0, "--outputs"), "within a family")]
)
def test_incompatible_networks_are_rejected(labeled_dataset, tmp_path, cli, options, message):
    student = ("--architecture", "faceboxes", "--steps", 4)
    result = cli("distill", labeled_dataset, "-o", tmp_path / "run", "--teacher", "default", *student, *options)
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


@pytest.mark.usefixtures("skip_export")
def test_teacher_labels_missing_landmarks(create_small_recipe, images, tmp_path):
    unlabeled = [replace(image, landmarks=image.landmarks * float("nan")) for image in images]
    assert distill(
        load_weights("default"), unlabeled, create_small_recipe("spot-small", steps=3), tmp_path, hints_fraction=0
    ).has_landmarks
    assert min(read_losses(tmp_path, "landmarks")) > 0


@pytest.mark.usefixtures("skip_plot")
def test_distill_command_records_each_stage(labeled_dataset, tmp_path, cli):
    options = ("--teacher", "default", "--set", "blocks=1,2,1", "--set", "side=64", "--steps", 10, "--batch", 4)
    result = cli("distill", labeled_dataset, "-o", tmp_path, *options, "--outputs")
    assert all(f"hints-stride-{stride}" in result.stderr for stride in (8, 16, 32))
    record = Detector(result.json_lines[0]["model"]).metadata
    assert [entry["steps"] for entry in record.provenance["history"]] == [1, 1, 1, 7]
    assert record.has_landmarks
    assert "Non-commercial" in record.provenance["terms"]
    assert record.provenance["history"][-1]["teacher"] == load_weights("default").architecture
    assert "teacher" in cli("train", labeled_dataset, "-o", tmp_path, "--resume", "--steps", 20).stderr
