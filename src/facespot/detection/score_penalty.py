"""The small-face score penalty, which ranks small faces below larger ones of the same score."""

from facespot.arrays import ImageArray
from facespot.detection.backends.base import ForwardPass, InferenceResult
from facespot.detection.boxes import compute_box_areas

MIN_UNPENALIZED_SIZE = 24  # sqrt(width * height) of a box, in pixels


def run_with_score_penalty(
    forward: ForwardPass, exponent: float, threshold: float, padded_image: ImageArray
) -> InferenceResult:
    """Run `forward` on `padded_image` (H, W, 3), and lower the scores of faces under `MIN_UNPENALIZED_SIZE`.

    Args:
        exponent: A small face's odds are multiplied by (size / `MIN_UNPENALIZED_SIZE`) ** exponent.
        threshold: The minimum score after the penalty.

    Returns:
        The remaining detections, in descending order of score.
    """
    result = forward(padded_image)
    detections = result.detections
    area_ratios = compute_box_areas(detections.boxes) / MIN_UNPENALIZED_SIZE**2
    if not (is_small := area_ratios < 1).any():
        return result
    scores = detections.scores[is_small]
    weighted_scores = scores * area_ratios[is_small] ** (exponent / 2)
    detections.scores[is_small] = weighted_scores / (weighted_scores + 1 - scores)
    return InferenceResult(detections[detections.scores >= threshold].sort_by_score(), result.may_have_larger_face)
