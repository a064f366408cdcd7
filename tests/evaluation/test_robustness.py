"""The robustness report and its synthetic images."""

import numpy as np
import pytest
from PIL import Image

from facespot.datasets.formats.mtfl import Portrait
from facespot.evaluation.robustness.synthesis import CONDITIONS, render_portrait, simulate_scan


@pytest.mark.parametrize(("face_size", "roll"), [(60, 0), (96, 45), (300, -90)])
def test_render_portrait_transforms_pixels_and_landmarks_equally(tmp_path, astronaut, face_size, roll):
    dot = np.zeros((512, 512), np.uint8)
    dot[98:104, 201:207] = 255
    Image.fromarray(dot).save(tmp_path / "dot.png")
    image, landmarks = render_portrait(
        Portrait("", tmp_path / "dot.png", astronaut.landmarks, True), 320, face_size, roll
    )
    eye_vector = (landmarks[1] - landmarks[0]) @ [1, 1j]
    assert (abs(eye_vector), np.angle(eye_vector, deg=True)) == pytest.approx((0.42 * face_size, roll))
    dot_center = np.argwhere(np.asarray(image)[..., 0] > 200).mean(axis=0)[::-1] + 0.5
    assert dot_center == pytest.approx(landmarks[0], abs=1)


def test_scan_is_grayscale_with_low_contrast_and_noise():
    rng = np.random.default_rng(0)
    black, white = (simulate_scan(Image.new("RGB", (99, 99), color), 32, rng) for color in ("black", "white"))
    assert black.mode == "L"
    assert np.mean(white) - np.mean(black) == pytest.approx(0.6 * 255, abs=1)
    assert np.std(black) == pytest.approx(6, abs=0.3)


def test_each_condition_has_its_defining_property():
    def apply_condition(name):
        return np.asarray(
            CONDITIONS[name](Image.new("RGB", (320, 320), (120,) * 3), 96, np.random.default_rng(1)), float
        )

    backlit = apply_condition("backlit")
    assert backlit[160, 160].max() < 50 < 220 < backlit[10, 10].min()
    channel_means = apply_condition("colored_light").mean(axis=(0, 1))
    assert channel_means.max() > 10 * channel_means.min()
    assert 0.05 < (apply_condition("fence") > 170).mean() < 0.2
    assert 0.2 < (np.ptp(apply_condition("id_pattern"), axis=2) > 15).mean() < 0.4
    assert apply_condition("dark").mean() < 12
    dithered = apply_condition("dithered")
    assert dithered.mean() == pytest.approx(120, abs=4)
    assert dithered.std() > 20


def test_report_has_every_section(tmp_path, astronaut, cli):
    for directory in ("mtfl", "fairface", "train/images", "wider/WIDER_val/images"):
        (tmp_path / directory).mkdir(parents=True)
    astronaut.image.crop((125, 20, 325, 220)).save(tmp_path / "mtfl/a.png")
    landmarks = " ".join(map(str, (astronaut.landmarks - (125, 20)).T.ravel()))
    (tmp_path / "mtfl/testing.txt").write_text(f"a.png {landmarks} 2 1 2 3\n")
    for directory in ("fairface", "train/images"):
        astronaut.image.crop((165, 60, 285, 180)).save(tmp_path / directory / "face.png")
        Image.new("RGB", (99, 99)).save(tmp_path / directory / "blank.png")
    (tmp_path / "fairface/fairface_label_val.csv").write_text("file,age,gender,race\nface.png,1,f,x\nblank.png,1,f,y\n")
    (tmp_path / "train/no_faces_holdout.txt").write_text("face.png\nblank.png\nblank.png\nblank.png\n")
    astronaut.image.save(tmp_path / "wider/WIDER_val/images/a.jpg")
    # The real face as a profile; an occluded profile where there is none; a profile under 32 px.
    rows = ["178 62 94 116 0 0 0 0 0 1", "400 400 50 50 0 0 0 0 2 1", "10 400 9 9 0 0 0 0 0 1"]
    (tmp_path / "wider/wider_face_val_bbx_gt.txt").write_text("\n".join(["a.jpg", "3", *rows]))

    [report] = cli("evaluate", "robustness", tmp_path, "--json", "--plot", tmp_path / "plot.png").json_lines
    assert report["false_alarms_per_100"] == 25
    assert report["by_group"] == {"race": {"x": 1, "y": 0}, "gender": {"f": 0.5}, "age": {"1": 0.5}}
    for row in (report["by_size"]["64"], report["by_roll"]["15"], report["grey_scans"]["64"]):
        assert row["recall"] == row["usable_landmarks"] == 1
        assert 0 < row["landmark_error"] < 0.15
    assert report["grey_scans"]["64"] != report["by_size"]["64"]
    assert report["by_condition"]["unchanged"] == report["by_roll"]["0"] != report["by_condition"]["fence"]
    assert report["by_attribute"] == {"profile": {"recall": 0.5, "faces": 2}, "occluded": {"recall": 0, "faces": 1}}
    assert Image.open(tmp_path / "plot.png").width > 1000
    table = cli("evaluate", "robustness", tmp_path, "--sections", "by_attribute").stdout
    assert "profile" in table
    assert "by size" not in table
    assert cli("evaluate", "robustness", tmp_path, "--sections", "typo").exit_code == 2
