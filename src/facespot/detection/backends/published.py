"""The backend for YuNet's and SCRFD's published ONNX files."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import onnxruntime

from facespot.arrays import FloatArray, ImageArray
from facespot.detection.backends.base import Backend, InferenceResult
from facespot.detection.backends.grid import STRIDES, to_padded_tensor
from facespot.detection.backends.scrfd import decode_scrfd_outputs, prepare_scrfd_input
from facespot.detection.backends.sessions import SessionPool
from facespot.detection.backends.yunet import decode_yunet_outputs
from facespot.detection.detections import Detections
from facespot.detection.metadata import ModelMetadata
from facespot.detection.nms import apply_nms

NMS_IOU_THRESHOLD = 0.45
_MAX_CANDIDATES = 5000


class PublishedArchitecture(NamedTuple):
    """How to run one publisher's files.

    Attributes:
        output_widths: The last dimension of each output, which identifies the architecture.
        threshold: The publisher's usual minimum score.
        max_face_size: Larger faces are left to a lower pyramid level.
    """

    name: str
    output_widths: tuple[int, ...]
    threshold: float
    max_face_size: int
    prepare_input: Callable[[ImageArray], FloatArray]
    decode_outputs: Callable[[Sequence[FloatArray], int, float], Detections]


def _prepare_yunet_input(image: ImageArray) -> FloatArray:
    return to_padded_tensor(image[..., ::-1])


YUNET = PublishedArchitecture(
    "yunet", (1,) * 6 + (4,) * 3 + (10,) * 3, 0.6, 288, _prepare_yunet_input, decode_yunet_outputs
)
SCRFD = PublishedArchitecture(
    "scrfd", (1,) * 3 + (4,) * 3 + (10,) * 3, 0.5, 352, prepare_scrfd_input, decode_scrfd_outputs
)


def identify_architecture(session: onnxruntime.InferenceSession) -> PublishedArchitecture | None:
    """Return the architecture whose outputs `session` has, or None."""
    output_widths = tuple(output.shape[-1] for output in session.get_outputs() if output.shape)
    return next((each for each in (YUNET, SCRFD) if each.output_widths == output_widths), None)


def remove_fixed_shapes(model: bytes) -> bytes:
    """Return the serialized ONNX `model` with no declared shapes, so that it accepts any input size. Needs `onnx`."""
    import onnx

    parsed = onnx.load_from_string(model)
    del parsed.graph.value_info[:]
    for value in (*parsed.graph.input[:1], *parsed.graph.output):
        value.type.tensor_type.ClearField("shape")
    return bytes(parsed.SerializeToString())


class PublishedBackend(Backend):
    """Runs a network whose graph has no decoding or NMS.

    Args:
        pool: Sessions that accept any input size.
        input_name: The name of the graph's input.
    """

    def __init__(self, pool: SessionPool, input_name: str, architecture: PublishedArchitecture) -> None:
        self._pool = pool
        self._input_name = input_name
        self._architecture = architecture
        self.metadata = ModelMetadata(
            stride=STRIDES[-1],
            threshold=architecture.threshold,
            nms_iou_threshold=NMS_IOU_THRESHOLD,
            max_face_size=architecture.max_face_size,
            has_landmarks=True,
            provenance={"architecture": architecture.name},
        )

    def run(self, padded_image: ImageArray, threshold: float, threads: int) -> InferenceResult:
        with self._pool.acquire_session(threads) as session:
            outputs = session.run(None, {self._input_name: self._architecture.prepare_input(padded_image)})
        candidates = self._architecture.decode_outputs(outputs, padded_image.shape[1], threshold)
        return InferenceResult(apply_nms(candidates.sort_by_score()[:_MAX_CANDIDATES], NMS_IOU_THRESHOLD))
