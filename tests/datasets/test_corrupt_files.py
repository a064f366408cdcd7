"""Limits, and the property that a corrupt label file or pack gives a result or a `FacespotError`."""

import json
import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facespot import DataError, FacespotError
from facespot.datasets.checks import check_labels
from facespot.datasets.formats.fairface import read_fairface
from facespot.datasets.formats.mtfl import read_mtfl
from facespot.datasets.formats.yolo_config import read_config
from facespot.datasets.lines import MAX_FILE_BYTES, read_json
from facespot.datasets.pack import compress_images, write_pack
from facespot.datasets.read import read_datasets
from facespot.evaluation.rectangles import parse_rectangles

COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 64, "height": 48}],
    "categories": [
        {"id": 1, "name": "face", "keypoints": ["right_eye", "left_eye", "nose", "right_mouth", "left_mouth"]}
    ],
    "annotations": [
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 30, 40], "score": 0.9, "keypoints": [9, 9, 2] * 5}
    ],
}
VOC_OBJECT = "<name>face</name><bndbox><xmin>1</xmin><ymin>2</ymin><xmax>30</xmax><ymax>40</ymax></bndbox>"
VALID_FILES = {
    "label.txt": "# a.jpg\n1 2 30 40" + " 9 9 0" * 5 + " 0.9\n",
    "wider_face_train_bbx_gt.txt": "../../images/a.jpg\n1\n1 2 30 40 0 0 0 0 0 0\n",
    "FDDB-folds/FDDB-fold-01-ellipseList.txt": "images/a\n1\n9 8 1.5 20 20 1\n",
    "a.json": json.dumps(COCO),
    "annotations/a.xml": f"<annotation><size><width>64</width></size><object>{VOC_OBJECT}</object></annotation>",
    "labels/a.txt": "0 .5 .5 .3 .4 .4 .4 .6 .4 .5 .5 .4 .6 .6 .6\n0 .5 .5 .3 .4 0.9\n",
    "data.yaml": "names:\n  0: face\nkpt_shape: [5, 2]\n",
    "a.pack": "",
    "testing.txt": "a.jpg 1 2 3 4 5 6 7 8 9 10 1 1 2 3\n",
    "fairface_label_val.csv": "file,age,gender,race\na.jpg,3-9,Male,Black\n",
    "detections.txt": "a\n1\n1 2 30 40 0.9\n",
}
PARSERS = {"testing.txt": read_mtfl, "fairface_label_val.csv": read_fairface, "detections.txt": parse_rectangles}
TOKENS = [
    b"",
    b"-1",
    b"1e999",
    b"1e39",
    b"NaN",
    b"null",
    b"[]",
    b"{}",
    b'"x"',
    b'"\\u0000"',
    b"9" * 5000,
    b"\n",
    b"\0",
    b"*a",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from(TOKENS) | st.binary(max_size=3)), min_size=1, max_size=3
)


@pytest.fixture(scope="module", params=VALID_FILES)
def label_file(request, tmp_path_factory):
    """Return a valid file's path and content, and a function that parses it."""
    root = tmp_path_factory.mktemp("dataset")
    for directory in ("images", "labels", "annotations", "FDDB-folds", "WIDER_train/images"):
        (root / directory).mkdir(parents=True)
    Image.new("RGB", (64, 48)).save(root / "images/a.jpg")
    path = root / request.param
    path.write_text(VALID_FILES[request.param])
    if path.suffix in (".yaml", ".pack"):
        (root / "labels/a.txt").write_text(VALID_FILES["labels/a.txt"])
    if path.suffix == ".pack":
        write_pack(list(compress_images(read_datasets([root / "labels"]), 32, 50)), path)
        (root / "labels/a.txt").unlink()

    def parse_file():
        return list(PARSERS[path.name](path)) if path.name in PARSERS else check_labels(read_datasets([root], 0.5))[0]

    assert len(parse_file()) == 1
    return path, path.read_bytes(), parse_file


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(edits=EDITS, is_truncated=st.sampled_from([False, False, False, True]))
def test_corrupt_file_gives_a_result_or_a_facespot_error(label_file, edits, is_truncated):
    path, content, parse_file = label_file
    tokens = re.findall(rb'"\w+"|[\w.]+|.', content, re.DOTALL)
    for index, replacement in edits:
        tokens[index % len(tokens)] = replacement
    path.write_bytes(b"".join(tokens[: edits[0][0] % len(tokens)] if is_truncated else tokens))
    with suppress(FacespotError):
        assert isinstance(parse_file(), list)


def test_json_nesting_limit_ignores_brackets_in_strings(tmp_path):
    path = tmp_path / "a.json"
    path.write_text("[" * 100 + json.dumps('\\"' + "[" * 200 + "\\") + "]" * 100)
    assert read_json(path)
    path.write_text('["\\\\",' + "[" * 100 + "]" * 101)
    with pytest.raises(DataError, match="limit of 100 levels"):
        read_json(path)


@pytest.mark.parametrize(("name", "size"), [("a.json", MAX_FILE_BYTES + 1), ("a.yaml", 2**18 + 1)])
def test_oversized_file_is_rejected(tmp_path, name, size):
    with (tmp_path / name).open("wb") as file:
        file.truncate(size)
    with pytest.raises(DataError, match="over the limit"):
        (read_json if name == "a.json" else read_config)(tmp_path / name)


def test_yaml_nesting_and_alias_expansion_are_bounded(tmp_path):
    path = tmp_path / "a.yaml"
    path.write_text("names: " + "[" * 2000 + "]" * 2000)
    with pytest.raises(DataError, match="limit of 100 levels"):
        read_config(path)
    merges = "a0: &a0 {x: 1}\n" + "".join(
        f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}]}}\n" for level in range(40)
    )
    path.write_text(merges + "names: [face]")
    assert read_config(path).class_names == {0: "face"}
    path.write_text(merges + "names: [*a40]")
    with pytest.raises(DataError, match="mapping of strings"):
        read_config(path)
