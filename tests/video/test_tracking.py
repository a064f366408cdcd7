import numpy as np
import pytest
from PIL import Image

from facespot import Faces
from facespot.editing.policy import MaskingPolicy
from facespot.video import FrameDetections, Tracker, detect_candidates, find_tracks, link_tracks
from facespot.video.motion import FrameMotion


def create_faces(*positions_and_scores):
    return Faces([[x, 0, x + 20, 20] for x, _ in positions_and_scores], [score for _, score in positions_and_scores])


def assign_ids(frames, frame_rate=30):
    tracker = Tracker(0.5)
    return [tracker.update(faces, index / frame_rate)[1].tolist() for index, faces in enumerate(frames)]


def link_faces(policy, faces_by_index, motions=None, **options):
    """Link 50 frames at 25 a second, each of which has at most one (x, score) face."""
    frames = [
        FrameDetections(
            index,
            index / 25,
            (640, 360),
            create_faces(*[faces_by_index[index]] if index in faces_by_index else []),
            motion=(motions or {}).get(index, FrameMotion()),
        )
        for index in range(50)
    ]
    return link_tracks(frames, policy, **options).tracks


def get_frame_range(track):
    return round(25 * track.times[0]), round(25 * track.times[-1])


def test_low_score_continues_a_track_but_does_not_start_one():
    frames = [[(0, 0.3)], [(0, 0.9)], [(2, 0.3), (90, 0.3)], [], [(6, 0.9)]]
    assert assign_ids([create_faces(*faces) for faces in frames]) == [[], [1], [1], [], [1]]


def test_high_score_is_matched_first():
    tracker = Tracker(0.5)
    tracker.update(create_faces((0, 0.9)), 0)
    assert tracker.update(create_faces((9, 0.9), (0, 0.3)), 0.03)[0] == create_faces((9, 0.9))


@pytest.mark.parametrize("speed", [1.5, 3, 7])
def test_ids_survive_a_crossing_with_occlusion(speed):
    frames = []
    for offset in np.arange(0, 100, speed):
        is_occluded = abs(100 - 2 * offset) < 18
        frames.append(create_faces((offset, 0.9), *[] if is_occluded else [(100 - offset, 0.8)]))
    assert set(map(tuple, assign_ids(frames))) == {(1, 2), (1,)}


def test_id_survives_a_box_that_shrinks_behind_another_face():
    tracker = Tracker(0.5)
    for step in range(40):
        front = [2 * step, 0, 2 * step + 24, 24]
        left = 100 - 2 * step
        right = left + 24
        if left > front[0]:
            left = max(left, front[2] + 4)
        else:
            right = min(right, front[0] - 4)
        boxes = [front, [left, 0, right, 24]] if right - left >= 8 else [front]
        tracker.apply_motion(FrameMotion((2, 0) if 18 < step < 30 else (0, 0)))  # the front face, mistaken for a pan
        assert tracker.update(Faces(boxes, [0.9] * len(boxes)), step / 25)[1].tolist() == [1, 2][: len(boxes)]


def test_id_does_not_pass_to_a_face_with_another_appearance():
    tracker = Tracker(0.5)
    colors = [(220, 170, 140), (110, 85, 70), (40, 60, 200)]  # the second is the first in shadow
    descriptors = [np.tile(np.uint8(color), (1, 16)) for color in colors]
    ids = [tracker.update(create_faces((0, 0.9)), index / 25, value)[1][0] for index, value in enumerate(descriptors)]
    assert ids == [1, 1, 2]


def test_id_is_not_reused():
    frames = [create_faces((0, 0.9)), create_faces(), create_faces(), create_faces((0, 0.9))]
    assert assign_ids(frames, frame_rate=1) == [[1], [], [], [2]]


def test_smoothing_reduces_jitter_without_lag():
    def smooth_positions(positions):
        tracker = Tracker(0.5, smooth=True)
        results = [tracker.update(create_faces((x, 0.9)), index / 30) for index, x in enumerate(positions)]
        return np.array([faces.boxes[0, 0] for faces, _ in results])

    jitter = np.random.default_rng(0).normal(0, 0.1, 90)
    path = np.arange(30) * 5.0
    assert smooth_positions(jitter).std() < 0.6 * jitter.std()
    assert np.abs(smooth_positions(path) - path).max() < 1


