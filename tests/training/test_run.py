import gc
import json
import os
import signal
import weakref
from dataclasses import replace

import pytest
import torch

from facespot import Detector, ModelError
from facespot.errors import DataError, TrainingError
from facespot.training import recipe as recipes
from facespot.training.data.batches import BatchSampler
from facespot.training.recipe import Augmentation, Recipe
from facespot.training.run import fit_weights, train
from facespot.training.storage.files import CHECKPOINT_FILE, RUN_FILES
from facespot.training.storage.run_directory import lock_run_directory
from facespot.training.storage.serialization import load_weights


def have_equal_tensors(first, second):
    return all(map(torch.equal, first.network.state_dict().values(), second.network.state_dict().values()))


def patch_batch(monkeypatch, target_step, action):
    get_batch = BatchSampler.get_batch
    monkeypatch.setattr(
        BatchSampler,
        "get_batch",
        lambda self, step, *rest: (action if step == target_step else lambda batch: batch)(
            get_batch(self, step, *rest)
        ),
    )


def send_interrupt(batch):
    os.kill(os.getpid(), signal.SIGINT)
    return batch


def exit_process(batch):
    raise SystemExit


@pytest.mark.parametrize(("stop", "error"), [(send_interrupt, KeyboardInterrupt), (exit_process, SystemExit)])
def test_resume_is_exact_with_mined_hard_negatives(images, recipe, tmp_path, monkeypatch, stop, error):
    monkeypatch.setattr(recipes, "_MIN_MINING_INTERVAL", 16)
    monkeypatch.setattr("facespot.training.data.mining._MIN_SCORE", 0.001)
    uninterrupted = fit_weights(images, recipe, tmp_path / "uninterrupted", device="cpu")
    assert len(load_weights(tmp_path / "uninterrupted" / CHECKPOINT_FILE).state["hard_negatives"]) > 0
    with monkeypatch.context() as patch:
        patch_batch(patch, 7, stop)
        with pytest.raises(error):
            fit_weights(
                images,
                recipe,
                tmp_path / "interrupted",
                device="cpu",
                checkpoint_seconds=0 if stop is exit_process else 60,
            )
    assert load_weights(tmp_path / "interrupted" / CHECKPOINT_FILE).history[-1].step_count in (7, 8)
    assert have_equal_tensors(
        fit_weights(images, recipe, tmp_path / "interrupted", device="cpu", resume=True), uninterrupted
    )
    assert not have_equal_tensors(
        fit_weights(images, replace(recipe, seed=1), tmp_path / "other", device="cpu"), uninterrupted
    )


def test_existing_run_is_not_overwritten_or_resumed_with_changes(images, recipe, tmp_path):
    short = replace(recipe, steps=1)
    with pytest.raises(TrainingError, match="no checkpoint"):
        fit_weights(images, short, tmp_path, resume=True)
    fit_weights(images, short, tmp_path)
    for changes, message in (
        ({"resume": False}, "already holds"),
        ({"recipe": replace(short, seed=3)}, "seed"),
        ({"images": images[1:]}, "other data"),
    ):
        with pytest.raises(TrainingError, match=message):
            fit_weights(**{"images": images, "recipe": short, "output_directory": tmp_path, "resume": True} | changes)
    assert fit_weights(images, replace(short, steps=3), tmp_path, resume=True).history[-1].step_count == 3


def test_non_finite_loss_keeps_the_last_checkpoint(images, recipe, tmp_path, monkeypatch):
    patch_batch(monkeypatch, 3, lambda batch: batch._replace(images=batch.images * torch.nan))
    with pytest.raises(TrainingError, match="not finite at step 4"):
        fit_weights(images, recipe, tmp_path, checkpoint_seconds=0)
    checkpoint = load_weights(tmp_path / CHECKPOINT_FILE)
    assert checkpoint.history[-1].step_count == 3
    assert all(value.isfinite().all() for value in checkpoint.network.state_dict().values())


@pytest.mark.parametrize("budget", [{"steps": 12}, {"steps": None, "minutes": 0.01}])
def test_losses_reported_at_intervals_as_on_cuda_cover_the_budget(images, recipe, tmp_path, monkeypatch, budget):
    recipe = replace(recipe, **budget)
    monkeypatch.setattr("facespot.training.loop._REPORT_SECONDS", {"cpu": 60})
    weights = fit_weights(images, recipe, tmp_path / "intervals", device="cpu")
    record = weights.history[-1]
    assert recipe.get_progress(record.step_count, record.elapsed_seconds) >= 1
    if recipe.steps:
        assert [json.loads(line)["steps"] for line in (tmp_path / "intervals/log.jsonl").open()] == [1, 12]
        monkeypatch.undo()
        assert have_equal_tensors(weights, fit_weights(images, recipe, tmp_path / "every-step", device="cpu"))


