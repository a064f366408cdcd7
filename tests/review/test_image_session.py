import json
import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

import facespot
from facespot.errors import FacespotError

FACE_AREA = np.s_[35:55, 75:95]
CORNER_BOX = [150, 90, 180, 120]
CORNER_AREA = np.s_[90:120, 150:180]


def read_saved_faces(client):
    lines = map(json.loads, client.session.saved_path.read_text().splitlines())
    return {line["path"].rsplit("/", 1)[-1]: line["faces"] for line in lines}


def test_unedited_export_equals_anonymize(start_review, photo_directory, tmp_path, cli):
    (photo_directory / "sub").mkdir()
    shutil.copy(photo_directory / "a.png", photo_directory / "sub" / "c.png")
    assert start_review(photo_directory, tmp_path / "out").run_export()["errors"] == []
    assert cli("anonymize", photo_directory, "-o", tmp_path / "expected", "--model", "fast").exit_code == 0
    for name in ("a.png", "b.png", "z.png", "sub/c.png"):
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "expected" / name).read_bytes()


def test_large_rotated_jpeg_is_exported_as_previewed(start_review, astronaut, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    astronaut.image.crop((0, 0, 512, 320)).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif)
    client = start_review(tmp_path / "a.jpg", tmp_path / "out.png", "--mask-color", "red")
    client.apply_edit("add", box=[400, 200, 480, 280])
    client.run_export()
    exported = np.asarray(Image.open(tmp_path / "out.png").reduce(2))
    assert exported[120, 220].tolist() == exported[60, 112].tolist() == [255, 0, 0]
    assert np.abs(client.get_pixels(max_side=256) - exported).mean() < 5


@pytest.mark.parametrize("style", [[], ["--method", "mosaic", "--mask-shape", "ellipse", "--margin", "0.4"]])
def test_export_equals_preview_after_edits(start_review, photo_directory, tmp_path, cli, style):
    client = start_review(photo_directory, tmp_path / "out", *style)
    regions = client.list_regions()
    assert [region["score"] for region in regions] == sorted(region["score"] for region in regions)
    first, second = sorted(regions, key=lambda region: region["index"])
    client.apply_edit("unmask", id=first["id"])
    client.apply_edit("move", 1, id=second["id"], box=[20, 20, 60, 60])
    client.apply_edit("add", box=CORNER_BOX)
    assert client.run_export()["errors"] == []

    names = ("a.png", "b.png", "z.png")
    for index, name in enumerate(names):
        assert np.abs(client.get_pixels(index) - facespot.read_image(tmp_path / "out" / name)).mean() < 4
    original, exported = (facespot.read_image(path / "a.png") for path in (photo_directory, tmp_path / "out"))
    assert np.array_equal(exported[FACE_AREA], original[FACE_AREA])
    assert not np.array_equal(exported[CORNER_AREA], original[CORNER_AREA])
    assert {path.name for path in (tmp_path / "out").rglob("*")} == {"a.png", "b.png", "z.png"}

    arguments = ["--detections", client.session.saved_path, *style]
    assert cli("anonymize", photo_directory, "-o", tmp_path / "expected", *arguments).exit_code == 0
    for name in names:
        assert (tmp_path / "out" / name).read_bytes() == (tmp_path / "expected" / name).read_bytes()


def test_each_edit_and_undo_is_saved(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory, tmp_path / "out")
    history = [read_saved_faces(client)]
    region_id = client.apply_edit("add", 2, box=[-5, 10, 50, 500])["id"]
    history.append(read_saved_faces(client))
    assert [face["box"] for face in history[-1]["z.png"]] == [[0, 10, 50, 128]]
    client.apply_edit("unmask", 2, id=region_id)
    history.append(read_saved_faces(client))
    assert history[-1]["z.png"][0]["cover"] is False
    client.apply_edit("delete", 2, id=region_id)
    assert read_saved_faces(client) == history[0]

    for expected in reversed(history):
        assert client.post_json("undo")["position"] == {"index": 2, "page": 0}
        assert read_saved_faces(client) == expected
    assert client.post_json("undo")["position"] is None
    client.post_json("redo")
    assert read_saved_faces(client) == history[1]


def test_candidate_is_masked_only_after_acceptance(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory / "a.png", tmp_path / "out.png", "--threshold", "0.99")
    assert client.list_regions() == []
    assert client.get_pixels()[FACE_AREA].mean() > 100
    client.apply_edit("mask", id=client.list_regions("candidate")[0]["id"])
    client.run_export()
    assert not facespot.read_image(tmp_path / "out.png")[FACE_AREA].any()


def test_resume_detects_only_new_and_changed_images(start_review, photo_directory, tmp_path, monkeypatch):
    client = start_review(photo_directory, tmp_path / "out")
    for region in client.list_regions():
        client.apply_edit("delete", region["index"], id=region["id"])
    client.close()
    shutil.copy(photo_directory / "a.png", photo_directory / "z.png")
    shutil.copy(photo_directory / "a.png", photo_directory / "new.png")
    monkeypatch.chdir(tmp_path)

    client = start_review("photos", "out")
    names = {client.get_json("frame", index=region["index"])["name"] for region in client.list_regions()}
    assert names == {"new.png", "z.png"}


