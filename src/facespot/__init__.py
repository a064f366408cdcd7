"""Find faces and their five landmarks, fast, on an ordinary CPU."""

import os

# ONNX Runtime reads this once, when it starts, and sends telemetry unless it is set.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

from facespot.detection.detector import Detector, detect
from facespot.detection.faces import Faces
from facespot.editing.align import align, alignment_matrices
from facespot.editing.anonymize import anonymize, anonymize_file
from facespot.editing.crop import crop
from facespot.editing.draw import draw
from facespot.editing.masks import MaskStyle
from facespot.editing.policy import MaskingPolicy
from facespot.errors import DataError, FacespotError, ImageError, ModelError, OutputError, VideoError
from facespot.imaging.read import read_image

__version__ = "0.3.0"
__all__ = [
    "DataError",
    "Detector",
    "Faces",
    "FacespotError",
    "ImageError",
    "MaskStyle",
    "MaskingPolicy",
    "ModelError",
    "OutputError",
    "VideoError",
    "align",
    "alignment_matrices",
    "anonymize",
    "anonymize_file",
    "crop",
    "detect",
    "draw",
    "read_image",
]
