import math

import pytest
import torch

from facespot.networks.anchors import Predictions
from facespot.networks.build import build_network
from facespot.training.data.batches import BatchSampler
from facespot.training.history import RunRecord
from facespot.training.tasks.assignment import resolve_claims
from facespot.training.tasks.build import build_label_task
from facespot.training.tasks.joint import JointTask
from facespot.training.tasks.losses import compute_quality_focal_loss, compute_regression_losses
from facespot.training.weights import Weights

CPU = torch.device("cpu")
FACE = [20, 16, 44, 48]


@pytest.fixture
def create_task(create_small_recipe):
    def create(architecture="spot-small", teacher=None, **settings):
        recipe = create_small_recipe(architecture, **settings)
        torch.manual_seed(0)
        return build_label_task(build_network(recipe.model_config).eval(), recipe, CPU, teacher)

    return create


def get_targets(task, batch):
    return task.run_forward(batch, None, None, torch.ones(()))[1].targets


def test_quality_focal_loss_matches_its_definition():
    losses = compute_quality_focal_loss(torch.zeros(3), torch.tensor([0.0, 0.5, 0.9]))
    assert losses.tolist() == pytest.approx([0.25 * math.log(2), 0, 0.16 * math.log(2)])


def test_regression_losses_match_hand_computation():
    predicted = Predictions(torch.zeros(()), torch.tensor([16.0, 0, 48, 32]), torch.tensor([[3.0, 4]] * 5))
    losses = compute_regression_losses(predicted, torch.tensor([0.0, 0, 32, 32]), torch.zeros(5, 2))
    assert list(map(float, losses)) == pytest.approx([1 / 3, 2 / 3 + 16**2 / (48**2 + 32**2), 5 / 32], rel=1e-3)


def test_anchor_goes_to_the_claim_with_the_highest_priority():
    anchors = torch.tensor([[0, 1], [1, 2], [0, 1]])
    priorities = torch.tensor([[0.0, 0.9], [0.5, 0.7], [0.1, 0.2]])
    is_claimed = torch.tensor([[True, True], [True, False], [False, True]])
    row, is_positive = resolve_claims(torch.tensor([0, 0, 1]), anchors, priorities, is_claimed, (2, 3))
    assert torch.where(is_positive, row, -1).tolist() == [[0, 0, -1], [-1, 2, -1]]


def test_every_face_in_a_crowd_gets_a_cell(create_task, create_batch):
    boxes = [[x, 20, x + 6, 28] for x in range(4, 60, 8)]
    targets = get_targets(create_task(), create_batch(boxes))
    assert targets.label_rows[targets.is_positive][:, 1:5].unique(dim=0).tolist() == boxes


@pytest.mark.parametrize(
    ("architecture", "settings"),
    [("spot-small", {}), ("faceboxes", {}), ("faceboxes", {"quality_focal": True}), ("tiny-yolo", {"width": 0.1})],
)
def test_padding_is_inert_and_background_weights_scale_the_negatives(create_task, create_batch, architecture, settings):
    task = create_task(architecture, crop_size=128, **settings)
    padded = create_batch([FACE], 128)
    losses = task.compute_losses(padded)
    assert losses["box"] > 0
    assert torch.allclose(
        *(
            sum(task.compute_losses(padded._replace(label_rows=rows)).values())
            for rows in (padded.label_rows, padded.label_rows[:1])
        )
    )
    full, half = (task.compute_losses(create_batch([], 128, background_weight=weight)) for weight in (1.0, 0.5))
    assert full["score"].item() == pytest.approx(2 * half["score"].item())
    assert full["score"] > 0 == full["box"]


def test_ignore_region_covers_all_strides_and_an_ignored_face_only_its_own(create_task, create_batch):
    task = create_task()
    region = create_batch([[0, 0, 64, 64]], is_ignored=True, is_region=True)
    assert task.compute_losses(region)["score"] == 0
    weights = get_targets(task, create_batch([[0, 0, 64, 64]], is_ignored=True)).score_weights[0]
    assert weights.tolist() == [1] * 64 + [0] * 20


def test_confidence_scales_the_box_loss(create_task, create_batch):
    task = create_task()
    certain, doubtful = (
        task.compute_losses(create_batch([FACE], sample_count=8, confidences=confidence)) for confidence in (1, 0.25)
    )
    assert doubtful["box"].item() == pytest.approx(certain["box"].item() / 4)
    assert doubtful["score"] < certain["score"]
    assert certain["landmarks"] == 0


def test_distilling_a_copy_gives_no_score_or_box_loss(create_task, create_batch):
    batch = create_batch([FACE])
    teacher = create_task().network
    task = create_task(teacher=teacher, distillation_weight=1)
    for network in (teacher, task.network):
        network.heads[0].bias.data[0] = 1
    losses = task.compute_losses(batch)
    assert (losses["score"].item(), losses["box"].item()) == pytest.approx((0, 0), abs=1e-3)
    teacher.heads[0].bias.data[:2] += 1
    losses = task.compute_losses(batch)
    assert min(losses["score"], losses["box"]) > 0.1


def test_only_oversized_faces_train_the_large_face_head(create_task, images):
    def is_trained(images, **settings):
        task = create_task("spot", batch_size=8, **settings)
        return task.compute_losses(BatchSampler(images, task.recipe, CPU).get_batch(0))["large_face_head"] > 0

    assert is_trained(images, oversized=1)
    assert not is_trained(images, oversized=0)
    assert not is_trained(images[6:], oversized=1)


def test_joint_students_skip_any_angle_samples_and_distill_after_the_ramp(create_small_recipe, create_batch):
    recipe = create_small_recipe("spot-small", batch_size=2, any_angle_count=1)
    teacher, student = (build_network(recipe.model_config).eval() for _ in range(2))
    teacher.heads[0].bias.data[0] = 2
    task = JointTask(Weights(teacher, [RunRecord(recipe)]), {"student": student}, CPU)
    batch = create_batch([FACE], sample_count=2)._replace(progress=torch.tensor(0.0))
    assert task.compute_losses(batch)["student/box"] > 0

    batch.label_rows[0, 0] = 1
    losses = task.compute_losses(batch)
    assert losses["spot-small/box"] > 0 == losses["student/box"]
    losses = task.compute_losses(batch._replace(progress=torch.tensor(0.2)))
    assert losses["student/box"] > 0
    sum(loss for name, loss in losses.items() if name.startswith("student/")).backward()
    assert all(parameter.grad is None for parameter in teacher.parameters())
