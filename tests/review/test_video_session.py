import json
import shutil

import av
import numpy as np
import pytest

from facespot.detection.boxes import compute_iou
from facespot.editing.policy import MaskingPolicy
from facespot.review.box_tracker import BoxTracker
from facespot.video import Tracks


def get_plate_box(index):
    return [10 + 4 * index, 134, 50 + 4 * index, 154]


def load_tracks(client):
    return {track.id: track for track in Tracks.load(client.session.saved_path).tracks}


def read_frames(path):
    with av.open(path) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.fixture
def client(start_review, video_path, tmp_path):
    return start_review(video_path, tmp_path / "out" / "safe.mp4", "--no-rotate")


def test_unedited_export_equals_anonymize(client, video_path, tmp_path, cli):
    assert client.run_export() == {"state": "done", "done_count": 40, "total_count": 40, "errors": []}
    assert cli("anonymize", video_path, "-o", tmp_path / "a.mp4", "--model", "fast", "--no-rotate").exit_code == 0
    assert np.array_equal(read_frames(tmp_path / "out" / "safe.mp4"), read_frames(tmp_path / "a.mp4"))


def test_drawn_box_is_tracked_in_both_directions_and_exported_as_shown(client, tmp_path):
    face = client.list_regions()[0]
    client.apply_edit("unmask", id=face["id"])
    plate = client.apply_edit("add", 20, box=get_plate_box(20))
    tracks = load_tracks(client)
    assert not tracks[face["id"]].cover
    expected_boxes = np.array([get_plate_box(index) for index in range(40)], float)
    assert compute_iou(np.array(tracks[plate["id"]].boxes, float), expected_boxes).diagonal().min() > 0.75

    client.run_export()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["safe.mp4"]
    for index, exported in enumerate(read_frames(tmp_path / "out" / "safe.mp4")):
        x1, y1, x2, y2 = get_plate_box(index)
        assert exported[y1:y2, x1:x2].max() < 25
        assert exported[35:55, 75:95].mean() > 100
        assert (np.abs(client.get_pixels(index) - exported).max(axis=2) > 60).mean() < 0.001


def test_stopping_keeps_the_boxes_tracked_so_far_on_both_sides(client, monkeypatch):
    update = BoxTracker.update

    def update_and_stop(tracker, pixels):
        if client.session.tracking.done_count == 5:
            client.post_json("stop-tracking")
        return update(tracker, pixels)

    monkeypatch.setattr(BoxTracker, "update", update_and_stop)
    track_id = client.apply_edit("add", 20, box=get_plate_box(20))["id"]
    assert load_tracks(client)[track_id].times == [1.7, 1.8, 1.9, 2.0, 2.1, 2.2, 2.3]
    client.post_json("undo")
    assert track_id not in load_tracks(client)


def test_correction_stops_at_earlier_corrections_and_at_the_end(client):
    track_id = client.apply_edit("add", 10, box=get_plate_box(10))["id"]
    client.apply_edit("trim_end", 30, id=track_id)
    before = load_tracks(client)[track_id]
    larger_box = np.add(get_plate_box(20), [-6, -6, 6, 6]).tolist()
    client.apply_edit("move", 20, id=track_id, box=larger_box)
    after = load_tracks(client)[track_id]
    assert after.times == before.times
    assert after.times[-1] == 3
    assert after.boxes[:11] == before.boxes[:11]
    assert after.boxes[20] == larger_box
    widths = [box[2] - box[0] for box in after.boxes]
    assert widths[10] < widths[15] < widths[20]
    client.post_json("undo")
    assert load_tracks(client)[track_id] == before


def test_split_and_trim_change_only_part_of_a_track(client):
    track_id = client.list_regions()[0]["id"]
    second_id = client.apply_edit("split", 15, id=track_id)["id"]
    client.apply_edit("unmask", 15, id=second_id)
    client.apply_edit("trim_start", 8, id=track_id)
    assert [span for span in client.get_json("timeline") if span["group"] != "candidate"] == [
        {"id": track_id, "group": "masked", "start": 0.8, "end": 1.4},
        {"id": second_id, "group": "unmasked", "start": 1.5, "end": 3.9},
    ]
    assert [client.get_pixels(index)[35:55, 75:95].mean() < 10 for index in (0, 10, 35)] == [False, True, False]
    response = client.http.post("api/edit", json={"action": "split", "index": 30, "id": track_id})
    assert response.status_code == 409
    assert client.get_json("frame-index", time=1.52) == {"index": 15}


