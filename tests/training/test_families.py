import json
import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from facespot import Detector, ModelError
from facespot.cli.runs import parse_setting
from facespot.detection.boxes import compute_iou
from facespot.errors import TrainingError
from facespot.networks.build import build_network
from facespot.networks.catalog import FaceBoxesConfig, YoloConfig
from facespot.training.data.batches import BatchSampler
from facespot.training.export.write import export_model
from facespot.training.recipes import create_recipe
from facespot.training.run import train
from facespot.training.storage import faceboxes_import
from facespot.training.storage.serialization import load_weights
from facespot.training.tasks.build import build_label_task
from facespot.training.tasks.faceboxes import FaceBoxesTask, match_anchors, select_hard_negatives
from facespot.training.tasks.yolo import YoloTask, cluster_anchors

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("architecture", "overrides", "landmarks"),
    [
        ("spot-small", {"refiner": True}, True),
        ("multitask-faceboxes", {}, True),
        ("tiny-yolo", {"width": 0.1}, False),
    ],
)
@pytest.mark.usefixtures("skip_plot")
def test_each_family_overfits_one_face_and_exports(
    create_small_recipe, images, tmp_path, astronaut, architecture, overrides, landmarks
):
    train(images, create_small_recipe(architecture, steps=80, batch_size=6, crop_size=128, **overrides), tmp_path)
    export_model(load_weights(tmp_path / "weights.safetensors"), tmp_path / "float.onnx")
    for name in ("model.onnx", "float.onnx"):
        faces = Detector(tmp_path / name, 0.2).detect(astronaut.image.resize((160, 160)).crop((0, 0, 128, 128)))
        assert compute_iou(faces.boxes, astronaut.box * 160 / 512)[0, 0] > 0.4
        assert np.isfinite(faces.landmarks).all() == landmarks


@pytest.mark.parametrize("architecture", ["spot", "multitask-faceboxes", "tiny-yolo"])
def test_batch_without_faces_has_finite_gradients(create_small_recipe, create_batch, architecture):
    recipe = create_small_recipe(architecture)
    network = build_network(recipe.model_config)
    losses = build_label_task(network, recipe, CPU).compute_losses(
        create_batch([], recipe.augmentation.crop_size, sample_count=2)
    )
    sum(losses.values()).backward()
    assert losses["score"] > 0
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


def test_faceboxes_matches_anchors_by_iou(create_batch):
    anchors = torch.tensor([[0.0, 0, 10, 10], [4, 0, 14, 10], [20, 0, 30, 10], [40, 0, 50, 10], [60, 0, 70, 10]])
    boxes = [[0, 0, 10, 10], [20, 0, 25, 5], [40, 0, 44, 4], [60, 0, 70, 10]]
    row, is_positive, ignored = match_anchors(anchors, create_batch(boxes, is_ignored=[0, 0, 0, 1]).labels, 2)
    matched = torch.where(is_positive, row, -1)
    assert matched.tolist() == [[0, 0, 1, -1, -1], [-1] * 5]  # IoUs of 1, 0.43, a best-anchor IoU of 0.25, and of 0.16
    assert ignored.tolist() == [[False] * 4 + [True], [False] * 5]


def test_hard_negatives_are_the_highest_scoring_unmatched_anchors():
    logits = torch.arange(8.0).repeat(2, 1)
    positive = torch.zeros(2, 8, dtype=torch.bool)
    positive[0, [0, 7]] = True
    selected = select_hard_negatives(logits, positive, logits == 6, 2)
    assert [row.nonzero().flatten().tolist() for row in selected] == [[2, 3, 4, 5], [5, 7]]


@pytest.mark.parametrize(("name", "score", "box", "by_batch"), [("paper", 2, 1, True), ("baseline", 1, 2, False)])
def test_faceboxes_loss_matches_equations_1_and_2(create_batch, name, score, box, by_batch):
    network = build_network(FaceBoxesConfig(landmarks=True))
    task = FaceBoxesTask(network, create_recipe(name, "faceboxes", crop_size=64, negative_ratio=1), CPU)
    batch = create_batch([[16, 16, 48, 48]], landmarks=[[[40, 32]] * 5])
    anchors = task.anchors.boxes[match_anchors(task.anchors.boxes, batch.labels, 1)[1][0]]
    centers = (anchors[:, :2] + anchors[:, 2:]) / 2
    sizes = anchors[:, 2:] - anchors[:, :2]

    def compute_smooth_l1(errors):
        return float(torch.where(errors.abs() < 1, errors**2 / 2, errors.abs() - 0.5).sum())

    losses = task.compute_label_losses(torch.zeros(1, len(task.anchors.scale), 15), batch)
    count = 1 if by_batch else len(anchors)
    assert len(anchors) > 1
    assert {key: float(value) for key, value in losses.items()} == pytest.approx(
        {
            "score": score * 2 * len(anchors) * math.log(2) / count,
            "box": box
            * (compute_smooth_l1((32 - centers) / sizes / 0.1) + compute_smooth_l1((32 / sizes).log() / 0.2))
            / count,
            "landmarks": 0.1 * 5 * compute_smooth_l1((torch.tensor([40, 32]) - centers) / sizes) / count,
        },
        rel=1e-4,
    )


