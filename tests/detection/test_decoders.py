"""The decoders on synthetic outputs for a 96 x 64 input."""

import numpy as np

from facespot.detection.backends.grid import to_padded_tensor
from facespot.detection.backends.scrfd import decode_scrfd_outputs, prepare_scrfd_input
from facespot.detection.backends.yunet import decode_yunet_outputs
from facespot.detection.detections import Detections

INPUT_WIDTH = 96
CELL_COUNTS = (12 * 8, 6 * 4, 3 * 2)
LANDMARK_OFFSETS = np.arange(10) / 4


def test_decode_yunet_outputs():
    outputs = [np.zeros((1, count, channels), np.float32) for channels in (1, 1, 4, 10) for count in CELL_COUNTS]
    assert len(decode_yunet_outputs(outputs, INPUT_WIDTH, 0.5)) == 0
    # Stride 16, column 2, row 1.
    for output, value in zip(
        outputs[1::3], (0.9, 0.4, (0.5, 0.25, np.log(2), np.log(3)), LANDMARK_OFFSETS), strict=True
    ):
        output[0, 8] = value
    # Stride 32, column 1, row 1.
    outputs[2][0, 4] = 1
    outputs[5][0, 4] = 0.64
    # A score of 0.4, below the threshold.
    outputs[0][0, 5] = 0.8
    outputs[3][0, 5] = 0.2
    detections = decode_yunet_outputs(outputs, INPUT_WIDTH, 0.5)
    np.testing.assert_allclose(detections.scores, [0.6, 0.8], rtol=1e-6)
    np.testing.assert_allclose(detections.boxes, [[24, -4, 56, 44], [16, 16, 48, 48]], atol=1e-4)
    np.testing.assert_allclose(detections.landmarks[0], [[32, 20], [40, 28], [48, 36], [56, 44], [64, 52]])


def test_decode_scrfd_outputs():
    outputs = [np.zeros((2 * count, channels), np.float32) for channels in (1, 4, 10) for count in CELL_COUNTS]
    assert len(decode_scrfd_outputs(outputs, INPUT_WIDTH, 0.5)) == 0
    # Stride 8, column 3, row 2, second anchor.
    for output, value in zip(outputs[::3], (0.75, (1, 2, 3, 4), LANDMARK_OFFSETS), strict=True):
        output[55] = value
    # Stride 32, column 2, row 1, first anchor.
    outputs[2][10] = 0.5
    outputs[5][10] = 1
    # Below the threshold.
    outputs[1][3] = 0.4
    detections = decode_scrfd_outputs(outputs, INPUT_WIDTH, 0.5)
    np.testing.assert_allclose(detections.scores, [0.75, 0.5])
    np.testing.assert_allclose(detections.boxes, [[16, 0, 48, 48], [32, 0, 96, 64]])
    np.testing.assert_allclose(detections.landmarks[0], [[24, 18], [28, 22], [32, 26], [36, 30], [40, 34]])


def test_input_tensors_are_padded_and_normalized():
    image = np.full((33, 20, 3), (0, 128, 255), np.uint8)
    tensor = to_padded_tensor(image)
    assert tensor.shape == (1, 3, 64, 32)
    assert tensor.sum(axis=(0, 2, 3)).tolist() == [0, 128 * 33 * 20, 255 * 33 * 20]
    assert (prepare_scrfd_input(image)[0, :, 0, 0] * 128).tolist() == [-127.5, 0.5, 127.5]


def test_from_opencv_converts_the_row_layout():
    detections = Detections.from_opencv(np.array([[10, 20, 30, 40, *range(10), 0.5]]))
    assert detections.scores.tolist() == [0.5]
    assert detections.boxes.tolist() == [[10, 20, 40, 60]]
    assert detections.landmarks.ravel().tolist() == list(range(10))
