"""Models with YuNet's and SCRFD's outputs, built here: each reports the brightest stride-32 cells as faces."""

import pickle

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import facespot
from facespot.detection.detections import Detections
from facespot.detection.nms import apply_nms

# For each group of three outputs: the constant row, or None for the score. Both describe a 64 px box.
OUTPUT_ROWS = {
    "yunet": [None, None, [0, 0, np.log(2), np.log(2)], [0.5] * 10],
    "scrfd": [None, [1, 1, 1, 1], [0.5] * 10],
}


def write_model(path, architecture, input_size):
    """The score of a stride-32 cell is the mean of its red channel, from 0 to 1."""
    is_yunet = architecture == "yunet"
    anchor_count = 1 if is_yunet else 2
    red_channel, scale, offset = (2, 1 / 255, 0) if is_yunet else (0, 128 / 255, 0.5)
    nodes = []
    constants = []
    outputs = []
    for group, row in enumerate(OUTPUT_ROWS[architecture]):
        for stride in (8, 16, 32):
            name = f"output_{group}_{stride}"
            is_score = row is None and stride == 32
            bias = np.tile(row or [offset * is_score], anchor_count).astype(np.float32)
            weight = np.zeros((len(bias), 3, stride, stride), np.float32)
            weight[:, red_channel] = is_score * scale / stride**2
            width = len(bias) // anchor_count
            values = {"weight": weight, "bias": bias, "shape": np.array([1, -1, width])}
            constants += [numpy_helper.from_array(value, f"{name}_{key}") for key, value in values.items()]
            nodes += [
                helper.make_node(
                    "Conv", ["input", f"{name}_weight", f"{name}_bias"], [f"{name}_a"], strides=[stride] * 2
                ),
                helper.make_node("Transpose", [f"{name}_a"], [f"{name}_b"], perm=[0, 2, 3, 1]),
                helper.make_node("Reshape", [f"{name}_b", f"{name}_shape"], [name]),
            ]
            outputs.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, None, width]))
    image = helper.make_tensor_value_info("input", TensorProto.FLOAT, [1, 3, input_size, input_size])
    graph = helper.make_graph(nodes, architecture, [image], outputs, constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8), path)
    return path


@pytest.mark.parametrize("input_size", [None, 640])
@pytest.mark.parametrize("architecture", OUTPUT_ROWS)
def test_detector_runs_a_published_model_at_any_input_size(tmp_path, architecture, input_size):
    detector = facespot.Detector(write_model(tmp_path / "renamed.onnx", architecture, input_size))
    image = np.zeros((150, 250, 3), np.uint8)
    image[64:96, 96:128, 0] = 255
    image[32:64, 192:224, 2] = 255  # a face only if the channel order is wrong
    faces = pickle.loads(pickle.dumps(detector)).detect(image)
    assert detector.metadata.provenance["architecture"] == architecture
    np.testing.assert_allclose(faces.boxes, [[64, 32, 128, 96]], atol=0.01)
    np.testing.assert_allclose(faces.landmarks, [[[112, 80]] * 5], atol=0.01)


def test_published_model_detects_a_large_face_on_a_lower_pyramid_level(tmp_path):
    image = np.zeros((512, 512, 3), np.uint8)
    image[129:256:2, 128:256, 0] = 255  # half of the rows: a score of 0.5 at full size, and these are the sampled rows
    faces = facespot.Detector(write_model(tmp_path / "model.onnx", "yunet", None)).detect(image)
    np.testing.assert_allclose(faces.boxes, [[0, 0, 256, 256]], atol=0.01)


def test_apply_nms_keeps_a_box_whose_suppressor_was_suppressed():
    boxes = np.array([[0, 0, 10, 10], [3, 0, 13, 10], [6, 0, 16, 10]])
    detections = Detections.from_arrays(np.array([0.9, 0.8, 0.7]), boxes, np.zeros((3, 10)))
    assert apply_nms(detections, 0.45).boxes[:, 0].tolist() == [0, 6]


def test_detector_accepts_a_run_directory(tmp_path):
    write_model(tmp_path / "model.onnx", "scrfd", None)
    assert facespot.Detector(tmp_path).threshold == 0.5
