import io
import itertools
import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import facespot
from facespot import Detector, ImageError, ModelError
from facespot.detection.boxes import compute_iou
from facespot.evaluation.landmarks import compute_landmark_error
from facespot.parallel import count_usable_cpus


def test_detect_returns_box_and_landmarks(astronaut):
    faces = facespot.detect(astronaut.path)
    assert len(faces) == 1
    assert astronaut.is_detected(faces)
    assert compute_landmark_error(faces, astronaut.landmarks) < 0.1
    assert faces.image_size == (512, 512)
    assert {faces.boxes.dtype, faces.scores.dtype, faces.landmarks.dtype} == {np.dtype(np.float32)}


@pytest.mark.parametrize("image_size", [512, 3000])
def test_detect_gives_the_same_face_for_every_source_type(astronaut, detector, tmp_path, image_size):
    astronaut.image.resize((image_size, image_size)).save(path := tmp_path / "photo.jpg", quality=95)
    pixels = facespot.read_image(path)
    pixels.flags.writeable = False
    strided = np.dstack([pixels, pixels])[..., :3]
    sources = [str(path), path.read_bytes(), io.BytesIO(path.read_bytes()), Image.open(path), pixels, strided]
    results = [*map(detector.detect, sources), detector.detect(pixels[..., ::-1].copy(), bgr=True)]
    assert astronaut.is_detected(results[0], image_size / 512)
    assert results[-1] == results[-2] == results[-3]
    assert compute_iou(np.concatenate([faces[0].boxes for faces in results]), results[0][0].boxes).min() >= 0.9


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (5000, 1), (33, 31), (200, 30000)])
@pytest.mark.parametrize("max_side", [1280, None])
def test_detect_accepts_blank_images_of_extreme_shapes(shape, max_side):
    assert len(Detector(max_side=max_side).detect(np.full(shape, 128, np.uint8))) == 0


@pytest.mark.parametrize("image_size", [112, 300, 640, 1280, 3000])
def test_detect_handles_a_face_that_fills_the_image(astronaut, detector, image_size):
    faces = detector.detect(astronaut.image.resize((image_size, image_size), box=(173, 72, 277, 176)))
    assert len(faces) == 1
    assert compute_landmark_error(faces, (astronaut.landmarks - (173, 72)) * image_size / 104) < 0.2
    assert 0 <= faces.boxes.min() <= faces.boxes.max() <= image_size


def test_scores_descend_and_respect_the_threshold(astronaut):
    faces = Detector(threshold=0.01).detect(astronaut.path)
    assert len(faces) > 2
    assert (np.diff(faces.scores) <= 0).all()
    assert faces.scores.min() >= 0.01
    high_score_faces = Detector(threshold=0.05).detect(astronaut.path)
    for name in ("scores", "boxes", "landmarks"):
        np.testing.assert_allclose(
            getattr(high_score_faces, name), getattr(faces[faces.scores > 0.05], name), atol=1e-3
        )
    assert len(Detector(threshold=1).detect(astronaut.path)) == 0


def test_tiling_detects_each_face_once_across_tile_borders(astronaut):
    image = np.zeros((2400, 2600, 3), np.uint8)
    offsets = [(0, 0), (1823, 100), (100, 1928), (1823, 1888)]
    for x, y in offsets:
        image[y : y + 400, x : x + 400] = astronaut.pixels[:400, :400]
    faces = Detector(max_side=None).detect(image)
    assert len(faces) == len(offsets)
    assert all(astronaut.is_detected(faces, offset=offset) for offset in offsets)


@pytest.mark.parametrize("rotation_count", [0, 1, 2, 3])
def test_rotate_maps_landmarks_to_input_coordinates(astronaut, rotation_count):
    pixels = astronaut.pixels[:300]
    landmarks = astronaut.landmarks
    for _ in range(rotation_count):
        landmarks = np.stack([landmarks[:, 1], pixels.shape[1] - landmarks[:, 0]], axis=1)
        pixels = np.rot90(pixels)
    assert compute_landmark_error(Detector(rotate=True).detect(pixels), landmarks) < 0.1


@pytest.mark.parametrize("threads", [1, 3])
def test_detect_many_is_ordered_and_lazy(astronaut, detector, threads):
    images = [astronaut.pixels[: 200 + 30 * index] for index in range(6)]
    results = Detector(threads=threads).detect_many(itertools.cycle(images))
    assert list(itertools.islice(results, 6)) == list(map(detector.detect, images))


def test_detect_many_copies_a_reused_buffer(astronaut):
    def generate_frames():
        buffer = astronaut.pixels
        for index in range(8):
            buffer[...] = astronaut.pixels * (index % 2)
            yield buffer

    assert list(map(len, Detector(threads=2).detect_many(generate_frames()))) == [0, 1] * 4


@pytest.mark.parametrize("invalid_image", ["missing.jpg", np.zeros((4, 4), "f4")])
def test_detect_many_raises_or_returns_errors_in_input_order(astronaut, invalid_image):
    detector = Detector(threads=2)
    inputs = [astronaut.path, invalid_image, astronaut.path]
    results = detector.detect_many(inputs)
    assert len(next(results)) == 1
    with pytest.raises(ImageError):
        next(results)
    assert [isinstance(item, ImageError) for item in detector.detect_many(inputs, errors="return")] == [0, 1, 0]


def test_detector_rejects_invalid_settings(tmp_path):
    (tmp_path / "corrupt.onnx").write_text("corrupt")
    for model in ("missing", tmp_path / "corrupt.onnx"):
        with pytest.raises(ModelError, match=r"missing|corrupt\.onnx"):
            Detector(model)
    for settings in ({"threshold": 50}, {"threshold": float("nan")}, {"max_side": 0}, {"threads": 1.5}):
        with pytest.raises(ValueError, match=next(iter(settings))):
            Detector(**settings)
    with pytest.raises(TypeError):
        Detector().detect_many("photo.jpg")


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"cpu.max": "max 100000"}, None),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "100000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_count_usable_cpus_respects_cgroup_quotas(tmp_path, monkeypatch, files, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2}, raising=False)
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert count_usable_cpus(tmp_path) == (limit or 3)


def test_detect_imports_no_extras_prints_nothing_and_disables_telemetry(astronaut):
    program = f"""
import os, sys
class ImportChecker:
    def find_spec(self, name, *_):
        assert name not in ("torch", "cv2", "scipy", "onnx", "matplotlib", "av"), name
        assert name != "onnxruntime" or os.environ["ORT_DISABLE_TELEMETRY"] == "1"
sys.meta_path.insert(0, ImportChecker())
import facespot
assert len(facespot.detect({str(astronaut.path)!r})) == 1
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, env=environment)
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
