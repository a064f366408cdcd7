import cv2
import numpy as np
import pytest

from facespot.compat import FaceDetectorYN
from facespot.detection.boxes import compute_iou, xywh_to_xyxy


@pytest.fixture
def yunet():
    return FaceDetectorYN.create("face_detection_yunet_2023mar.onnx", "", (320, 320))


def test_has_every_method_of_opencv():
    assert {name for name in dir(cv2.FaceDetectorYN) if not name.startswith("_")} <= set(dir(FaceDetectorYN))


def test_detect_returns_opencv_rows_at_the_default_threshold(yunet, astronaut):
    yunet.setInputSize([512, 512])
    status, rows = yunet.detect(np.ascontiguousarray(astronaut.pixels[..., ::-1]))
    assert (status, rows.shape, rows.dtype) == (1, (1, 15), np.float32)
    assert compute_iou(xywh_to_xyxy(rows), astronaut.box) > 0.8
    np.testing.assert_allclose(rows[0, 4:14].reshape(5, 2), astronaut.landmarks, atol=5)
    assert 0.9 <= rows[0, 14] <= 1


def test_setters_change_the_result(yunet, astronaut):
    image = np.hstack([astronaut.pixels[:256, 128:384, ::-1]] * 2)
    yunet.setInputSize((512, 256))
    assert len(yunet.detect(image)[1]) == 2
    yunet.setTopK(1)
    assert len(yunet.detect(image)[1]) == 1
    yunet.setScoreThreshold(0.999)
    assert yunet.detect(image) == (1, None)
    assert (yunet.getInputSize(), yunet.getTopK(), yunet.getScoreThreshold()) == ((512, 256), 1, 0.999)


def test_detect_handles_empty_and_mismatched_images_as_opencv_does(yunet):
    assert yunet.detect(None) == yunet.detect(np.zeros((0, 0, 3), np.uint8)) == (0, None)
    assert yunet.detect(np.zeros((320, 320, 3), np.uint8)) == (1, None)
    with pytest.raises(ValueError, match="setInputSize"):
        yunet.detect(np.zeros((320, 321, 3), np.uint8))
