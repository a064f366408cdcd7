import pickle

import numpy as np
import pytest
from PIL import Image

import facespot
from facespot.detection.boxes import compute_iou
from facespot.detection.detections import Detections
from facespot.detection.nms import average_detections


@pytest.fixture(scope="module")
def policy():
    return facespot.MaskingPolicy().with_threads(1)


@pytest.fixture(scope="module")
def portrait(astronaut):
    return astronaut.pixels[:256, 96:352]


@pytest.fixture(scope="module")
def portrait_box(astronaut):
    return astronaut.box - (96, 0, 96, 0)


def assert_boxes_match(faces, expected_boxes, min_iou=0.5):
    assert len(faces) == len(expected_boxes)
    assert compute_iou(faces.boxes, np.array(expected_boxes, float)).max(axis=0).min() > min_iou


@pytest.mark.parametrize("model", [None, "fast"])
@pytest.mark.parametrize("rotation_count", range(4))
def test_find_faces_at_every_rotation(policy, portrait, portrait_box, model, rotation_count):
    policy = facespot.MaskingPolicy(facespot.Detector(model, threads=1)) if model else policy
    [(left, top, right, bottom)] = portrait_box
    for _ in range(rotation_count):
        left, top, right, bottom = top, 256 - right, bottom, 256 - left
    faces = policy.find_faces(np.rot90(portrait, rotation_count))
    assert_boxes_match(faces[faces.scores >= policy.confident_threshold], [(left, top, right, bottom)])


@pytest.mark.parametrize(
    "degrade",
    [
        lambda pixels: pixels // 40,
        lambda pixels: 248 + pixels // 40,
        lambda pixels: facespot.read_image(Image.fromarray(pixels).convert("1")),
    ],
    ids=["dark", "washed out", "dithered"],
)
def test_find_faces_that_one_adjustment_reveals(policy, portrait, portrait_box, degrade):
    faces = policy.find_faces(degrade(portrait))
    assert_boxes_match(faces, portrait_box)
    assert faces.scores[0] >= policy.confident_threshold


def test_find_faces_returns_both_parts_of_a_face_across_a_panorama_seam(policy, astronaut):
    panorama = np.roll(astronaut.pixels[:256], -195, axis=1)
    faces = policy.find_faces(panorama)
    for part in ([0, 62, 77, 178], [495, 62, 512, 178]):
        assert compute_iou(faces.boxes, np.array([part], float)).max() > 0.6


def test_find_faces_of_every_size_in_a_large_image(policy, portrait, portrait_box):
    image = Image.new("RGB", (1920, 1080), (90, 120, 100))
    expected_boxes = []
    for size, left in ((32, 40), (48, 200), (96, 400), (900, 800)):
        image.paste(Image.fromarray(portrait).resize((size, size)), (left, 100))
        expected_boxes.append(portrait_box[0] * size / 256 + (left, 100, left, 100))
    assert_boxes_match(policy.find_faces(np.asarray(image)), expected_boxes)


def test_average_detections_lowers_the_score_of_a_face_in_one_view_only():
    def create_detections(scores, lefts):
        boxes = np.array([[left, 0, left + 10, 10] for left in lefts])
        return Detections.from_arrays(np.array(scores), boxes, np.zeros((len(boxes), 10)))

    averaged = average_detections(create_detections([0.8, 0.6], [50, 0]), create_detections([0.4], [1]), 0.35, 0.1)
    np.testing.assert_allclose(averaged.scores, [0.5, 0.45], atol=1e-6)
    np.testing.assert_allclose(averaged.boxes[:, 0], [0.4, 50], atol=1e-6)


def test_find_faces_keeps_the_landmark_order(policy, portrait, astronaut):
    np.testing.assert_allclose(policy.find_faces(portrait).landmarks[0], astronaut.landmarks - (96, 0), atol=5)


def test_detector_supplies_the_model_and_no_setting(policy, portrait):
    strict_detector = policy.detector.varied(threshold=0.999)
    strict_detector.max_side = 16
    other_policy = pickle.loads(pickle.dumps(facespot.MaskingPolicy(strict_detector)))
    assert other_policy.threshold == policy.threshold
    assert other_policy.find_candidates(portrait) == policy.find_candidates(portrait)


def test_max_side_keeps_coordinates_at_full_size(portrait, portrait_box):
    assert_boxes_match(facespot.MaskingPolicy(max_side=100).find_faces(portrait), portrait_box)


@pytest.mark.parametrize("shape", [(1, 1, 3), (3, 500, 3), (100, 200, 3)])
def test_find_faces_in_a_blank_image_is_empty(policy, shape):
    assert not len(policy.find_faces(np.zeros(shape, np.uint8)))
