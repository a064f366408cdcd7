import numpy as np
import pytest

from facespot.detection import boxes

BOXES = np.array([[-1.5, 2, 4.5, 10]])


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (boxes.get_box_sizes, (), [6, 8]),
        (boxes.get_box_centers, (), [1.5, 6]),
        (boxes.compute_box_areas, (), 48),
        (boxes.compute_iou, (np.array([[-1.5, 2, 4.5, 6], [5, 0, 6, 1]]),), [0.5, 0]),
        (boxes.is_empty_box, (), False),
        (boxes.contains_point, (np.array([4.5, 2]),), True),
        (boxes.contains_point, (np.array([2, 1]),), False),
        (boxes.clip_boxes, (4, 9), [0, 2, 4, 9]),
        (boxes.expand_boxes, (np.array([[1, 2]]),), [-2.5, 0, 5.5, 12]),
        (boxes.round_boxes_outward, (), [-2, 2, 5, 10]),
        (boxes.xyxy_to_xywh, (), [-1.5, 2, 6, 8]),
        (boxes.xyxy_to_cxcywh, (), [1.5, 6, 6, 8]),
        (boxes.xywh_to_xyxy, (), [-1.5, 2, 3, 12]),
        (boxes.cxcywh_to_xyxy, (), [-3.75, -3, 0.75, 7]),
    ],
)
def test_box_operation_returns_expected_value(function, arguments, expected):
    assert function(BOXES, *arguments).tolist() == [expected]
    assert len(function(BOXES[:0], *arguments)) == 0


def test_is_empty_box_flags_degenerate_inverted_and_nan_boxes():
    assert boxes.is_empty_box(np.array([[0, 0, 0, 5], [0, 5, 5, 0], [0, 0, np.nan, 5]])).all()
