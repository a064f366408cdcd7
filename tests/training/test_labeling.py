import numpy as np
import pytest
import torch

from facespot.datasets.annotations import LabeledImage
from facespot.detection.boxes import compute_iou
from facespot.errors import DataError
from facespot.training.data.labels import SoftLabeledImage
from facespot.training.labeling.inference import ViewDetections, detect_in_views, suppress_and_vote
from facespot.training.labeling.label_file import load_soft_labels, save_soft_labels
from facespot.training.labeling.merging import LabelQuality, MergedDetections, merge_labels, merge_views
from facespot.training.storage.serialization import load_weights


def create_boxes(*offsets):
    return np.array([[x, 0, x + 40, 40] for x in offsets], np.float32).reshape(-1, 4)


def merge_rows(*views):
    """Merge views of (score, x1, y1, x2, y2) rows, at the scale factors 1, 1/2 and 1/4."""
    views = [np.pad(np.reshape(rows, (-1, 5)), ((0, 0), (0, 10))).astype(np.float32) for rows in views]
    return merge_views(ViewDetections(None, (1000, 1000), np.array([1, 0.5, 0.25]), views))


def test_every_view_detects_the_face_in_image_coordinates(images, astronaut):
    network = load_weights("default").network.eval()
    results = {
        result.image: result
        for result in detect_in_views(network, [(images[5], False), (images[0], True)], torch.device("cpu"))
    }
    assert results[images[0]].scale_factors.tolist() == pytest.approx([1.7, 0.85, 0.425])
    result = results[images[5]]
    for rows in result.views:
        assert compute_iou(rows[:1, 1:5], images[5].boxes) > 0.7
        assert np.abs(rows[0, 5:].reshape(5, 2) - images[5].landmarks[0]).mean() < 4
    merged = merge_views(result)
    assert compute_iou(merged.boxes[merged.scores > 0.7], images[5].boxes).tolist() == [[pytest.approx(0.9, abs=0.15)]]


def test_suppressed_box_does_not_suppress_others():
    rows = torch.zeros(1, 3, 15)
    rows[0, :, :5] = torch.tensor([[0.9, 0, 0, 10, 10], [0.8, 3, 0, 13, 10], [0.7, 6, 0, 16, 10]])
    assert suppress_and_vote(rows, 0.4)[0, :, 0].tolist() == pytest.approx([0.9, 0, 0.7])


def test_merged_score_is_higher_when_all_covering_views_agree():
    row = [0.8, 100, 100, 300, 300]
    [agreed] = merge_rows([row], [row], [row]).scores
    [single] = merge_rows([row], [], []).scores
    assert agreed == pytest.approx(0.8 / 0.91, abs=0.01)
    assert single == pytest.approx((0.88 + (0.88 + 0.14) / 3) / 2, abs=0.01)
    tiny = [0.7, 0, 0, 8, 8]  # only the first view covers it
    assert merge_rows([tiny], [], []).scores.tolist() == pytest.approx([1])
    assert len(merge_rows([], [], [tiny]).scores) == len(merge_rows([], [], []).scores) == 0


def test_doubtful_box_inside_a_certain_face_is_removed():
    face = [0.9, 100, 100, 300, 300]
    merged = merge_rows([face, [0.4, 150, 150, 160, 160], [0.4, 500, 150, 510, 160]], [face], [face])
    assert merged.boxes[:, 0].tolist() == pytest.approx([100, 500])


@pytest.mark.parametrize(
    ("quality", "expected"),
    [
        # By the x of each box: its confidence, or None if it is ignored.
        (LabelQuality.COMPLETE, {0: 1, 100: 1, 200: None}),
        (LabelQuality.TRUSTED, {2: 1, 300: 0.5, 400: 1, 100: 1, 200: None}),
        (LabelQuality.MODEL, {2: 0.55, 300: 0.5, 400: 1, 100: None, 200: 0}),
        (LabelQuality.NEGATIVE, {2: 0.55, 300: 0, 400: 1, 100: None, 200: 0}),
    ],
)
def test_merged_labels_depend_on_the_quality_of_the_existing_ones(quality, expected):
    image = LabeledImage.from_boxes("a", b"", create_boxes(0, 100, 200), [False, False, True])
    detections = MergedDetections(create_boxes(2, 300, 400), np.ones((3, 5, 2), np.float32), np.array([0.3, 0.51, 0.9]))
    merged = merge_labels(image, detections, quality)
    labels = zip(merged.boxes[:, 0].tolist(), merged.confidences.tolist(), merged.ignored, strict=True)
    assert {x: None if is_ignored else round(confidence, 2) for x, confidence, is_ignored in labels} == expected
    assert (merged.landmarks[0] == 1).all()
    assert merged.priorities.any() == (quality is not LabelQuality.NEGATIVE)

    no_detections = MergedDetections(*(values[:0] for values in detections))
    assert len(merge_labels(image, no_detections, quality).boxes) == 3
    assert len(merge_labels(LabeledImage.from_boxes("b", b"", []), no_detections, quality).boxes) == 0


def test_label_file_restores_soft_labels_only_for_its_dataset(images, tmp_path):
    labeled = [SoftLabeledImage.from_image(image, confidences=image.boxes[:, 0] / 200) for image in images]
    path = tmp_path / "labels.npz"
    save_soft_labels(labeled, images, path)
    for loaded, expected in zip(load_soft_labels(path, images), labeled, strict=True):
        assert loaded.source == expected.source
        assert np.array_equal(loaded.confidences, expected.confidences)
    with pytest.raises(DataError, match="another dataset"):
        load_soft_labels(path, images[1:])
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(DataError, match="corrupt"):
        load_soft_labels(path, images)
