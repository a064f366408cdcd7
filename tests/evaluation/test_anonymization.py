"""The anonymisation measures, on outputs whose true masks are known."""

import io
import shutil

import av
import numpy as np
import pytest
from PIL import Image, ImageFilter

from facespot.evaluation.anonymization.estimation import estimate_mask
from facespot.evaluation.anonymization.scoring import ReferenceFaces, score_mask

FACE_MASK = np.s_[50:190, 165:285]
FALSE_MASK = np.s_[300:340, 100:140]


def encode_jpeg(pixels, quality):
    Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(content))


def fill_regions(pixels, *regions, color=0):
    pixels = pixels.copy()
    for region in regions:
        pixels[region] = color
    return pixels


def write_video(path, frames, frame_rate=25):
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", frame_rate, {"preset": "ultrafast", "crf": "26"})
        for index, pixels in enumerate(frames):
            if index == 0:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


@pytest.mark.parametrize("color", [(0, 0, 0), (255, 255, 255), (0, 200, 0)])
@pytest.mark.parametrize("quality", [30, 90])
def test_fill_is_located_through_jpeg_noise(astronaut, color, quality):
    expected = fill_regions(np.zeros((512, 512), bool), FACE_MASK, FALSE_MASK, color=True)
    output = encode_jpeg(fill_regions(astronaut.pixels, FACE_MASK, FALSE_MASK, color=color), quality)
    assert (estimate_mask(astronaut.pixels, output) != expected).sum() < 0.03 * expected.sum()


@pytest.mark.parametrize("brightness", [1, 0.08])
def test_reencoding_alone_gives_no_mask(astronaut, brightness):
    pixels = (astronaut.pixels * brightness).astype(np.uint8)
    assert not estimate_mask(pixels, encode_jpeg(pixels, 30)).any()


def test_black_pixels_count_only_inside_a_mask(astronaut):
    original = fill_regions(astronaut.pixels, np.s_[110:125], np.s_[190:260])  # through the mask, and adjacent to it
    mask = estimate_mask(original, encode_jpeg(fill_regions(original, FACE_MASK), 75))
    assert mask[52:170, 167:283].all()
    assert mask.sum() < 1.03 * 140 * 120


def test_mask_on_a_dark_face_is_located(astronaut):
    original = (astronaut.pixels * 0.08).astype(np.uint8)
    assert estimate_mask(original, encode_jpeg(fill_regions(original, FACE_MASK), 75))[80:160, 192:258].all()


def test_blur_is_located(astronaut):
    blurred = np.asarray(astronaut.image.filter(ImageFilter.GaussianBlur(15)))
    mask = estimate_mask(
        astronaut.pixels, encode_jpeg(fill_regions(astronaut.pixels, FACE_MASK, color=blurred[FACE_MASK]), 75)
    )
    assert mask[80:160, 192:258].all()
    assert mask.sum() < 1.1 * 140 * 120


def test_score_mask_applies_the_definitions():
    boxes = np.array([[20.0, 20, 40, 40], [100, 20, 120, 40], [170, 80, 172, 82]])
    regions = (
        np.s_[23:37, 23:36],  # 13 of the core's 14 columns: masked
        np.s_[23:37, 103:115],  # 12 of 14: exposed
        np.s_[80:82, 170:172],  # on a face that is not required
        np.s_[20:30, 50:60],  # false, and half of it outside the first face's 50 px square
    )
    mask = fill_regions(np.zeros((100, 200), bool), *regions, color=True)
    score = score_mask(mask, ReferenceFaces(boxes, np.array([True, True, False])))
    assert (score.face_count, score.exposed_boxes.tolist(), score.false_mask_count) == (2, [[100, 20, 120, 40]], 1)
    assert score.false_mask_area_ratio == 50 / 20000


def test_directories_are_scored_against_labels_or_no_faces(astronaut, tmp_path, cli):
    for directory in ("images", "output"):
        (tmp_path / directory).mkdir()
    for name in "abc":
        shutil.copy(astronaut.path, tmp_path / f"images/{name}.jpg")
    (tmp_path / "label.txt").write_text("".join(f"# {name}.jpg\n178 62 94 116\n" for name in "abc"))
    Image.fromarray(fill_regions(astronaut.pixels, FACE_MASK, FALSE_MASK)).save(tmp_path / "output/a.png")
    astronaut.image.save(tmp_path / "output/b_anonymized.jpg", quality=50)
    command = ("evaluate", "anonymization", tmp_path / "images", "--anonymized", tmp_path / "output")
    assert cli(*command).exit_code == 2
    assert "1 of 3 images have no copy" in cli(*command, "--no-faces").stderr

    [report] = cli(*command, "--labels", tmp_path, "--subset", "--details", "--json").json_lines
    assert (report["mask_recall"], report["false_masks_per_image"], report["subset"]) == (0.5, 0.5, True)
    assert [row["exposed_boxes"] for row in report["details"]] == [[], [[178, 62, 272, 178]]]
    [report] = cli(*command, "--no-faces", "--subset", "--json").json_lines
    assert (report["mask_recall"], report["masked_image_fraction"], report["false_masks_per_image"]) == (None, 0.5, 1)
    assert "0.5000" in cli(*command, "--no-faces", "--subset").stdout


def test_video_is_scored_against_a_model_or_its_saved_detections(astronaut, tmp_path, cli):
    pixels = astronaut.pixels[:360]
    frames = [fill_regions(pixels, FACE_MASK), pixels, fill_regions(pixels, FACE_MASK, np.s_[290:350, 100:160])]
    write_video(tmp_path / "original.mp4", [pixels] * 3)
    write_video(tmp_path / "output.mp4", [np.asarray(Image.fromarray(frame).resize((512, 368))) for frame in frames])
    write_video(tmp_path / "short.mp4", frames[:2])
    write_video(tmp_path / "resampled.mp4", [frame for frame in frames for _ in range(2)], 50)
    command = ("evaluate", "anonymization", tmp_path / "original.mp4", "--json", "--anonymized")
    [report] = cli(*command, tmp_path / "output.mp4", "--model", "default", "--save", tmp_path / "saved").json_lines
    assert (report["images"], report["faces"], report["exposed_faces"], report["worst_image"]) == (3, 3, 1, "2")
    assert cli(*command, tmp_path / "output.mp4", "--detections", tmp_path / "saved").json_lines == [report]
    assert (
        "has no frame at 0.08 seconds"
        in cli(*command, tmp_path / "short.mp4", "--detections", tmp_path / "saved").stderr
    )
    [report] = cli(*command, tmp_path / "resampled.mp4", "--detections", tmp_path / "saved").json_lines
    assert (report["images"], report["exposed_faces"], report["worst_image"]) == (3, 1, "2")
