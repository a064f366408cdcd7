"""COCO, YOLO and VOC as people save them, and the checks before training."""

import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from facespot import DataError
from facespot.datasets.checks import check_labels
from facespot.datasets.read import read_datasets

LANDMARKS = [[30, 20], [50, 20], [40, 30], [32, 40], [48, 40]]
YOLO = "0 0.2 0.3 0.2 0.4"
POSE = " ".join(f"{x / 200} {y / 100} 2" for x, y in LANDMARKS)


def format_coco(size=(200, 100), keypoint_names=(), file_name="A.JPG", **changes):
    face = {
        "image_id": 7,
        "category_id": 1,
        "bbox": [20, 10, 40, 40],
        "keypoints": [v for p in LANDMARKS for v in (*p, 2)],
    }
    images = [{"id": 7, "file_name": file_name, "width": size[0], "height": size[1]}]
    categories = [{"id": 1, "name": "Face", "keypoints": keypoint_names}, {"id": 2, "name": "dog"}]
    parts = {"images": images, "categories": categories, "annotations": [face | changes]}
    return "{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in parts.items()) + "}"


def format_voc(name="face", right="60.0"):
    box = f"<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>{right}</xmax><ymax> 50 </ymax></bndbox>"
    return f"<annotation><filename>renamed.jpg</filename>\n<object><name>{name}</name>{box}</object></annotation>"


