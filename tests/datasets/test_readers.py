import numpy as np
import pytest

from facespot import DataError, read_image
from facespot.datasets.formats.fairface import read_fairface
from facespot.datasets.formats.mtfl import read_mtfl
from facespot.datasets.pack import compress_images, write_packs
from facespot.datasets.read import read_datasets
from facespot.datasets.split import split_train_validation
from facespot.datasets.statistics import DatasetStatistics

LANDMARKS = "1 2 0 3 4 0 5 6 0 7 8 0 9 10 0"
LABELS = f"# a b.jpg\n10 20 30 40 {LANDMARKS} 0.9\n1 1 5 5 {'-1 ' * 15}0.3\n# none.jpg\n# c.jpg\n1 2 3 4\n1 2 0 4\n"


def read_labels(tmp_path, text, name="label.txt", **options):
    (tmp_path / name).write_bytes(text.encode())
    return read_datasets([tmp_path], **options)


@pytest.mark.parametrize(
    "text",
    [LABELS, "\ufeff" + LABELS.replace("\n", "\r\n") + "\x1a", LABELS.replace("\n", " \n\n").replace(" 0 ", "\t0  ")],
)
def test_label_txt(tmp_path, text):
    first, none, last = read_labels(tmp_path, text)
    assert (first.name, none.boxes.shape) == ("a b.jpg", (0, 4))
    assert first.boxes.tolist() == [[10, 20, 40, 60], [1, 1, 6, 6]]
    assert first.landmarks[0].ravel().tolist() == list(range(1, 11))
    assert np.isnan(first.landmarks[1]).all()
    assert (first.ignored.tolist(), last.ignored.tolist()) == ([False, False], [False, True])


def test_the_last_number_is_a_score_only_with_ignore_below(tmp_path):
    first, _, last = read_labels(tmp_path, LABELS, ignore_below=0.5)
    assert (first.ignored.tolist(), last.ignored.tolist()) == ([False, True], [False, True])


@pytest.mark.parametrize(
    "text", ["# a\n1 2 3\n", "# a\n1 2 3 nan\n", "# a\n1,5 2,5 3,5 4,5\n", "\n1 2 3 4\n", "# a\n# a\n"]
)
def test_a_malformed_line_is_named(tmp_path, text):
    with pytest.raises(DataError, match=r"label\.txt, line 2"):
        read_labels(tmp_path, text)


def test_wider_with_its_row_of_zeros(tmp_path):
    text = "e/a.jpg\n0\n0 0 0 0 0 0 0 0 0 0 \ne/b.jpg\n2\n1 2 3 4 0 0 0 0 0 0\n1 2 3 4 0 0 0 1 0 0\n"
    empty, full = read_labels(tmp_path, text, "wider_face_train_bbx_gt.txt")
    assert (len(empty.boxes), full.boxes[0].tolist(), full.ignored.tolist()) == (0, [1, 2, 4, 6], [False, True])
    assert full.source == tmp_path / "WIDER_train/images/e/b.jpg"


def test_an_ellipse_becomes_the_box_around_it(tmp_path):
    (tmp_path / "FDDB-folds").mkdir()
    [image] = read_labels(tmp_path, "2002/a\n1\n30 20 1.570796 100 50  1\n", "FDDB-folds/FDDB-fold-01-ellipseList.txt")
    assert np.allclose(image.boxes, [[80, 20, 120, 80]])


def test_mtfl(tmp_path):
    (tmp_path / "testing.txt").write_text(" AFLW\\a.jpg 1 2 3 4 5 6 7 8 9 10 1 1 2 3\n \n")
    [portrait] = read_mtfl(tmp_path)
    assert (portrait.name, portrait.frontal, portrait.landmarks[1].tolist()) == ("AFLW/a.jpg", True, [1.5, 6.5])


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_fairface_ages_that_became_dates(tmp_path, separator):
    rows = ["File,Age,Gender,Race", "val/1.jpg,03-Sep,Male,Black", ",,,", "val/2.jpg,Oct-19,Female,White"]
    (tmp_path / "fairface_label_val.csv").write_text("\n".join(rows).replace(",", separator))
    assert [person.groups["age"] for person in read_fairface(tmp_path)] == ["3-9", "10-19"]


def test_the_split_depends_on_names_alone(tmp_path):
    images = read_labels(tmp_path, "".join(f"# {index}.jpg\n" for index in range(1000)))
    training, validation = split_train_validation(images, 0.1)
    assert 70 < len(validation) == 1000 - len(training) < 130
    assert split_train_validation(images[:500][::-1], 0.1)[1][::-1] == [p for p in validation if p in images[:500]]


def test_statistics(tmp_path):
    summary = DatasetStatistics.from_images(read_labels(tmp_path, LABELS)).summarize()
    assert [summary[key] for key in ("pictures", "faces", "ignored", "with_landmarks")] == [3, 3, 1, 1]
    assert (summary["min_side"]["p50"], summary["aspect"]["p50"]) == (5, 0.75)


def test_packs_keep_images_and_labels_together_within_their_size(labeled_dataset, tmp_path, cli):
    result = cli("pack", labeled_dataset, "-o", tmp_path / "packs", "--max-side", 128, "--megabytes", 0.02)
    assert len(result.json_lines) > 1
    assert max(line["bytes"] for line in result.json_lines) <= 20000
    packed = {image.name: image for image in read_datasets([tmp_path / "packs"])}
    for image in read_datasets([labeled_dataset]):
        scale_factor = len(read_image(packed[image.name].source)) / len(read_image(image.source))
        assert np.allclose(packed[image.name].boxes, image.boxes * scale_factor)
        assert np.allclose(packed[image.name].landmarks, image.landmarks * scale_factor)
    (tmp_path / "truncated.pack").write_bytes((tmp_path / "packs/001.pack").read_bytes()[:900])
    with pytest.raises(DataError, match=r"truncated\.pack"):
        read_datasets([tmp_path / "truncated.pack"])


@pytest.mark.parametrize("output_name", ["", "new/packs"])
def test_failed_packing_leaves_nothing(labeled_dataset, tmp_path, output_name):
    def compress_then_fail():
        yield from compress_images(read_datasets([labeled_dataset]), 64, 50)
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_packs(compress_then_fail(), tmp_path / output_name, 5000)
    assert not list(tmp_path.iterdir())
