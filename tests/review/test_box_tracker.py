import numpy as np
from PIL import Image

from facespot.detection.boxes import compute_iou
from facespot.review.box_tracker import BoxTracker


def test_tracker_follows_translation_and_scale(astronaut):
    def render_frame(index):
        frame = Image.new("RGB", (320, 240), "gray")
        size = 160 + 3 * index
        frame.paste(astronaut.image.resize((size, size)), (5 * index, 2 * index))
        return np.asarray(frame), astronaut.box[0] * size / 512 + np.tile([5 * index, 2 * index], 2)

    tracker = BoxTracker(*render_frame(0))
    for index in range(1, 25):
        pixels, expected_box = render_frame(index)
        assert compute_iou(tracker.update(pixels)[None], expected_box[None]) > 0.75


def test_tracker_reports_a_lost_object_and_recovers(astronaut):
    pixels = np.asarray(astronaut.image.resize((256, 256)))
    tracker = BoxTracker(pixels, astronaut.box[0] / 2)
    assert tracker.update(np.full_like(pixels, 128)) is None
    assert np.allclose(tracker.update(pixels), astronaut.box[0] / 2, atol=1)


def test_tracker_stays_at_rest_on_a_uniform_area_at_the_image_edge():
    pixels = np.full((60, 80, 3), 200, np.uint8)
    box = np.array([0.0, 0, 30, 20])
    tracker = BoxTracker(pixels, box)
    for _ in range(5):
        assert np.allclose(tracker.update(pixels), box, atol=0.1)
