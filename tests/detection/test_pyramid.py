"""The pyramid's early exit and the small-face score penalty."""

from dataclasses import replace

import numpy as np
import pytest

from facespot import Detector, MaskingPolicy
from facespot.detection.backends.base import Backend, InferenceResult
from facespot.detection.backends.loading import load_backend
from facespot.detection.backends.native import NativeBackend
from facespot.detection.detections import Detections
from facespot.detection.metadata import ModelMetadata, list_bundled_models, locate_model
from facespot.detection.score_penalty import run_with_score_penalty


def make_detections(*scores_and_sizes):
    scores, sizes = np.array(scores_and_sizes).T
    return Detections.from_arrays(scores, np.outer(sizes, [0, 0, 1, 1]), np.zeros((len(scores), 10)))


class RecordingBackend(Backend):
    metadata = ModelMetadata(stride=32, threshold=0.5, nms_iou_threshold=0.4, max_face_size=224, has_landmarks=True)

    def __init__(self, face_size, may_have_larger_face):
        self.face_size = face_size
        self.may_have_larger_face = may_have_larger_face
        self.input_widths = []

    def run(self, padded_image, threshold, threads):
        self.input_widths.append(padded_image.shape[1])
        return InferenceResult(make_detections((0.9, self.face_size)), self.may_have_larger_face)


@pytest.mark.parametrize(
    ("size", "face_size", "may_have_larger_face", "expected_widths"),
    [
        ((640, 480), 100, False, [640]),
        ((640, 480), 100, True, [640, 160]),
        ((640, 480), 200, False, [640, 160]),
        ((1280, 1280), 100, False, [1280, 320]),
    ],
)
def test_pyramid_stops_only_when_a_larger_face_is_ruled_out(size, face_size, may_have_larger_face, expected_widths):
    backend = RecordingBackend(face_size, may_have_larger_face)
    assert len(Detector(backend).detect(np.zeros((*size[::-1], 3), np.uint8)))
    assert backend.input_widths == expected_widths


def test_detect_skips_lower_pyramid_levels_without_large_faces(astronaut, detector, monkeypatch):
    original_run = NativeBackend.run
    calls = []
    monkeypatch.setattr(NativeBackend, "run", lambda *args, **kwargs: calls.append(1) or original_run(*args, **kwargs))
    assert astronaut.is_detected(detector.detect(astronaut.pixels))
    assert len(calls) == 1


@pytest.mark.parametrize("model", ["default", "fast"])
def test_large_face_head_flags_faces_that_fill_the_image(astronaut, model):
    detector = Detector(model)
    for image_size in (260, 400, 640, 960):
        face_crop = astronaut.image.resize((image_size, image_size), box=(173, 72, 277, 176))
        for image in (face_crop, face_crop.convert("L")):
            assert np.ptp(detector.detect(image).boxes[0]) > 0.8 * image_size


def test_score_penalty_lowers_only_the_odds_of_small_faces():
    unpenalized = InferenceResult(make_detections((0.8, 6), (0.7, 24), (0.6, 100), (0.6, 6)), False)
    result = run_with_score_penalty(lambda _: unpenalized, 0.5, 0.5, None)
    expected = make_detections((0.7, 24), (2 / 3, 6), (0.6, 100))
    np.testing.assert_allclose(result.detections.scores, expected.scores, rtol=1e-6)
    np.testing.assert_array_equal(result.detections.coordinates, expected.coordinates)
    assert not result.may_have_larger_face


def test_stored_score_penalty_applies_to_detection_and_not_to_masking(astronaut):
    backend = load_backend(locate_model("default"), 1)
    backend.metadata = replace(backend.metadata, small_face_penalty=0.6)
    penalized = Detector(backend, threshold=0.1)
    plain = Detector(threshold=0.1)
    small_image = np.asarray(astronaut.image.resize((64, 64)))
    assert penalized.detect(small_image).scores[0] < plain.detect(small_image).scores[0] - 0.02
    assert penalized.varied(discount=0).detect(small_image) == plain.detect(small_image)
    faces = MaskingPolicy(penalized).find_faces(small_image)
    assert len(faces) == 1
    assert faces == MaskingPolicy(plain).find_faces(small_image)


@pytest.mark.parametrize("model", list_bundled_models())
def test_bundled_models_have_no_score_penalty(model):
    assert Detector(model).small_face_penalty == 0
