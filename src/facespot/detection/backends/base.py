"""The interface between `Detector` and a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from facespot.arrays import ImageArray
from facespot.detection.detections import Detections
from facespot.detection.metadata import ModelMetadata


class InferenceResult(NamedTuple):
    """The output of one forward pass.

    Attributes:
        detections: After NMS, in descending order of score, in pixels of the input. The caller may modify them.
        may_have_larger_face: False if the large-face head rules out a face over the model's `max_face_size`.
    """

    detections: Detections
    may_have_larger_face: bool = True


ForwardPass = Callable[[ImageArray], InferenceResult]


class Backend(ABC):
    """Runs one forward pass of a model. `Detector` adds decoding, resizing, the pyramid, tiling and rotations.

    An implementation must be thread-safe, picklable and usable after a fork; `SessionPool` provides all three.
    """

    metadata: ModelMetadata

    @abstractmethod
    def run(self, padded_image: ImageArray, threshold: float, threads: int) -> InferenceResult:
        """Run inference on one image.

        Args:
            padded_image: (H, W, 3) RGB and C-contiguous, with H and W multiples of `metadata.stride`.
            threshold: The minimum score.
            threads: The number of threads for this call.
        """