def test_paper_recipe_matches_section_2_4():
    recipe = create_recipe("paper", "multitask-faceboxes").with_step_budget(12_880)
    assert (recipe.batch_size, recipe.steps, recipe.augmentation.crop_size) == (32, 120_750, 1024)
    rates = [recipe.get_learning_rate(epoch / 300) for epoch in (0, 199, 200, 249, 250, 299)]
    assert rates == pytest.approx([1e-3, 1e-3, 1e-4, 1e-4, 1e-5, 1e-5])


def test_square_crops_keep_landmarks_on_the_face(images, detector):
    recipe = create_recipe("paper", "faceboxes", crop_size=192, batch_size=6, label_size_threshold=0)
    batch = BatchSampler(images[:6], recipe, CPU).get_batch(0)
    assert batch.labels.batch_index.sort().values.tolist() == list(range(6))
    labels = batch.labels
    errors = [
        np.abs(faces.landmarks[0] - landmarks.numpy()).mean() / float(box[3] - box[1])
        for image, box, landmarks in zip(batch.images[labels.batch_index], labels.boxes, labels.landmarks, strict=True)
        if len(faces := detector.detect(image.numpy()))
    ]
    assert len(errors) >= 4
    assert np.median(errors) < 0.06


@pytest.mark.parametrize("name", ["paper", "quick"])
def test_label_size_threshold_drops_small_labels(images, name):
    def get_short_edges(limit):
        recipe = create_recipe(name, "faceboxes", steps=1, crop_size=128, batch_size=64, label_size_threshold=limit)
        boxes = BatchSampler(images, recipe, CPU).get_boxes(0)
        return (boxes[:, 2:] - boxes[:, :2]).amin(1)

    assert get_short_edges(0).min() < 30 < get_short_edges(30).min()


@pytest.mark.usefixtures("skip_export")
def test_train_command_runs_and_resumes_the_paper_recipe(labeled_dataset, tmp_path, cli):
    options = ("--architecture", "multitask-faceboxes", "--recipe", "paper", "--set", "Side=128", "--set", "aspect=1")
    result = cli("train", labeled_dataset, "-o", tmp_path, *options, "--epochs", 1, "--batch", 4)
    assert result.json_lines[0]["steps"] == 2
    saved = json.loads((tmp_path / "recipe.json").read_text())
    assert (saved["optimizer"], saved["validation"], saved["shape"]) == ("sgd", 0, {"aspect": 1})
    assert cli("train", labeled_dataset, "-o", tmp_path, "--resume", "--steps", 3).json_lines[0]["steps"] == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--architecture", "yolo", "--recipe", "paper"), "no recipe"),
        (("--architecture", "yolo", "--set", "drop=6"), "can be dropped"),
        (("--architecture", "yolo", "--set", "width=wide"), "width cannot be"),
        (("--architecture", "faceboxes", "--set", "fusion=2"), "fusion cannot be"),
        (("--architecture", "multitask-faceboxes", "--set", "side=96"), "multiple of 64"),
        (("--architecture", "faceboxes", "--set", "side=64"), "from 128 up"),
        (("--architecture", "convnext"), "no recipe"),
        (("--set", 'directory_fractions={"people": -1}'), "directory_fractions cannot be"),
        (("--set", "blocks=1,2"), "blocks cannot be"),
        (("--set", "width=0.5"), "no setting named width"),
        (("--set", "validation=-1"), "validation cannot be"),
        (("--from", "default", "--set", "stem=8"), "keeps its network"),
    ],
)
def test_invalid_setting_is_named_in_the_error(labeled_dataset, tmp_path, cli, options, message):
    result = cli("train", labeled_dataset, "-o", tmp_path / "run", "--steps", 1, *options)
    assert result.exit_code
    assert message in result.stderr
    assert not (tmp_path / "run").exists()


def test_set_option_keeps_the_case_of_directory_names():
    assert parse_setting('Directory_Fractions={"WIDER": 0.5}') == ("directory_fractions", {"WIDER": 0.5})