def test_edits_survive_a_run_in_which_their_image_is_missing_or_unreadable(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory, tmp_path / "out")
    client.apply_edit("add", 2, box=CORNER_BOX)
    client.apply_edit("add", 1, box=CORNER_BOX)
    expected = read_saved_faces(client)
    client.close()
    contents = {path: path.read_bytes() for path in photo_directory.iterdir()}
    (photo_directory / "z.png").unlink()
    (photo_directory / "b.png").write_bytes(b"")
    start_review(photo_directory, tmp_path / "out").close()
    for path, content in contents.items():
        path.write_bytes(content)
    assert read_saved_faces(start_review(photo_directory, tmp_path / "out")) == expected


def test_changed_detection_options_require_restart(start_review, photo_directory, tmp_path):
    start_review(photo_directory, tmp_path / "out").close()
    with pytest.raises(FacespotError, match=r"threshold=None.*--restart"):
        start_review(photo_directory, tmp_path / "out", "--threshold", "0.99")
    assert start_review(photo_directory, tmp_path / "out", "--threshold", "0.99", "--restart").list_regions() == []


def test_output_of_detect_is_edited_in_place(start_review, photo_directory, video_path, tmp_path, cli, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(video_path, photo_directory)
    lines = cli("detect", "photos", "--model", "fast").stdout.splitlines()
    (tmp_path / "faces.jsonl").write_text("\ufeff" + "\r\n\r\n".join(lines), encoding="utf-8")
    client = start_review("photos", "out", "--detections", "faces.jsonl")
    assert "Videos" in client.get_json("status")["warnings"][0]
    client.apply_edit("unmask", id=client.list_regions()[0]["id"])
    saved_lines = (tmp_path / "faces.jsonl").read_text().splitlines()
    assert len(saved_lines) == len(lines) == 43
    assert sum('"cover": false' in line for line in saved_lines) == 1
    assert client.run_export()["errors"] == []
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.png", "b.png", "z.png"}


def test_image_replaced_during_review_is_not_exported(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory, tmp_path / "out")
    shutil.copy(photo_directory / "a.png", photo_directory / "z.png")
    assert "z.png" in client.run_export()["errors"][0]
    assert not (tmp_path / "out" / "z.png").exists()


def test_image_is_served_before_detection(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory, tmp_path / "out", detect=False)
    assert client.get_json("frame", index=0)["is_pending"]
    assert client.get_pixels().shape == (128, 192, 3)
    assert client.http.post("api/export").status_code == 409


def test_unreadable_image_is_reported_and_not_written(start_review, photo_directory, tmp_path):
    (photo_directory / "0.jpg").write_bytes(b"not an image")
    client = start_review(photo_directory, tmp_path / "out")
    assert "0.jpg" in client.get_json("frame", index=0)["error"]
    assert ["0.jpg" in error for error in client.run_export()["errors"]] == [True]
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"a.png", "b.png", "z.png"}


def test_each_page_of_a_tiff_has_its_own_masks(start_review, photo_directory, tmp_path):
    blank, portrait = (Image.open(photo_directory / name) for name in ("z.png", "a.png"))
    blank.save(tmp_path / "pages.tif", save_all=True, append_images=[portrait])
    client = start_review(tmp_path / "pages.tif", tmp_path / "out.tif")
    assert [region["page"] for region in client.list_regions()] == [1]
    assert client.get_json("frame", index=0)["page_count"] == 2
    client.apply_edit("add", page=1, box=CORNER_BOX)
    client.run_export()
    with Image.open(tmp_path / "out.tif") as exported:
        assert np.asarray(exported)[CORNER_AREA].all()
        exported.seek(1)
        assert not np.asarray(exported)[CORNER_AREA].any()
        assert np.abs(client.get_pixels(page=1) - np.asarray(exported)).mean() < 4


def test_existing_output_is_replaced_only_on_request(start_review, photo_directory, tmp_path):
    (tmp_path / "out.png").write_bytes(b"existing")
    client = start_review(photo_directory / "a.png", tmp_path / "out.png")
    assert client.get_json("existing-outputs") == {"count": 1}
    assert client.run_export()["errors"]
    assert (tmp_path / "out.png").read_bytes() == b"existing"
    assert client.run_export(overwrite=True)["errors"] == []
    assert client.get_json("status")["is_exported"]


def test_edit_that_cannot_be_saved_is_not_applied(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory / "a.png", tmp_path / "out.png")
    regions = client.list_regions()
    client.session.saved_path.unlink()
    client.session.saved_path.mkdir()
    response = client.http.post("api/edit", json={"action": "delete", "index": 0, "id": regions[0]["id"]})
    assert response.status_code == 500
    assert client.list_regions() == regions
    assert not client.get_json("status")["can_undo"]


def test_invalid_edits_are_rejected(start_review, photo_directory, tmp_path):
    client = start_review(photo_directory / "a.png", tmp_path / "out.png")
    saved = client.session.saved_path.read_bytes()
    for body, expected_message in [
        ({"action": "add"}, "box must cover"),
        ({"action": "add", "box": [300, 0, 400, 10]}, "box must cover"),
        ({"action": "add", "box": [0, 0, "nan", 10]}, "finite"),
        ({"action": "add", "box": CORNER_BOX, "page": 1}, "page"),
        ({"action": "delete", "id": 999}, "id 999"),
        ({"action": "split", "id": 1}, "video"),
    ]:
        response = client.http.post("api/edit", json={"index": 0} | body)
        assert response.is_client_error
        assert expected_message in response.text
    assert client.session.saved_path.read_bytes() == saved


def test_second_review_of_one_source_is_rejected(start_review, photo_directory, tmp_path):
    start_review(photo_directory, tmp_path / "out", detect=False)
    with pytest.raises(FacespotError, match="is running"):
        start_review(photo_directory, tmp_path / "other")
