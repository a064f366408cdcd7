import io
import os
import struct
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageFile, PngImagePlugin

from facespot import ImageError, read_image
from facespot.detection.boxes import compute_iou
from facespot.imaging.frames import read_frames
from facespot.imaging.png import encode_16_bit_png
from facespot.imaging.read import decode_image, read_size

# The transposition that stores an upright image under each EXIF orientation.
TRANSPOSITIONS = {2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_90"}
TRANSPOSITIONS |= {7: "TRANSVERSE", 8: "ROTATE_270"}
JPEG_VARIANTS = [{}, {"optimize": True}, {"progressive": True}, {"restart_marker_rows": 1}]


def encode_image(image, format_name, **options):
    output = io.BytesIO()
    if format_name == "HEIF":
        pillow_heif.from_pillow(image).save(output)
    else:
        image.save(output, format_name, **options)
    return output.getvalue()


def compute_mean_error(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(int) - second).mean()


def create_header(format_name, width, height):
    content = bytearray(encode_image(Image.new("L", (1, 1)), format_name))
    if format_name == "BMP":
        struct.pack_into("<II", content, 18, width, height)
    else:
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, height, width)
    return bytes(content)


@pytest.fixture(scope="module")
def thumbnail(astronaut):
    return astronaut.image.resize((96, 64))


@pytest.mark.parametrize(
    ("format_name", "mode"),
    [(format_name, "RGB") for format_name in ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "PPM")]
    + [("GIF", "P"), ("PNG", "P"), ("PNG", "RGBA"), ("PNG", "LA"), ("JPEG", "L"), ("JPEG", "CMYK"), ("TIFF", "CMYK")],
)
def test_read_image_identifies_format_by_content(thumbnail, tmp_path, format_name, mode):
    image = thumbnail.convert(mode)
    path = tmp_path / "ünï côde, 'x'.DAT"
    path.write_bytes(encode_image(image, format_name))
    pixels = read_image(path)
    assert pixels.dtype == np.uint8
    assert pixels.flags.writeable
    assert compute_mean_error(pixels, np.asarray(image.convert("RGB"))) < 9


@pytest.mark.parametrize(("scale", "dtype"), [(257, "u2"), (16, "u2"), (4, "u2"), (1, "i4"), (1 / 255, "f4")])
def test_gray_is_scaled_from_its_real_bit_depth(thumbnail, scale, dtype):
    gray = np.asarray(thumbnail.convert("L"))
    content = encode_image(Image.fromarray((gray.astype(float) * scale).astype(dtype)), "TIFF")
    assert compute_mean_error(read_image(content)[..., 0], gray) < 1


@pytest.mark.parametrize("scale", [257, 16, 4, 1])
def test_16_bit_color_is_scaled_from_its_real_bit_depth(thumbnail, scale):
    samples = np.asarray(thumbnail) * np.uint16(scale)
    tifffile.imwrite(tiff := io.BytesIO(), samples)
    for source in (samples, encode_16_bit_png(samples), encode_16_bit_png(samples, compress_level=6), tiff.getvalue()):
        assert np.array_equal(read_image(source), thumbnail)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", TRANSPOSITIONS)
