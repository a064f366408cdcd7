import numpy as np
import pytest

from facespot import Faces
from facespot.detection.json_lines import format_json_line, parse_json_line

THREE_FACES = Faces(
    [[0, 0, 2, 2], [0, 0, 9, 9], [1, 1, 5, 5]], [0.875, 0.75, 0.5], np.arange(30).reshape(3, 5, 2), (9, 9)
)


@pytest.mark.parametrize(
    ("index", "expected_indices"),
    [(0, [0]), (-1, [2]), (slice(1, None), [1, 2]), (THREE_FACES.scores > 0.6, [0, 1]), ([2, 0], [2, 0]), ([], [])],
)
def test_indexing_selects_faces(index, expected_indices):
    assert THREE_FACES[index] == Faces(
        THREE_FACES.boxes[expected_indices],
        THREE_FACES.scores[expected_indices],
        THREE_FACES.landmarks[expected_indices],
    )
    assert THREE_FACES[index].image_size == (9, 9)


def test_iteration_and_largest_return_single_faces():
    assert list(THREE_FACES) == [THREE_FACES[0], THREE_FACES[1], THREE_FACES[2]]
    assert THREE_FACES.largest() == THREE_FACES[1]
    with pytest.raises(IndexError):
        THREE_FACES[3]


def test_empty_faces_keep_array_shapes():
    empty = Faces().largest()
    assert (empty.boxes.shape, empty.scores.shape, empty.landmarks.shape) == ((0, 4), (0,), (0, 5, 2))
    assert not empty


def test_faces_rejects_unequal_lengths():
    with pytest.raises(ValueError, match="boxes"):
        Faces(THREE_FACES.boxes, [1.0])


@pytest.mark.parametrize("faces", [THREE_FACES, Faces(), Faces(THREE_FACES.boxes, THREE_FACES.scores)])
def test_json_lines_round_trip(faces):
    line = format_json_line("a.jpg", faces)
    assert "NaN" not in line
    assert parse_json_line(line) == ("a.jpg", faces)


def test_parse_json_line_rejects_a_later_format_version():
    with pytest.raises(ValueError, match="later"):
        parse_json_line('{"version": 2}')