def write_dataset(directory, files, image_name="images/A.JPG", orientation=1):
    for name, text in {image_name: "", **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    exif = Image.Exif()
    exif[274] = orientation
    Image.new("RGB", (200, 100)).save(directory / image_name, "JPEG", exif=exif)
    return directory


@pytest.mark.parametrize("is_windows_text", [False, True])
@pytest.mark.parametrize(
    ("files", "image_name", "has_landmarks"),
    [
        ({"labels/A.txt": YOLO + "\n"}, "images/A.JPG", False),
        ({"Labels/train/a.TXT": f"{YOLO} {POSE}\n\n", "data.yaml": "names:\n  0: face"}, "Images/train/A.JPG", True),
        (
            {"train/labels/A.txt": f"{YOLO} {POSE.replace(' 2', '')}", "train/labels/classes.txt": "face"},
            "train/images/A.JPG",
            True,
        ),
        ({"labels/A.txt": YOLO + " -1" * 10}, "images/A.JPG", False),
        ({"A.txt": YOLO}, "A.JPG", False),
        ({"labels/train/A.txt": YOLO, "images/test/B.jpg": "", "a.yaml": "x: 1"}, "images/train/A.JPG", False),
        ({"faces.json": format_coco()}, "photos/A.JPG", True),
        ({"_annotations.coco.json": format_coco()}, "A.JPG", True),
        (
            {
                "annotations/instances_train.json": format_coco(keypoints=[0] * 15, iscrowd="0"),
                "annotations/val.json": "",
            },
            "train/A.JPG",
            False,
        ),
        ({"Annotations/A.xml": format_voc()}, "JPEGImages/A.JPG", False),
        ({"A.xml": format_voc("FACE")}, "A.JPG", False),
        ({"labels/A.xml": format_voc()}, "images/A.JPG", False),
        ({"day2/A.xml": format_voc()}, "day2/A.JPG", False),
        ({"VOC2007/Annotations/B.xml": format_voc()}, "VOC2007/JPEGImages/renamed.jpg", False),
        (
            {"obj_train_data/A.txt": YOLO, "obj.names": "face", "train.txt": "data/obj_train_data/A.JPG"},
            "obj_train_data/A.JPG",
            False,
        ),
        ({"train_labels/A.txt": YOLO + " 0.9", "README.txt": "Faces", "notes.json": "{}"}, "train_images/A.JPG", False),
        ({"label.txt": "# a.jpg\n20 10 40 40", "images/A.txt": "A caption"}, "images/A.JPG", False),
        (
            {"train/_annotations.coco.json": format_coco(), "valid/_annotations.coco.json": format_coco()},
            "train/A.JPG",
            True,
        ),
    ],
)
def test_each_layout_is_detected_and_read(tmp_path, files, image_name, has_landmarks, is_windows_text):
    if is_windows_text:
        files = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in files.items()}
    [image], warnings = check_labels(read_datasets([write_dataset(tmp_path, files, image_name)]))
    assert (image.source, warnings, image.ignored.tolist()) == (tmp_path / image_name, [], [False])
    assert np.allclose(image.boxes, [[20, 10, 60, 50]])
    assert np.allclose(image.landmarks, [LANDMARKS]) if has_landmarks else np.isnan(image.landmarks).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"labels/A.txt": f"{YOLO}\n0 40 30 40 40"}, r"A\.txt, line 2: these are pixels"),
        ({"labels/A.txt": f"{YOLO}\n1{YOLO[1:]}"}, r"A\.txt, line 2: class '1'"),
        ({"labels/A.txt": YOLO, "classes.txt": "person"}, r"A\.txt, line 1: class 'person'"),
        ({"labels/A.txt": YOLO.replace(".", ",")}, r"A\.txt, line 1: expected class"),
        ({"labels/A.txt": YOLO, "a.yaml": "x: 1", "b.yaml": "names: [helmet]"}, "class 'helmet'"),
        ({"labels/A.txt": "0 .3 .2 .6 .2 .75 .4 .7 .7 .5 .8 .3 .7 .25 .4"}, "line 1: this is a polygon"),
        ({"labels/B.txt": YOLO}, r"B\.txt, line 1: .* no image"),
        ({"label.txt": "# A.JPG\n# B.jpg\n"}, r"label\.txt, line 2: .*B\.jpg: No such file"),
        ({"label.txt": "# A.JPG\n0.1 0.1 0.3 0.3"}, r"label\.txt, line 2: these are fractions"),
        ({"label.txt": "# A.JPG\n900 900 30 30"}, r"label\.txt, line 2: a box outside"),
        ({"a.json": format_coco(category_id=2)}, r"a\.json, line 4: class 'dog'"),
        ({"a.json": format_coco(bbox=[None, 1, 2, 3])}, r"a\.json, line 4: .*the box is"),
        ({"a.json": format_coco(image_id=8)}, r"a\.json, line 4: .*no image has the id 8"),
        (
            {"a.json": format_coco(size=(400, 200))},
            r"a\.json, line 2: A\.JPG is 200 x 100 pixels, but labelled as 400 x 200",
        ),
        (
            {"a.json": format_coco(keypoints=[v for n in (1, 0, 2, 4, 3) for v in (*LANDMARKS[n], 2)])},
            "line 4: the first eye",
        ),
        ({"a.json": format_coco()[:-9]}, r"a\.json, line 4: not valid JSON"),
        ({"a.json": format_coco(), "b.json": format_coco()}, "give one of"),
        ({"annotations/A.xml": format_voc("cat")}, r"A\.xml, line 2: class 'cat'"),
        ({"annotations/A.xml": format_voc(right="6,5")}, r"A\.xml, line 2: expected a number"),
        ({}, "found no labels"),
        ({"labels/A.json": "{}"}, "not COCO annotations"),
        ({"labels/A.txt": YOLO, "annotations/A.xml": format_voc()}, "several sets of labels"),
        ({"labels/A.txt": YOLO, "label.txt": "# A.JPG"}, "several sets of labels"),
        ({"labels/A.txt": YOLO, "images/A.txt": YOLO}, "has two label files"),
        ({"labels/A.txt": YOLO, "images/A.png": ""}, "would share the label file"),
        ({"labels/A.txt": "1" + YOLO[1:], "classes.txt": "face"}, "no class with the id 1"),
        ({"labels/A.txt": "0 .3 .2 .6 .2 .6 .7 .3 .7"}, "polygons are not supported"),
        ({"labels/A.txt": "0" + " .3 .2 .6 .2 .6 .7 .3 .7 .2 .5" * 2}, "this is a polygon"),
        ({"labels/A.txt": f"{YOLO} {POSE}", "data.yaml": "names: [face]\nkpt_shape: [17, 3]"}, "17 keypoints"),
        ({"label.txt": "# A.JPG\n# a.jpg"}, "line 2: .* is also labelled in .* line 1"),
        (
            {"annotations/A.xml": format_voc(), "ImageSets/Main/train.txt": "A\nB"},
            "line 2: the dataset has no such image",
        ),
        ({"a.json": format_coco(category_id=9)}, "no category has the id 9"),
    ],
)
def test_errors_name_their_file_and_line(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        check_labels(read_datasets([write_dataset(tmp_path, files)]))


@pytest.mark.parametrize("files", [{"a.json": format_coco()}, {"label.txt": "# A.JPG\n150 10 40 40"}])
def test_labels_that_ignore_the_exif_rotation_are_rejected(tmp_path, files):
    with pytest.raises(DataError, match=r"line \d: A\.JPG is rotated by its EXIF"):
        check_labels(read_datasets([write_dataset(tmp_path, files, orientation=6)]))


def test_a_few_invalid_boxes_are_ignored_with_a_warning(tmp_path):
    write_dataset(tmp_path, {"label.txt": "# A.JPG\n1 1 9 9\n1 1 0 9\n900 900 9 9\n5 5 9 9"}, orientation=3)
    [image], warnings = check_labels(read_datasets([tmp_path]))
    assert image.ignored.tolist() == [False, True, True, False]
    assert [warning.split(", ")[1][:14] for warning in warnings] == [
        "line 1: EXIF r",
        "line 3: an emp",
        "line 4: a box ",
    ]


def test_selected_classes_are_faces_and_the_rest_background(tmp_path):
    write_dataset(tmp_path, {"labels/A.txt": f"{YOLO}\n1{YOLO[1:]}\n2{YOLO[1:]}", "classes.txt": "masked\ndog\nbare"})
    assert len(read_datasets([tmp_path], classes=["Masked", "bare"])[0].boxes) == 2
    with pytest.raises(DataError, match="no label has"):
        read_datasets([tmp_path], classes=["typo"])


def write_images(directory, *names):
    for name in names:
        write_dataset(directory, {}, name)


def read_names(path, **options):
    return [image.name for image in read_datasets([path], **options)]


@pytest.mark.parametrize("part", ["", "obj_train_data", "obj.names"])
def test_darknet_class_names_apply_from_any_entry_point(tmp_path, part):
    write_dataset(tmp_path, {"obj_train_data/A.txt": YOLO, "obj.names": "person"}, "obj_train_data/A.JPG")
    with pytest.raises(DataError, match="class 'person'"):
        read_datasets([tmp_path / part])


def test_each_subdirectory_uses_its_own_class_names(tmp_path):
    for day, names in (("a", "face\ndog"), ("b", "dog\nface")):
        write_dataset(tmp_path / day, {"labels/A.txt": YOLO, "classes.txt": names})
    images = read_datasets([tmp_path], classes=["face"])
    assert [(image.name, len(image.boxes)) for image in images] == [("a/images/A.JPG", 1), ("b/images/A.JPG", 0)]


def test_every_unused_file_is_reported(tmp_path, caplog):
    write_dataset(
        tmp_path, {"labels/train/A.txt": YOLO, "labels/val/C.txt": YOLO, "images/train/D.jxl": ""}, "images/train/A.JPG"
    )
    write_images(tmp_path, "images/train/B.jpg", "images/val/C.jpg", "preview.jpg")
    assert read_names(tmp_path) == ["A.JPG", "B.jpg"]
    expected = {
        "B.jpg": "used as background",
        "C.jpg": "images in the val split",
        "C.txt": "label files in the val split",
        "D.jxl": "unsupported format",
        "preview.jpg": "without labels",
    }
    assert len(caplog.messages) == len(expected)
    for name, reason in expected.items():
        assert any(reason in message and message.endswith(name) for message in caplog.messages)
    assert read_names(tmp_path / "images/val") == read_names(tmp_path / "labels/val") == ["C.jpg"]


def test_images_that_a_label_file_omits_are_reported(tmp_path, caplog):
    write_images(write_dataset(tmp_path, {"label.txt": "# A.JPG"}), "images/B.jpg")
    assert read_names(tmp_path / "label.txt") == ["A.JPG"]
    assert [message.endswith("B.jpg") for message in caplog.messages] == [True]


def test_one_of_two_formats_is_selected_by_its_path(tmp_path):
    write_dataset(tmp_path, {"labels/A.txt": f"{YOLO}\n{YOLO}", "Annotations/A.xml": format_voc()})
    assert [len(read_datasets([tmp_path / part])[0].boxes) for part in ("labels", "Annotations")] == [2, 1]


@pytest.mark.parametrize(
    ("label_pattern", "text", "list_pattern", "line_pattern"),
    [
        ("Annotations/{}.xml", format_voc(), "ImageSets/Main/{}.txt", "{}"),
        ("labels/{}.txt", YOLO, "{}.txt", "./images/{}.JPG"),
    ],
)
def test_split_lists_select_the_images(tmp_path, label_pattern, text, list_pattern, line_pattern):
    files = {label_pattern.format(stem): text for stem in "AB"}
    files |= {list_pattern.format(split): line_pattern.format(stem) for split, stem in (("train", "A"), ("val", "B"))}
    write_images(write_dataset(tmp_path, files), "images/B.JPG")
    assert read_names(tmp_path) == ["A.JPG"]
    assert read_names(tmp_path / list_pattern.format("val")) == ["B.JPG"]


def test_coco_uses_the_image_directory_of_its_split(tmp_path):
    write_dataset(tmp_path, {"val.json": format_coco(), "other.json": format_coco()}, "val_images/A.JPG")
    write_images(tmp_path, "train_images/A.JPG")
    assert read_datasets([tmp_path / "val.json"])[0].source == tmp_path / "val_images/A.JPG"
    with pytest.raises(DataError, match=r"train_images or in .*val_images"):
        read_datasets([tmp_path / "other.json"])


@pytest.mark.parametrize(("label_form", "file_form"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_names_match_in_either_unicode_form(tmp_path, label_form, file_form):
    label_stem, file_stem = (unicodedata.normalize(form, "\u00e9t\u00e9/caf\u00e9") for form in (label_form, file_form))
    for name, text in (
        ("a.json", format_coco(file_name=f"{label_stem}.jpg")),
        ("label.txt", f"# {label_stem}.jpg\n1 1 9 9"),
        (f"labels/{label_stem}.txt", YOLO),
    ):
        directory = write_dataset(tmp_path / name[:6], {name: text}, f"images/{file_stem}.jpg")
        [image] = read_datasets([directory])
        assert (image.source.is_file(), len(image.boxes)) == (True, 1)


@pytest.mark.parametrize(
    ("keypoint_names", "order"),
    [
        ("right_eye left_eye nose right_mouth left_mouth", (0, 1, 2, 3, 4)),
        ("left_eye right_eye nose left_mouth right_mouth", (0, 1, 2, 3, 4)),  # the image's sides, as in version 1
        ("noseTip leftEye rightEye left_ear mouth_left mouth_right", (2, 1, 0, 1, 4, 3)),
        ("1 2 3 4 5", (0, 1, 2, 3, 4)),
    ],
)
def test_coco_keypoints_are_selected_by_name(tmp_path, keypoint_names, order):
    keypoints = [value for index in order for value in (*LANDMARKS[index], 2)]
    write_dataset(tmp_path, {"a.json": format_coco(keypoint_names=keypoint_names.split(), keypoints=keypoints)})
    assert read_datasets([tmp_path])[0].landmarks.tolist() == [LANDMARKS]


def test_coco_keypoints_without_the_mouth_are_skipped_with_a_warning(tmp_path, caplog):
    keypoint_names = ["nose", "left_eye", "right_eye", "left_ear", "right_ear"]
    write_dataset(tmp_path, {"a.json": format_coco(keypoint_names=keypoint_names)})
    assert np.isnan(read_datasets([tmp_path])[0].landmarks).all()
    assert "keypoints of 1 faces are skipped" in caplog.text


@pytest.mark.parametrize("files", [{"a.json": format_coco(score=0.4)}, {"labels/A.txt": f"{YOLO} 0.4"}])
def test_ignore_below_applies_to_every_format_with_scores(tmp_path, files):
    write_dataset(tmp_path, files)
    assert [read_datasets([tmp_path], value)[0].ignored[0] for value in (None, 0.4, 0.5)] == [False, False, True]


def test_ignore_below_without_scores_gives_a_warning(tmp_path, caplog):
    read_datasets([write_dataset(tmp_path, {"a.json": format_coco()})], 0.5)
    assert "have no scores" in caplog.text


def test_a_valid_dataset_does_not_hide_an_invalid_one(tmp_path):
    valid = write_dataset(tmp_path / "valid", {"label.txt": "# A.JPG" + "\n1 1 9 9" * 9})
    invalid = write_dataset(tmp_path / "invalid", {"label.txt": "# A.JPG\n900 900 9 9"})
    with pytest.raises(DataError, match="line 2: a box outside"):
        check_labels(read_datasets([valid, invalid]))


def test_a_truncated_image_is_rejected_but_trailing_data_is_not(tmp_path, astronaut):
    write_dataset(tmp_path, {"label.txt": "# A.JPG"})
    content = astronaut.path.read_bytes()
    (tmp_path / "images/A.JPG").write_bytes(content + b"trailer")
    assert check_labels(read_datasets([tmp_path]))[1] == []
    (tmp_path / "images/A.JPG").write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match=r"line 1: .*A\.JPG"):
        check_labels(read_datasets([tmp_path]))


def test_evaluation_ignores_a_box_outside_its_image(tmp_path, astronaut, cli):
    write_dataset(tmp_path, {"label.txt": "# A.JPG\n178 62 94 116\n900 900 9 9"})
    astronaut.image.save(tmp_path / "images/A.JPG")
    result = cli("evaluate", "labelled", tmp_path, "--json")
    assert result.json_lines[0]["recall"] == 1
    assert "line 3: a box outside" in result.stderr


def test_a_rare_row_of_landmarks_that_resembles_a_polygon_is_read(tmp_path):
    frontal = f"{YOLO} {POSE.replace(' 2', '')}"
    write_dataset(tmp_path, {"labels/A.txt": f"{frontal}\n{frontal}\n0 .3 .2 .6 .2 .75 .4 .7 .7 .5 .8 .3 .7 .25 .4"})
    assert len(read_datasets([tmp_path])[0].boxes) == 3
