"""Model metadata, its stored format, and the location of the bundled models."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from facespot.errors import ModelError

FORMAT_VERSION = 3
METADATA_KEY = "facespot"
RUN_MODEL_FILE_NAME = "model.onnx"
_BUNDLED_DIRECTORY = Path(__file__).parent / "weights"
# Stored key to field name. The keys are fixed by released files. Each format version so far only added keys, and a
# key that an earlier version lacks takes its field's default.
_FIELDS_BY_STORED_KEY = {
    "stride": "stride",
    "threshold": "threshold",
    "overlap": "nms_iou_threshold",
    "largest_face": "max_face_size",
    "landmarks": "has_landmarks",
    "provenance": "provenance",
    "candidates": "max_candidates",
    "kept": "max_detections",
    "discount": "small_face_penalty",
}


@dataclass(frozen=True)
class ModelMetadata:
    """The inference settings and provenance of a model, stored as JSON in the ONNX file's metadata.

    Attributes:
        stride: The input's height and width are multiples of this.
        threshold: The default minimum score.
        nms_iou_threshold: Of two boxes with a higher IoU, NMS drops the one with the lower score.
        max_face_size: The longest box edge, in pixels, that one forward pass detects. None is no limit.
        has_landmarks: Whether the model predicts landmarks.
        provenance: The architecture, precision, training history and terms of use.
        max_candidates: The maximum number of boxes that enter NMS in one forward pass. None is no limit.
        max_detections: The maximum number of boxes that NMS keeps in one forward pass. None is no limit.
        small_face_penalty: The exponent for `run_with_score_penalty`. 0 disables the penalty.
    """

    stride: int
    threshold: float
    nms_iou_threshold: float
    max_face_size: int | None
    has_landmarks: bool
    provenance: dict[str, Any] = field(default_factory=dict)
    max_candidates: int | None = None
    max_detections: int | None = None
    small_face_penalty: float = 0.0

    def to_json(self) -> str:
        """Serialize in the current format version, for storage under `METADATA_KEY`."""
        stored = {key: getattr(self, field_name) for key, field_name in _FIELDS_BY_STORED_KEY.items()}
        return json.dumps({"version": FORMAT_VERSION, **stored})

    @classmethod
    def from_onnx_metadata(cls, onnx_metadata: Mapping[str, str], model_name: str) -> Self:
        """Deserialize any format version up to `FORMAT_VERSION`.

        Args:
            onnx_metadata: The ONNX file's custom metadata.
            model_name: For error messages.

        Raises:
            ModelError: The metadata is missing, malformed or of a later format version.
        """
        try:
            stored = json.loads(onnx_metadata[METADATA_KEY])
            if (version := stored.pop("version")) > FORMAT_VERSION:
                raise ModelError(f"{model_name}: written by a later facespot (format {version}); upgrade to open it")
            return cls(**{_FIELDS_BY_STORED_KEY[key]: value for key, value in stored.items()})
        except (KeyError, TypeError, AttributeError, json.JSONDecodeError) as error:
            raise ModelError(f"{model_name}: not a model that `facespot export` wrote") from error


def list_bundled_models() -> list[str]:
    """Return the names of the bundled models, sorted."""
    return sorted(path.stem for path in _BUNDLED_DIRECTORY.glob("*.onnx"))


def locate_model(model: str | os.PathLike[str], suffix: str = ".onnx") -> Path:
    """Return the path of a model's file.

    Args:
        model: A bundled model's name, the path of a file, or a training run's directory.
        suffix: Selects among a bundled model's files.

    Raises:
        ModelError: The file is missing, or holds training weights while `suffix` is ".onnx".
    """
    bundled_names = list_bundled_models()
    if model in bundled_names:
        return _BUNDLED_DIRECTORY / f"{model}{suffix}"
    if suffix == ".onnx" and (run_model := Path(model, RUN_MODEL_FILE_NAME)).is_file():
        return run_model
    if not Path(model).is_file():
        raise ModelError(f"{model}: no such file, and no bundled model of that name ({', '.join(bundled_names)})")
    if suffix == ".onnx" and Path(model).suffix.lower() in (".pth", ".safetensors"):
        raise ModelError(f"{model}: these are weights; `facespot export` converts them to a model")
    return Path(model)