def test_second_run_in_a_locked_directory_is_rejected(images, recipe, tmp_path):
    with lock_run_directory(tmp_path, is_new_run=True), pytest.raises(TrainingError, match="another process"):
        fit_weights(images, recipe, tmp_path)
    assert not (tmp_path / CHECKPOINT_FILE).exists()


def test_run_directory_loads_the_checkpoint_of_an_interrupted_extension(images, recipe, tmp_path, monkeypatch):
    fit_weights(images, replace(recipe, steps=1), tmp_path)
    assert not load_weights(tmp_path).state
    patch_batch(monkeypatch, 2, send_interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit_weights(images, recipe, tmp_path, resume=True)
    assert load_weights(tmp_path).history[-1].step_count == 3


def test_error_names_a_validation_split_that_takes_every_face(images, recipe, tmp_path):
    with pytest.raises(DataError, match="every face is in the validation split"):
        fit_weights(images[:1], replace(recipe, validation_fraction=0.9999), tmp_path)


@pytest.mark.usefixtures("skip_export")
def test_weight_that_matches_no_directory_or_dataset_is_reported(labeled_dataset, images, recipe, tmp_path):
    warnings = []
    weights = dict.fromkeys(("people", labeled_dataset.name, str(labeled_dataset), "peple"), 2.0)
    train(images, replace(recipe, steps=1, directory_weights=weights), tmp_path, on_warning=warnings.append)
    assert ["'peple' has no effect" in warning for warning in warnings] == [True]


class PicklePayload:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_unsupported_and_corrupt_weights_are_rejected_without_unpickling(images, recipe, tmp_path):
    torch.save(PicklePayload(tmp_path / "ran"), tmp_path / "pickled.pt")
    fit_weights(images, replace(recipe, steps=1), tmp_path)
    (tmp_path / "truncated").write_bytes((tmp_path / CHECKPOINT_FILE).read_bytes()[:-9])
    for name in ("pickled.pt", "truncated", "recipe.json"):
        with pytest.raises(ModelError, match=name):
            load_weights(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_train_command_accepts_packs_and_a_budget_in_minutes(labeled_dataset, tmp_path, cli):
    cli("pack", labeled_dataset, "-o", tmp_path / "packs")
    options = ("--from", "fast", "--minutes", 0.01, "--batch", 2, "--set", "side=128", "--validation", 0.4)
    result = cli("train", tmp_path / "packs", "-o", tmp_path / "run", *options)
    [summary] = result.json_lines
    assert summary["seconds"] >= 0.6
    assert 0 < summary["before"]["images"] == summary["after"]["images"] < 8
    assert (tmp_path / "run/run.png").is_file()
    assert "left" in result.stderr
    assert json.loads((tmp_path / "run/recipe.json").read_text())["minutes"] == 0.01
    assert "Non-commercial" in Detector(summary["model"]).metadata.provenance["terms"]
    assert cli("train", labeled_dataset, "-o", tmp_path / "other").exit_code == 2


def test_finished_run_frees_decoded_images_without_garbage_collection(images, recipe, tmp_path, monkeypatch):
    get_batch = BatchSampler.get_batch
    samplers = weakref.WeakSet()
    monkeypatch.setattr(BatchSampler, "get_batch", lambda self, *rest: (samplers.add(self), get_batch(self, *rest))[1])
    gc.disable()
    try:
        fit_weights(images, replace(recipe, steps=1), tmp_path)
        assert not samplers
    finally:
        gc.enable()


@pytest.mark.parametrize("start", [None, "fast"])
@pytest.mark.usefixtures("skip_plot")
def test_train_function_and_command_give_the_same_result(labeled_dataset, images, tmp_path, cli, start):
    options = (
        "--steps",
        2,
        "--batch",
        2,
        "--set",
        "side=64",
        *(("--from", start) if start else ("--architecture", "spot-small")),
    )
    assert cli("train", labeled_dataset, "-o", tmp_path / "command", *options).exit_code == 0
    recipe = Recipe(None if start else "spot-small", steps=2, batch_size=2, augmentation=Augmentation(crop_size=64))
    weights = train(images, recipe, tmp_path / "function", start=start)
    expected = load_weights(tmp_path / "command")
    assert have_equal_tensors(weights, expected)
    assert weights.recipe == expected.recipe
    assert weights.history[-1].metrics_after == expected.history[-1].metrics_after
    assert (weights.recipe.learning_rate, weights.recipe.freeze_batch_norm) == (
        (5e-4, True) if start else (5e-3, False)
    )
    assert (weights.recipe.validation_fraction, weights.recipe.augmentation.oversized_face_probability) == (0.2, 0.2)
    assert {path.name for path in (tmp_path / "function").iterdir()} - {".lock"} == set(RUN_FILES) - {"run.png"}
    assert start or weights.small_face_penalty == 0
    assert fit_weights(images, replace(recipe, steps=3), tmp_path / "command", resume=True).history[-1].step_count == 3
