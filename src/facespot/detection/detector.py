"""`Detector`, the entry point for inference."""

import copy
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import cache, partial
from numbers import Integral
from typing import Literal, Self, overload

import numpy as np

from facespot.detection.backends.base import Backend, ForwardPass
from facespot.detection.backends.loading import load_backend
from facespot.detection.boxes import clip_boxes, compute_box_areas
from facespot.detection.faces import Faces
from facespot.detection.metadata import ModelMetadata, locate_model
from facespot.detection.pyramid import detect_on_pyramid
from facespot.detection.rotation import run_with_rotations
from facespot.detection.score_penalty import run_with_score_penalty
from facespot.errors import ImageError
from facespot.imaging.read import DecodedImage, ImageSource, decode_image
from facespot.imaging.resize import compute_downscaled_size
from facespot.parallel import count_usable_cpus, map_in_order

_MAX_THREADS_PER_IMAGE = 4  # a layer takes about 0.1 ms, which is too short to split among more threads


class Detector:
    """A loaded model and its settings. Safe to share between threads, to pickle, and to create before a fork.

    Args:
        model: A bundled model's name, a `Backend`, or the path of an exported file, of a training run's directory, or
            of YuNet's or SCRFD's published ONNX file.
        threshold: The minimum score to report. None uses the model's default.
        max_side: An image is downscaled until its long edge is this, and never upscaled. None keeps the full size.
        threads: None uses the CPUs that affinity and a container's quota allow.
        rotate: Also run inference at 90, 180 and 270 degrees, at four times the cost. For rotated images without an
            EXIF orientation.

    Raises:
        ModelError: `model` is missing, or is not a supported model.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Backend = "default",
        threshold: float | None = None,
        max_side: int | None = 1280,
        threads: int | None = None,
        *,
        rotate: bool = False,
    ) -> None:
        validate_settings(threshold=threshold, max_side=max_side, threads=threads)
        self.threads = int(threads or count_usable_cpus())
        self._threads_per_image = int(threads or min(self.threads, _MAX_THREADS_PER_IMAGE))
        self._backend = (
            model if isinstance(model, Backend) else load_backend(locate_model(model), self._threads_per_image)
        )
        self.threshold = self.metadata.threshold if threshold is None else threshold
        self.max_side = max_side and int(max_side)
        self.rotate = rotate
        self.small_face_penalty = self.metadata.small_face_penalty

    @property
    def metadata(self) -> ModelMetadata:
        """The model's inference settings and provenance."""
        return self._backend.metadata

    def detect(self, image: ImageSource, *, bgr: bool = False) -> Faces:
        """Detect the faces in one image.

        Args:
            image: Any source that `read_image` accepts.
            bgr: An array is in OpenCV's channel order.

        Returns:
            The faces in descending order of score, in pixels of the upright image.

        Raises:
            ImageError: `image` cannot be read.
        """
        return self.detect_decoded(self._decode_image(image, bgr))

    def varied(
        self, *, threshold: float | None = None, threads: int | None = None, discount: float | None = None
    ) -> Self:
        """Return a detector that shares this one's loaded model, with the settings that are not None replaced.

        Args:
            threshold, threads: As for `Detector`.
            discount: The exponent of the small-face score penalty. 0 disables the penalty.
        """
        detector = copy.copy(self)
        if threshold is not None:
            detector.threshold = threshold
        if discount is not None:
            detector.small_face_penalty = discount
        if threads is not None:
            detector.threads = threads
            detector._threads_per_image = threads
        return detector

    @overload
    def detect_many(
        self, images: Iterable[ImageSource], *, bgr: bool = ..., errors: Literal["raise"] = ...
    ) -> Iterator[Faces]: ...

    @overload
    def detect_many(
        self, images: Iterable[ImageSource], *, bgr: bool = ..., errors: Literal["return"]
    ) -> Iterator[Faces | ImageError]: ...

    def detect_many(
        self, images: Iterable[ImageSource], *, bgr: bool = False, errors: Literal["raise", "return"] = "raise"
    ) -> Iterator[Faces | ImageError]:
        """Detect the faces in many images, with one image on each thread.

        Args:
            images: Sources that `read_image` accepts. They are consumed lazily.
            bgr: Arrays are in OpenCV's channel order.
            errors: For an unreadable image, "raise" its `ImageError` when iteration reaches it, or "return" it.

        Returns:
            An iterator with one result for each image, in input order.
        """
        if isinstance(images, str | bytes | os.PathLike) or (isinstance(images, np.ndarray) and images.ndim < 4):
            raise TypeError("images must be an iterable of images; for a single image, use detect")
        if errors not in ("raise", "return"):
            raise ValueError(f"errors must be 'raise' or 'return', got {errors!r}")

        single_threaded = self.varied(threads=1)

        def detect_image(load_image: Callable[[], DecodedImage]) -> Faces | ImageError:
            try:
                return single_threaded.detect_decoded(load_image())
            except ImageError as error:
                if errors == "raise":
                    raise
                return ImageError(*error.args)  # without the traceback, which references the pixels

        return map_in_order(detect_image, (self._create_loader(image, bgr) for image in images), self.threads)

    def detect_decoded(self, image: DecodedImage) -> Faces:
        """Detect the faces in an RGB `image` that its decoder may have downscaled.

        Returns:
            The faces in pixels of the full-size image, `image.width` x `image.height`.
        """
        pixels, width, height = image
        metadata = self.metadata
        input_size = min(compute_downscaled_size(width, height, self.max_side), (pixels.shape[1], pixels.shape[0]))
        forward: ForwardPass = partial(self._backend.run, threshold=self.threshold, threads=self._threads_per_image)
        if self.rotate:
            forward = partial(run_with_rotations, forward, metadata.nms_iou_threshold)
        if self.small_face_penalty:
            forward = partial(run_with_score_penalty, forward, self.small_face_penalty, self.threshold)
        detections = detect_on_pyramid(forward, metadata, pixels, input_size)
        boxes = clip_boxes(detections.boxes, 1, 1)
        detections.boxes[:] = boxes
        detections = detections[compute_box_areas(boxes) > 0]
        detections.scale(width, height)
        return detections.to_faces((width, height), has_landmarks=metadata.has_landmarks)

    def _decode_image(self, image: ImageSource, bgr: bool) -> DecodedImage:
        decoded = decode_image(image, self.max_side)
        return decoded._replace(pixels=decoded.pixels[..., ::-1]) if bgr and isinstance(image, np.ndarray) else decoded

    def _create_loader(self, image: ImageSource, bgr: bool) -> Callable[[], DecodedImage]:
        """Defer decoding of a path or bytes. Decode other sources at once: the caller may reuse or close them."""
        if isinstance(image, str | os.PathLike | bytes):
            return partial(self._decode_image, image, bgr)
        future: Future[DecodedImage] = Future()
        try:
            future.set_result(self._decode_image(image.copy("K") if isinstance(image, np.ndarray) else image, bgr))
        except ImageError as error:
            future.set_exception(error)
        return future.result


def validate_settings(*, threshold: float | None, max_side: int | None, threads: int | None = None) -> None:
    """Raise `ValueError` unless each argument is valid for `Detector`."""
    if threshold is not None and not 0 <= threshold <= 1:
        raise ValueError(f"threshold must be from 0 to 1, got {threshold}")
    for name, value in (("max_side", max_side), ("threads", threads)):
        if value is not None and (not isinstance(value, Integral) or value < 1):
            raise ValueError(f"{name} must be a positive integer or None, got {value!r}")


@cache
def _get_default_detector() -> Detector:
    return Detector()


def detect(image: ImageSource, *, bgr: bool = False) -> Faces:
    """Detect the faces in one image with a default `Detector`.

    Args:
        image: A path, bytes, a binary file, a PIL image or an RGB array (H, W, 3).
        bgr: An array is in OpenCV's channel order.

    Returns:
        The faces in descending order of score, in pixels of the upright image.

    Raises:
        ImageError: `image` cannot be read.
    """
    return _get_default_detector().detect(image, bgr=bgr)
