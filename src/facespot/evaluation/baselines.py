"""YuNet and SCRFD from their authors' ONNX files, with lean pre- and post-processing, for comparison."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime

from facespot.arrays import ImageArray
from facespot.detection.backends.grid import to_padded_tensor
from facespot.detection.backends.published import NMS_IOU_THRESHOLD, SCRFD, YUNET, remove_fixed_shapes
from facespot.detection.backends.scrfd import decode_scrfd_outputs, prepare_scrfd_input
from facespot.detection.backends.yunet import decode_yunet_outputs
from facespot.detection.boxes import xyxy_to_xywh
from facespot.detection.detections import NO_DETECTIONS, Detections
from facespot.detection.faces import Faces
from facespot.errors import ModelError
from facespot.imaging.read import ImageSource, read_image
from facespot.imaging.resize import compute_downscaled_size
from facespot.parallel import count_usable_cpus, map_in_order


class Baseline(ABC):
    """A baseline detector, called as its publisher's examples call it: one forward pass on a BGR array.

    Args:
        path: The published ONNX file.
        threshold: The minimum score. None uses the publisher's default.
        max_side: An image is downscaled until its long edge is this. None keeps the full size.
        threads: The thread count for one image. `detect_many` runs one image on each CPU.
    """

    default_threshold: float

    def __init__(self, path: Path, threshold: float | None, max_side: int | None, threads: int) -> None:
        self.threshold = self.default_threshold if threshold is None else threshold
        self.max_side = max_side
        self._load_model(path, threads)

    def detect_bgr(self, pixels: ImageArray) -> Faces:
        """Detect the faces in the BGR image `pixels` (H, W, 3)."""
        height, width, _ = pixels.shape
        size = compute_downscaled_size(width, height, self.max_side)
        resized = pixels if size == (width, height) else np.asarray(cv2.resize(pixels, size), np.uint8)
        detections = self._run_inference(resized)
        detections.scale(width / size[0], height / size[1])
        return detections.to_faces((width, height))

    def detect_file(self, path: Path) -> Faces:
        """Detect the faces in the image file `path`, decoded by OpenCV."""
        return self.detect_bgr(np.asarray(cv2.imread(str(path))))

    def detect_many(self, images: Iterable[ImageSource]) -> Iterator[Faces]:
        """Yield the faces of each of `images`, which `read_image` decodes."""

        def detect_image(image: ImageSource) -> Faces:
            return self.detect_bgr(np.asarray(cv2.cvtColor(read_image(image), cv2.COLOR_RGB2BGR)))

        return map_in_order(detect_image, images, count_usable_cpus())

    @abstractmethod
    def _load_model(self, path: Path, threads: int) -> None: ...

    @abstractmethod
    def _run_inference(self, pixels: ImageArray) -> Detections:
        """Return the detections after NMS, in pixels of the BGR image `pixels` (H, W, 3)."""


class YuNetOpenCV(Baseline):
    """YuNet through `cv2.FaceDetectorYN`. Not thread-safe."""

    default_threshold = YUNET.threshold

    def _load_model(self, path: Path, threads: int) -> None:
        self._detector = cv2.FaceDetectorYN.create(str(path), "", (320, 320), self.threshold, NMS_IOU_THRESHOLD)

    def _run_inference(self, pixels: ImageArray) -> Detections:
        self._detector.setInputSize((pixels.shape[1], pixels.shape[0]))
        rows = self._detector.detect(pixels)[1]
        return NO_DETECTIONS if rows is None else Detections.from_opencv(np.asarray(rows, np.float32))


class YuNet(Baseline):
    """YuNet on ONNX Runtime."""

    default_threshold = YUNET.threshold

    def _load_model(self, path: Path, threads: int) -> None:
        self._session = _create_session(path.read_bytes(), threads)

    def _run_inference(self, pixels: ImageArray) -> Detections:
        tensor = to_padded_tensor(pixels)
        outputs = self._session.run(None, {"input": tensor})
        return _apply_nms(decode_yunet_outputs(outputs, tensor.shape[3], self.threshold))


class YuNetOpenVINO(Baseline):
    """YuNet on OpenVINO, compiled once for each input size, which is its fastest mode. Not thread-safe."""

    default_threshold = YUNET.threshold

    def _load_model(self, path: Path, threads: int) -> None:
        core = import_openvino().Core()
        model = core.read_model(path)
        config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False}

        @cache
        def get_request(shape: tuple[int, ...]) -> Any:
            model.reshape(list(shape))
            return core.compile_model(model, "CPU", config).create_infer_request()

        self._get_request = get_request

    def _run_inference(self, pixels: ImageArray) -> Detections:
        tensor = to_padded_tensor(pixels)
        outputs = self._get_request(tensor.shape).infer(tensor, share_inputs=True, share_outputs=True).to_tuple()
        return _apply_nms(decode_yunet_outputs(outputs, tensor.shape[3], self.threshold))


class Scrfd(Baseline):
    """SCRFD on ONNX Runtime."""

    default_threshold = SCRFD.threshold

    def _load_model(self, path: Path, threads: int) -> None:
        self._session = _create_session(remove_fixed_shapes(path.read_bytes()), threads)
        self._input = self._session.get_inputs()[0].name

    def _run_inference(self, pixels: ImageArray) -> Detections:
        tensor = prepare_scrfd_input(pixels[..., ::-1])
        outputs = self._session.run(None, {self._input: tensor})
        return _apply_nms(decode_scrfd_outputs(outputs, tensor.shape[3], self.threshold))


BASELINES: dict[str, type[Baseline]] = {"yunet": YuNet, "scrfd": Scrfd}


def load_baseline(
    baseline_type: type[Baseline], path: Path, threshold: float | None, max_side: int | None, threads: int = 1
) -> Baseline:
    """Return a `baseline_type` with these arguments, or raise `ModelError` if it cannot run the file `path`."""
    try:
        baseline = baseline_type(path, threshold, max_side, threads)
        baseline.detect_bgr(np.zeros((64, 96, 3), np.uint8))
    except Exception as error:  # from ONNX, ONNX Runtime, OpenVINO or OpenCV
        raise ModelError(f"{path}: cannot be run as {baseline_type.__name__} ({str(error).splitlines()[0]})") from error
    return baseline


def import_openvino() -> Any:
    """Import and return `openvino` with its telemetry off. A plain import sends an event."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    # Older releases ignore the variable. All fall back to a stub if the telemetry package cannot be imported.
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    return import_module("openvino")


def _create_session(model: bytes, threads: int) -> onnxruntime.InferenceSession:
    """Return a session with ONNX Runtime's default settings, as the baselines' users have them."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def _apply_nms(detections: Detections) -> Detections:
    if not len(detections):
        return detections
    boxes = xyxy_to_xywh(detections.boxes)
    indices = cv2.dnn.NMSBoxes(boxes, detections.scores.copy(), 0, NMS_IOU_THRESHOLD)  # type: ignore[arg-type]
    return detections[np.asarray(indices, np.intp)]
