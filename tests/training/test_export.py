import copy

import numpy as np
import onnx
import pytest
import torch

from facespot import Detector
from facespot.detection.boxes import compute_iou
from facespot.detection.metadata import list_bundled_models, locate_model
from facespot.errors import TrainingError
from facespot.training.export import spot, write
from facespot.training.export.check import verify_export
from facespot.training.storage.serialization import load_weights


@pytest.mark.parametrize("name", list_bundled_models())
def test_bundled_model_matches_its_weights_in_seven_bits(name, astronaut):
    verify_export(locate_model(name), load_weights(name).network.eval(), torch.from_numpy(astronaut.pixels)[None])
    tensors = map(onnx.numpy_helper.to_array, onnx.load(locate_model(name)).graph.initializer)
    assert max(np.abs(tensor.astype(int)).max() for tensor in tensors if tensor.dtype == np.int8) == 63


def test_float_and_int8_exports_detect_the_same_face(labeled_dataset, tmp_path, cli, astronaut):
    assert (
        cli(
            "export", "default", "-o", tmp_path / "float.onnx", "--float", "--threshold", 0.7, "--discount", 0.6
        ).exit_code
        == 0
    )
    assert (
        cli("export", "default", "-o", tmp_path / "int8.onnx", "--data", labeled_dataset, "--discount", 0).exit_code
        == 0
    )
    float_detector, int8_detector = (Detector(tmp_path / name) for name in ("float.onnx", "int8.onnx"))
    assert float_detector.threshold == 0.7 != int8_detector.threshold
    assert (float_detector.small_face_penalty, int8_detector.small_face_penalty) == (0.6, 0)
    assert astronaut.is_detected(float_detector.detect(astronaut.path))
    assert (
        compute_iou(float_detector.detect(astronaut.path).boxes, int8_detector.detect(astronaut.path).boxes)[0, 0]
        > 0.93
    )
    assert "already exists" in cli("export", "default", "-o", tmp_path / "float.onnx", "--float").stderr


def test_export_reads_its_calibration_data_with_the_classes_option(tmp_path, cli, astronaut):
    for name in ("images", "labels"):
        (tmp_path / name).mkdir()
    astronaut.image.save(tmp_path / "images/a.jpg")
    (tmp_path / "labels/a.txt").write_text("0 0.44 0.23 0.18 0.23\n1 0.5 0.9 0.2 0.1\n")
    (tmp_path / "classes.txt").write_text("face\nplate\n")
    assert cli("export", "fast", "-o", tmp_path / "model.onnx", "--data", tmp_path, "--classes", "face").exit_code == 0


def shift_head_bias(monkeypatch, output_index, offset):
    """Export heads whose bias differs from the network's."""
    write_heads = spot.write_heads

    def write_shifted_heads(graph, feature_maps, network, min_logit):
        shifted = copy.deepcopy(network)
        for head in shifted.heads:
            head.bias.data[output_index] -= offset
        return write_heads(graph, feature_maps, shifted, min_logit)

    monkeypatch.setattr(spot, "write_heads", write_shifted_heads)


def assert_export_is_rejected(directory, calibration=None, message=""):
    with pytest.raises(TrainingError, match=f"from PyTorch.*{message}"):
        write.export_model(load_weights("default"), directory / "model.onnx", calibration)
    assert not list(directory.iterdir())


@pytest.mark.parametrize(("output_index", "offset"), [(0, 0.2), (1, 0.1), (14, 0.2), (14, 0.03)])
def test_float_export_with_an_incorrect_bias_is_rejected(tmp_path, monkeypatch, output_index, offset):
    shift_head_bias(monkeypatch, output_index, offset)
    assert_export_is_rejected(tmp_path)


@pytest.mark.parametrize(("output_index", "offset"), [(0, 1), (14, 1)])
def test_int8_export_with_an_incorrect_bias_is_rejected(tmp_path, monkeypatch, astronaut, output_index, offset):
    shift_head_bias(monkeypatch, output_index, offset)
    assert_export_is_rejected(tmp_path, torch.from_numpy(astronaut.pixels)[None])


@pytest.mark.parametrize("target", ["voting.write_voting", "spot.write_refinement", "spot.write_nms"])
def test_export_without_a_postprocessing_step_is_rejected(tmp_path, monkeypatch, target):
    monkeypatch.setattr(f"facespot.training.export.{target}", lambda graph, vectors, *_: vectors)
    assert_export_is_rejected(tmp_path)


def test_export_with_an_incorrect_large_face_output_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr("facespot.training.export.heads.LARGE_FACE_MARGIN", 100)
    assert_export_is_rejected(tmp_path, message="large-face")
