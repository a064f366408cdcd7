"""The settings that the journal compares, to decide whether a recorded result can be reused."""

import hashlib
import io
import pickle
from typing import Any

from facespot.detection.detector import Detector
from facespot.editing.policy import MaskingPolicy


def describe_detector(detector: Detector) -> dict[str, Any]:
    """Return JSON-ready values for all that affects the results of `detector`."""
    return {
        "model": _compute_model_digest(detector),
        "threshold": float(detector.threshold),
        "max_side": detector.max_side,
        "rotate": bool(detector.rotate),
        "discount": float(detector.small_face_penalty),
    }


def describe_policy(policy: MaskingPolicy) -> dict[str, Any]:
    """Return JSON-ready values for all that affects the results of `policy`."""
    return {
        "model": _compute_model_digest(policy.detector),
        "threshold": float(policy.threshold),
        "max_side": policy.max_side and int(policy.max_side),
        "rotate": bool(policy.rotate),
    }


def _compute_model_digest(detector: Detector) -> str:
    """Hash the loaded model, so that a file that was trained again under the same name counts as another model."""
    normalized = detector.varied(threshold=0, threads=1, discount=0)
    normalized.max_side = None
    normalized.rotate = False
    return compute_digest(normalized)


def compute_digest(value: object) -> str:
    """Return the SHA-256 of a picklable `value` that has no reference cycles."""
    pickler = pickle.Pickler(content := io.BytesIO(), protocol=5)
    pickler.fast = True  # without the memo, the bytes do not depend on object identity
    pickler.dump(value)
    return hashlib.sha256(content.getbuffer()).hexdigest()