def test_yolo_region_loss_matches_hand_computation(create_small_recipe, create_batch):
    network = build_network(YoloConfig(width_multiplier=0.05, anchors=((8, 8), (16, 32), (32, 16), (48, 48), (64, 64))))
    task = YoloTask(network, create_small_recipe("yolo", box_weight=1), CPU)
    # exactly the second anchor of the second cell
    raw = torch.zeros(1, 20, 15)
    face = [[40, 0, 56, 32]]
    losses = task.compute_label_losses(raw, create_batch(face))
    assert (float(losses["score"]), float(losses["box"])) == pytest.approx((19 * 0.25 + 5 * 0.25, 0), abs=1e-4)

    raw[0, 6, 3] = 0.5
    raw[0, 0, 3] = 1
    area = 16 * 32 / 64**2
    assert float(task.compute_label_losses(raw, create_batch(face))["box"]) == pytest.approx(
        (2 - area) * 0.25, abs=1e-4
    )
    assert float(task.compute_label_losses(raw, create_batch(face, step=0))["box"]) == pytest.approx(
        (2 - area) * 0.25 + 0.01
    )


def test_cluster_anchors_recovers_box_sizes():
    centers = torch.tensor([[8.0, 10], [16, 20], [40, 44], [80, 100], [200, 240]])
    sizes = centers.repeat(50, 1) * (1 + 0.05 * torch.randn(250, 2, generator=torch.Generator().manual_seed(0)))
    assert np.allclose(cluster_anchors(sizes), centers, rtol=0.03)


def test_faceboxes_import_matches_the_source_preprocessing(tmp_path):
    rng = torch.Generator().manual_seed(0)
    state_dict = build_network(FaceBoxesConfig()).state_dict()
    saved = {}
    for name, source_name in faceboxes_import._LAYERS.items():
        saved[f"{source_name}.conv.weight"] = state_dict[f"{name}.0.weight"]
        for tensor_name in ("weight", "bias", "running_mean", "running_var"):
            saved[f"{source_name}.bn.{tensor_name}"] = 0.5 + torch.rand(
                state_dict[f"{name}.1.{tensor_name}"].shape, generator=rng
            )
    for level, (anchors, width) in enumerate(((21, 128), (1, 256), (1, 256))):
        for head, count in (("conf", 2), ("loc", 4)):
            saved[f"{head}.{level}.weight"] = torch.zeros(anchors * count, width, 3, 3)
            saved[f"{head}.{level}.bias"] = torch.randn(anchors * count, generator=rng)
    torch.save({f"module.{name}": value for name, value in saved.items()}, tmp_path / "official.pth")
    network = load_weights(tmp_path / "official.pth").network.eval()

    rgb = torch.randint(256, (1, 64, 64, 3), generator=rng)
    bgr = (rgb.flip(3) - torch.tensor([104.0, 117, 123])).permute(0, 3, 1, 2)
    norm = [saved[f"conv1.bn.{tensor_name}"] for tensor_name in ("running_mean", "running_var", "weight", "bias")]
    first = torch.nn.functional.batch_norm(torch.conv2d(bgr, saved["conv1.conv.weight"], None, 4, 3), *norm)
    assert torch.allclose(network.stem[0](rgb)[:, :24, 1:, 1:], first.relu()[..., 1:, 1:], atol=1e-3)
    cell = network(rgb)[0, :21]
    assert torch.allclose(cell[:, 0], saved["conf.0.bias"][1::2] - saved["conf.0.bias"][::2])
    assert torch.allclose(cell[:, 1:5].flatten(), saved["loc.0.bias"])

    torch.save({"other": torch.zeros(1)}, tmp_path / "other.pth")
    with pytest.raises(ModelError, match=r"other\.pth"):
        load_weights(tmp_path / "other.pth")


def test_export_applies_the_nms_limits_of_section_3_5(cli, tmp_path, astronaut):
    crowd = np.tile(np.asarray(astronaut.image.crop((160, 40, 290, 200)).resize((48, 60))), (10, 12, 1))
    counts = []
    for index, limits in enumerate(((), ("--candidates", 400, "--keep", 200), ("--keep", 7))):
        path = tmp_path / f"{index}.onnx"
        assert cli("export", "multitask-faceboxes", "-o", path, "--float", "--threshold", 0.05, *limits).exit_code == 0
        counts.append(int((Detector(path).detect(crowd).boxes @ [0, -1, 0, 1] < 60).sum()))
    record = Detector(tmp_path / "1.onnx").metadata
    assert (record.threshold, record.max_candidates, record.nms_iou_threshold, record.max_detections) == (
        0.05,
        400,
        0.3,
        200,
    )
    assert counts[0] > counts[1] > counts[2] == 7


def test_train_rejects_an_unknown_architecture(recipe, images, tmp_path):
    with pytest.raises(TrainingError, match="no architecture"):
        train(images, replace(recipe, architecture="none"), tmp_path)
