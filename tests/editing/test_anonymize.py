"""Which faces `anonymize` and `anonymize_file` mask, and how they take their input and output."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image

from facespot import DataError, Detector, Faces, MaskingPolicy, OutputError, anonymize, anonymize_file, read_image
from facespot.editing.anonymize import find_faces_in_file
from facespot.editing.masks import MaskStyle
from facespot.imaging.frames import read_frames
from facespot.imaging.png import encode_16_bit_png

FACE_CENTER = np.s_[45:80, 95:130]
FACES = Faces([[89, 31, 136, 89]], [1], image_size=(256, 160))


def encode_image(image, format_name, **options):
    output = io.BytesIO()
    image.save(output, format_name, **options)
    return output.getvalue()


def anonymize_content(content, **options):
    output = io.BytesIO()
    anonymize_file(content, output, **options)
    return read_frames(output.getvalue()).frames[0]


@pytest.mark.parametrize("rotation_count", range(4))
def test_face_is_masked_at_any_rotation(photo, rotation_count):
    pixels = np.rot90(np.array(photo), rotation_count)
    assert not np.rot90(anonymize(pixels), -rotation_count)[FACE_CENTER].any()
    assert np.array_equal(np.rot90(pixels, -rotation_count), photo)


def test_small_face_in_wide_image_is_masked(astronaut):
    pixels = np.full((128, 5000, 3), 90, np.uint8)
    pixels[:, 4000:4128] = astronaut.image.resize((128, 128))
    assert not anonymize(pixels)[22:40, 4048:4064].any()


@pytest.mark.parametrize("fourth_channel", [None, 0, 255])
def test_bgr_array_keeps_channel_order(photo, fourth_channel):
    pixels = np.asarray(photo)[..., ::-1]
    if fourth_channel is not None:
        pixels = np.dstack([pixels, np.full((160, 256), fourth_channel, np.uint8)])
    result = anonymize(pixels, style=MaskStyle(color="red"), bgr=True)
    assert (result[FACE_CENTER][..., :3] == (0, 0, 255)).all()
    assert np.array_equal(result[140:], pixels[140:])


def test_faces_from_resized_copy_are_rescaled(photo):
    assert not anonymize(photo.resize((768, 480)), FACES)[93:267, 267:408].any()
    for image in (photo.crop((0, 0, 200, 160)), photo.transpose(Image.Transpose.ROTATE_90)):
        with pytest.raises(DataError, match="256 x 160"):
            anonymize(image, FACES)


@pytest.mark.parametrize("box", [[np.nan, 31, 136, 89], [89, 31, 47, 58]])
def test_invalid_box_is_rejected(photo, box):
    with pytest.raises(DataError, match="x1 <= x2"):
        anonymize(photo, Faces([box], [1]))


def test_method_and_margin_override_style(photo):
    result = anonymize(photo, FACES, style=MaskStyle("blur", color="red"), method="fill", margin=0)
    assert (result == (255, 0, 0)).all(axis=2).sum() == 47 * 58


def test_detector_supplies_model_but_not_settings(photo):
    content = encode_image(photo, "PNG")
    expected = anonymize_file(content, io.BytesIO(), policy=MaskingPolicy(Detector()))
    assert len(expected[0])
    assert anonymize_file(content, io.BytesIO(), detector=Detector(threshold=1, max_side=32)) == expected


def test_find_faces_in_file_returns_masked_faces_and_candidates(photo):
    content = encode_image(photo, "PNG")
    [faces] = find_faces_in_file(content)
    assert [faces] == anonymize_file(content, io.BytesIO())
    policy = MaskingPolicy(threshold=min(1, float(faces.scores[0]) + 0.05))
    assert not len(find_faces_in_file(content, policy)[0])
    assert len(find_faces_in_file(content, policy, candidates=True)[0])


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (4, 0), (16, 0), (1, 30_000), (2, 9_000)])
def test_face_is_masked_at_real_bit_depth(photo, scale, offset):
    samples = np.asarray(photo) * np.uint16(scale) + np.uint16(offset)
    for content in (encode_16_bit_png(samples), encode_image(Image.fromarray(samples[..., 1]), "PNG")):
        pixels = anonymize_content(content).pixels
        assert pixels.dtype == np.uint16
        assert not pixels[FACE_CENTER].any()


@pytest.mark.parametrize(("scale", "offset"), [(1 / 220, 0), (1e-6, 0), (1 / 255, -1), (1e4, 0)])
def test_face_is_masked_in_any_float_range(photo, scale, offset):
    tifffile.imwrite(tiff := io.BytesIO(), np.asarray(photo.convert("L"), np.float32) * scale + offset)
    assert not anonymize_content(tiff.getvalue()).pixels[FACE_CENTER].any()


@pytest.mark.parametrize("storage", ["JPEG", "PNG", "TIFF", "BMP", "PNG ratio", "JPEG ratio", "JPEG rotated"])
def test_face_with_non_square_pixels_is_masked(photo, storage):
    stored = photo.resize((256, 40))
    options = {"dpi": (200, 50)}
    if storage == "JPEG rotated":
        stored = stored.transpose(Image.Transpose.ROTATE_90)
        options = {"dpi": (50, 200), "exif": Image.Exif()}
        options["exif"][274] = 6
    content = encode_image(stored, storage.split()[0], **options)
    if storage == "JPEG ratio":
        content = content[:13] + b"\0" + content[14:]
    elif storage == "PNG ratio":
        content = encode_16_bit_png(np.asarray(stored) * np.uint16(257), [(b"pHYs", struct.pack(">IIB", 4, 1, 0))])
    frame = anonymize_content(content)
    assert frame.pixels[12:20, 95:130].max() < 30
    assert frame.dpi[0] / frame.dpi[1] == pytest.approx(4, rel=0.01)


@pytest.mark.parametrize("ink", [0, 255])
def test_face_in_alpha_channel_is_masked(photo, ink):
    pixels = np.full((160, 256, 4), ink, np.uint8)
    pixels[..., 3] = np.asarray(photo.convert("L")) ^ (255 - ink)
    for faces in (None, FACES):
        assert (anonymize(pixels, faces)[FACE_CENTER] == (0, 0, 0, 255)).all()
    assert np.abs(np.diff(anonymize(pixels, FACES, method="blur")[FACE_CENTER].astype(int), axis=1)).max() < 10


def test_alpha_gradient_is_kept(photo):
    pixels = np.dstack([photo, np.tile(np.arange(256, dtype=np.uint8), (160, 1))])
    for source in (pixels, Image.fromarray(pixels)):
        result = anonymize(source)
        assert np.array_equal(result[..., 3], pixels[..., 3])
        assert not result[FACE_CENTER][..., :3].any()


def test_bytes_and_file_objects_give_same_copy_as_paths(photo, tmp_path):
    photo.save(source := tmp_path / "a.jpg")
    anonymize_file(source, tmp_path / "b.jpg", faces=FACES)
    with source.open("rb") as file:
        for upload in (source.read_bytes(), file, file):
            anonymize_file(upload, output := io.BytesIO(), faces=FACES)
            assert output.getvalue() == (tmp_path / "b.jpg").read_bytes()
    anonymize_file(source, output := io.BytesIO(), faces=FACES, format="PNG")
    assert Image.open(output).format == "PNG"


def test_failure_writes_nothing_to_file_object(photo):
    content = encode_image(photo, "PNG")
    output = io.BytesIO()
    for options in ({"faces": [FACES, FACES]}, {"format": "xyz"}, {"quality": 0}):
        with pytest.raises((ValueError, OutputError), match=next(iter(options))):
            anonymize_file(content, output, **options)
    assert not output.getvalue()


def test_source_and_existing_files_are_not_overwritten(photo, tmp_path):
    photo.save(source := tmp_path / "a.png")
    (tmp_path / "link.png").hardlink_to(source)
    (tmp_path / "old.png").write_text("old")
    for name, overwrite in (("a.png", True), ("link.png", True), ("old.png", False)):
        with pytest.raises(OutputError):
            anonymize_file(source, tmp_path / name, overwrite=overwrite)
    with source.open("r+b") as file:
        for target in (source, file):
            with pytest.raises(OutputError):
                anonymize_file(file, target, overwrite=True)
    assert np.array_equal(read_image(source), photo)
    assert (tmp_path / "old.png").read_text() == "old"