def test_exif_orientation_is_applied(thumbnail, format_name, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    stored = thumbnail.transpose(Image.Transpose[TRANSPOSITIONS[orientation]])
    content = encode_image(stored, format_name, exif=exif, **({} if format_name == "TIFF" else {"quality": 95}))
    assert read_size(content) == decode_image(content, 24)[1:] == thumbnail.size
    for source in (content, Image.open(io.BytesIO(content))):
        assert compute_mean_error(read_image(source), np.asarray(thumbnail)) < 7


def test_read_size_finds_orientation_after_png_data_without_decoding(thumbnail, monkeypatch):
    exif = Image.Exif()
    exif[274] = 6
    content = encode_image(thumbnail, "PNG", exif=exif)
    exif_start = content.index(b"eXIf") - 4
    data_start = content.index(b"IDAT") - 4
    reordered = content[:exif_start] + content[data_start:-12] + content[exif_start:data_start] + content[-12:]
    assert read_image(reordered).shape == (96, 64, 3)
    monkeypatch.delattr(ImageFile.ImageFile, "load_prepare")
    assert read_size(reordered) == (64, 96)
    assert read_size(encode_image(thumbnail, "PNG")) == (96, 64)


def test_decode_image_downscales_jpeg_but_not_callers_image(astronaut):
    assert decode_image(astronaut.path, 128).pixels.shape == (128, 128, 3)
    with Image.open(astronaut.path) as image:
        decode_image(image, 128)
        assert image.size == (512, 512)


def test_file_object_can_be_read_repeatedly_and_keeps_its_position(thumbnail):
    content = encode_image(thumbnail, "PNG")
    for prefix, position in ((b"", 0), (b"", 20), (b"", len(content)), (b"prefix", 6)):
        file = io.BytesIO(prefix + content)
        file.seek(position)
        assert read_size(file) == thumbnail.size
        assert np.array_equal(read_image(file), thumbnail)
        assert file.tell() == position


def test_consumed_stream_is_reported(thumbnail):
    read_descriptor, write_descriptor = os.pipe()
    with os.fdopen(write_descriptor, "wb") as writer:
        writer.write(encode_image(thumbnail, "JPEG"))
    with os.fdopen(read_descriptor, "rb") as stream:
        assert read_size(stream) == thumbnail.size
        with pytest.raises(ImageError, match="already read"):
            read_image(stream)


@pytest.mark.parametrize(
    "array", [np.zeros((8, 8, 3), "f4"), np.zeros((3, 8, 8), "u1"), np.zeros((1, 8, 8, 3), "u1"), np.zeros((8, 8), int)]
)
def test_ambiguous_array_error_names_shape_and_type(array):
    with pytest.raises(ImageError) as error:
        read_image(array)
    assert str(array.shape) in str(error.value)
    assert str(array.dtype) in str(error.value)


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"])
def test_truncated_file_error_names_the_file(thumbnail, tmp_path, format_name):
    content = encode_image(thumbnail, format_name)
    (tmp_path / "truncated").write_bytes(content[: len(content) * 2 // 3])
    with pytest.raises(ImageError, match="truncated: "):
        read_image(tmp_path / "truncated")


@pytest.mark.parametrize(
    ("format_name", "options"),
    [("JPEG", options) for options in JPEG_VARIANTS] + [(name, {}) for name in ("PNG", "WEBP", "AVIF", "HEIF", "GIF")],
)
def test_zeroed_data_is_rejected_but_trailing_padding_is_not(astronaut, format_name, options):
    content = encode_image(astronaut.image.resize((256, 256)), format_name, **options)
    assert np.array_equal(read_image(content + bytes(1000)), read_image(content))
    start = len(content) // 2
    for end in (start + 1024, len(content)):
        with pytest.raises(ImageError):
            read_image(content[:start] + bytes(end - start) + content[end:])


@pytest.mark.parametrize("options", JPEG_VARIANTS)
def test_jpeg_needs_all_its_data_but_not_its_end_marker(thumbnail, options):
    content = encode_image(thumbnail, "JPEG", **options)
    for variant in (content[:-1], content[:-2], content[:-2] + bytes(500), content[:-2] + bytes(500) + content[-2:]):
        assert np.array_equal(read_image(variant), read_image(content))
    with pytest.raises(ImageError, match="ends early"):
        read_image(content[:-60])


def test_truncated_jpeg_with_appended_end_marker_is_rejected(thumbnail):
    content = encode_image(thumbnail, "JPEG", restart_marker_rows=1)
    for length in (len(content) * 2 // 3, content.rindex(b"\xff\xd1")):
        with pytest.raises(ImageError, match="ends early"):
            read_image(content[:length] + b"\xff\xd9")


@pytest.mark.parametrize("options", JPEG_VARIANTS)
@pytest.mark.parametrize("value", [0, 128, 255])
def test_flat_jpeg_is_not_taken_for_missing_data(options, value):
    content = encode_image(Image.new("RGB", (640, 640), (value,) * 3), "JPEG", **options)
    assert (read_image(content) == value).all()


def test_animation_truncated_between_frames_is_rejected(thumbnail):
    frames = [thumbnail.rotate(angle) for angle in (10, 20)]
    for format_name, frame_start in (("GIF", b"\x21\xf9\x04"), ("PNG", b"\0\0\0\x1afcTL")):
        content = encode_image(thumbnail, format_name, save_all=True, append_images=frames, duration=50)
        assert len(read_frames(content).frames) == 3
        with pytest.raises(ImageError, match="truncated"):
            read_frames(content[: content.rindex(frame_start)])


@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize("exif", [b"not EXIF data", b"Exif\0\0not TIFF data", b"Exif\0\0II"])
def test_corrupt_exif_is_ignored(thumbnail, format_name, exif):
    content = encode_image(thumbnail, format_name, exif=exif)
    assert np.array_equal(read_image(content), read_image(encode_image(thumbnail, format_name)))
    assert read_frames(content, keep_exif=True).exif == b""


def test_png_with_large_or_corrupt_metadata_is_read(thumbnail):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", "x" * 2_000_000, zip=True)
    chunks.add_text("Comment", "a comment")
    chunks.add(b"gAMA", b"\0")
    content = encode_image(thumbnail, "PNG", pnginfo=chunks, icc_profile=bytes(2_000_000))
    for variant in (content, content.replace(b"a comment", b"A COMMENT"), content[:-12], content[:-16]):
        assert np.array_equal(read_image(variant), thumbnail)


def test_missing_empty_and_unsupported_file_errors_name_the_file(tmp_path):
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "directory.jpg").mkdir()
    for name in ("missing.jpg", "empty.jpg", "text.jpg", "directory.jpg"):
        with pytest.raises(ImageError, match=name):
            read_image(tmp_path / name)


def test_heic_without_extra_says_how_to_install_it(thumbnail, monkeypatch):
    content = encode_image(thumbnail, "HEIF")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(ImageError, match=r"pip install .*\[heic\]"):
        read_image(content)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", ["BMP", "JPEG"])
def test_pixel_limit_admits_200_megapixels_and_is_checked_from_header(format_name):
    assert read_size(create_header(format_name, 16320, 12240)) == (16320, 12240)
    with pytest.raises(ImageError, match="20000 x 20000 pixels"):
        read_image(create_header(format_name, 20000, 20000))


def test_side_limit_is_checked_from_header():
    assert read_size(create_header("BMP", 250_000, 1)) == (250_000, 1)
    for source in (create_header("BMP", 250_001, 1), create_header("BMP", 1, 250_001), np.zeros((1, 250_001), "u1")):
        with pytest.raises(ImageError, match="250,000 a side"):
            read_image(source)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "BMP", "PPM", "HEIF"])
def test_pillows_pixel_limit_does_not_apply_to_photo_formats(thumbnail, monkeypatch, format_name):
    content = encode_image(thumbnail, format_name)
    expected = read_image(content)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    assert np.array_equal(read_image(content), expected)
    assert np.array_equal(read_frames(content).frames[0].pixels, expected)


@pytest.mark.parametrize("format_name", ["TIFF", "AVIF"])
def test_error_names_pillows_pixel_limit_where_it_applies(thumbnail, monkeypatch, format_name):
    content = encode_image(thumbnail, format_name)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(ImageError, match="MAX_IMAGE_PIXELS is 100"):
        read_image(content)


def test_import_and_detection_leave_pillow_unchanged(astronaut):
    script = (
        "import sys; from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin\n"
        "modules = Image, ImageFile, JpegImagePlugin, PngImagePlugin\n"
        "before = [dict(vars(module)) for module in modules], dict(Image.OPEN)\n"
        "import facespot; facespot.detect(sys.argv[1])\n"
        "assert before == ([vars(module) for module in modules], Image.OPEN)"
    )
    subprocess.run([sys.executable, "-c", script, astronaut.path], check=True)


def test_other_projects_files_are_read_upright(samples):
    paths = [path for path in (samples / "formats").glob("*/*") if not path.name.startswith("LICENSE")]
    assert len(paths) > 30
    for path in paths:
        assert read_image(path).shape == (*read_size(path)[::-1], 3)
    upright = decode_image(samples / "formats/exif/Portrait_1.jpg", 200).pixels
    for orientation in range(9):
        pixels = decode_image(samples / f"formats/exif/Portrait_{orientation}.jpg", 200).pixels
        assert compute_mean_error(pixels, upright) < 4


def test_same_face_is_detected_in_every_format(samples, detector):
    boxes = [detector.detect(path)[0].boxes for path in (samples / "formats/pillow").glob("hopper*")]
    assert len(boxes) == 8
    assert compute_iou(np.concatenate(boxes), boxes[0]).min() > 0.8


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((3, 8, 8), {"photometric": "rgb", "planarconfig": "separate"}, "channel by channel"),
        ((8, 8), {"photometric": "miniswhite"}, "white as zero"),
        ((8, 8), {"subfiletype": 1}, "only a preview"),
    ],
)
def test_tiff_that_pillow_misreads_is_rejected(tmp_path, shape, options, message):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros(shape, np.uint16), **options)
    with pytest.raises(ImageError, match=message):
        read_image(tmp_path / "a.tif")