@pytest.mark.parametrize(
    ("scores", "expected_range"),
    [([0.9], (13, 27)), ([0.5], (20, 20)), ([0.3, 0.5, 0.3], (21, 21)), ([0.3, 0.5, 0.5, 0.5], (13, 30))],
)
def test_only_confirmed_tracks_are_extended(marker_policy, scores, expected_range):
    [track] = link_faces(marker_policy, {20 + offset: (100, score) for offset, score in enumerate(scores)})
    assert (get_frame_range(track), track.score) == (expected_range, max(scores))


def test_rejected_tracks_are_returned_on_request(marker_policy):
    faces = {3: (100, 0.3), 4: (100, 0.3), 30: (300, 0.9)}
    assert len(link_faces(marker_policy, faces)) == 1
    tracks = link_faces(marker_policy, faces, include_rejected=True)
    assert [(track.id, track.cover, track.score) for track in tracks] == [(1, True, 0.9), (2, False, 0.3)]


def test_mask_follows_a_face_through_an_occlusion(marker_policy):
    [track] = link_faces(marker_policy, {index: (4 * index, 0.9) for index in (*range(15), *range(35, 50))})
    for index in range(50):
        left, _, right, _ = track.get_box(index / 25)
        assert 4 * index - 16 <= left <= 4 * index < 4 * index + 20 <= right <= 4 * index + 36


def test_mask_follows_a_fast_pan_from_one_detection(marker_policy):
    [track] = link_faces(marker_policy, {20: (300, 0.9)}, dict.fromkeys(range(50), FrameMotion((-50, 0))))
    for index in range(14, 26):
        left, _, right, _ = track.get_box(index / 25)
        assert left <= 300 - 50 * (index - 20) <= right - 20 < left + 150


def test_mask_ends_at_a_scene_cut_but_not_at_a_flash(marker_policy):
    faces = dict.fromkeys(range(20), (100, 0.9))
    change = FrameMotion(dissimilarity=0.9)
    assert get_frame_range(link_faces(marker_policy, faces, {20: change})[0]) == (0, 19)
    assert get_frame_range(link_faces(marker_policy, faces, {20: change, 21: change})[0]) == (0, 38)


def test_scene_cut_separates_faces_at_one_position(videos, marker_policy):
    scenes = [videos.photo.mean(axis=2, keepdims=True).astype(np.uint8).repeat(3, axis=2)[::step] for step in (1, -1)]
    for scene in scenes:
        scene[60:100, 100:140] = (255, 0, 0)
    source = videos.create_video("a.mp4", [scenes[0].copy()] * 8 + [scenes[1].copy()] * 8)
    assert list(map(get_frame_range, find_tracks(source, policy=marker_policy).tracks)) == [(0, 7), (8, 15)]


def test_pan_is_measured_and_is_not_a_cut(videos, astronaut, marker_policy):
    scene = np.asarray(astronaut.image.resize((1024, 1024), Image.Resampling.BILINEAR))
    source = videos.create_video(
        "a.mp4", [scene[100 + 6 * step :, 60 * step :][:240, :320].copy() for step in range(6)]
    )
    for frame in list(detect_candidates(source, marker_policy))[1:]:
        assert frame.motion.shift == pytest.approx((-60, -6), abs=2)
        assert not frame.motion.ends_tracks(0)


@pytest.mark.parametrize("blur_length", [24, 40])
def test_face_blurred_by_a_pan_is_tracked(videos, astronaut, detector, blur_length):
    scene = np.pad(np.asarray(astronaut.image.resize((320, 320)))[:200], ((0, 0), (240, 240), (0, 0)), "edge")
    blurred = np.mean([np.roll(scene, offset - blur_length // 2, 1) for offset in range(blur_length)], 0).astype("u1")
    source = videos.create_video("a.mp4", [blurred[:, 120 + 50 * step :][:, :320].copy() for step in range(4)])
    policy = MaskingPolicy(detector, rotate=False)
    track = max(find_tracks(source, policy=policy).tracks, key=lambda track: track.score)
    assert track.score >= policy.confident_threshold
    for step in range(4):
        left, top, right, bottom = track.get_box(step / 25)
        assert max(left - (240 - 50 * step), top - 55, 280 - 50 * step - right, 100 - bottom) < 0