def test_ending_a_version_1_track_keeps_the_extension_before_it(start_review, video_path, tmp_path):
    path = tmp_path / "tracks.json"
    rows = [[1.0, 70, 30, 100, 60], [3.0, 70, 30, 100, 60]]
    path.write_text(json.dumps({"version": 1, "width": 256, "height": 160, "frames": 40, "tracks": [{"boxes": rows}]}))
    client = start_review(video_path, tmp_path / "out.mp4", "--tracks", path)
    client.apply_edit("trim_end", 20, id=1)
    masked_indices = [index for index in (4, 5, 20, 21) if client.get_pixels(index)[45, 85].max() < 10]
    assert masked_indices == [5, 20]


def test_candidate_track_is_masked_only_after_acceptance(start_review, video_path, tmp_path):
    client = start_review(video_path, tmp_path / "out.mp4", "--threshold", "0.99", "--no-rotate")
    assert client.list_regions() == []
    client.apply_edit("mask", id=client.list_regions("candidate")[0]["id"])
    assert client.get_pixels(20)[35:55, 75:95].mean() < 10


def test_interrupted_detection_resumes_and_keeps_drawn_tracks(start_review, video_path, tmp_path, monkeypatch):
    find_candidates = MaskingPolicy.find_candidates
    calls = []

    def count_and_interrupt(policy, pixels):
        calls.append(1)
        if len(calls) == 25:
            client.session.detection.request_stop()
        return find_candidates(policy, pixels)

    monkeypatch.setattr(MaskingPolicy, "find_candidates", count_and_interrupt)
    client = start_review(video_path, tmp_path / "out.mp4", "--no-rotate", detect=False)
    client.run_detection()
    frame = client.get_json("frame", index=3)
    assert frame["is_pending"]
    assert len(frame["provisional_boxes"]) == 1
    assert client.http.post("api/export").status_code == 409
    client.apply_edit("add", 3, box=get_plate_box(3))
    client.close()

    for _ in range(2):
        client = start_review(video_path, tmp_path / "out.mp4", "--no-rotate")
        assert [region["score"] is None for region in client.list_regions()] == [False, True]
        assert len(calls) == 40
        client.close()


def test_replaced_video_does_not_reuse_tracks(start_review, video_path, tmp_path):
    source = shutil.copy(video_path, tmp_path)
    client = start_review(source, tmp_path / "out.mp4", "--no-rotate")
    client.apply_edit("delete", id=client.list_regions()[0]["id"])
    with open(source, "ab") as file:  # noqa: PTH123
        file.write(bytes(8))
    assert "changed" in client.run_export()["errors"][0]
    client.close()
    assert len(start_review(source, tmp_path / "out.mp4", "--no-rotate").list_regions()) == 1


def test_tracks_file_of_anonymize_is_edited_in_place(start_review, video_path, tmp_path, cli):
    path = tmp_path / "tracks.json"
    cli("anonymize", video_path, "-o", tmp_path / "a.mp4", "--model", "fast", "--no-rotate", "--save-tracks", path)
    client = start_review(video_path, tmp_path / "out.mp4", "--tracks", path)
    track_ids = [track.id for track in Tracks.load(path).tracks]
    assert [region["id"] for region in client.list_regions()] == track_ids
    client.apply_edit("unmask", id=track_ids[0])
    assert not Tracks.load(path).tracks[0].cover


def test_truncated_video_fails_detection_and_blocks_export(start_review, video_path, tmp_path):
    content = video_path.read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: len(content) // 2])
    client = start_review(tmp_path / "cut.avi", tmp_path / "out.mp4", "--no-rotate")
    detection = client.get_json("status")["detection"]
    assert detection["state"] == "failed"
    assert "cut.avi" in detection["errors"][0]
    assert client.http.post("api/export").status_code == 409
