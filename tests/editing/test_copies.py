"""What `anonymize_file` keeps and drops of a file. The faces are given, so no model runs."""

import io
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageSequence

from facespot import Faces, FacespotError, OutputError, anonymize_file, read_image
from facespot.editing.masks import MaskStyle
from facespot.imaging.frames import read_frames
from facespot.imaging.png import encode_16_bit_png
from facespot.imaging.read import read_visible_image

FACES = Faces([[80, 20, 144, 100]], [1])
MASK = np.s_[20:100, 80:144]
FACE_CENTER = np.s_[45:80, 95:130]
IS_UNMASKED = np.ones((160, 256), bool)
IS_UNMASKED[MASK] = False


def encode_image(image, format_name, **options):
    output = io.BytesIO()
    image.save(output, format_name, **options)
    return output.getvalue()


def create_copy(content, **options):
    output = io.BytesIO()
    anonymize_file(content, output, **{"faces": [FACES] * len(read_frames(content).frames), "margin": 0, **options})
    return output.getvalue()


def open_content(content):
    return Image.open(io.BytesIO(content))


@pytest.mark.parametrize("method", ["fill", "blur"])
@pytest.mark.parametrize(
    ("format_name", "mode"),
    [("PNG", mode) for mode in ("RGB", "RGBA", "L", "LA", "P", "I;16", "1")]
    + [("TIFF", mode) for mode in ("CMYK", "RGBA", "P", "1")]
    + [("BMP", "RGB"), ("BMP", "P"), ("WEBP", "RGBA"), ("GIF", "P"), ("PPM", "1")],
)
def test_lossless_format_changes_only_under_masks(photo, format_name, mode, method):
    image = Image.fromarray(np.asarray(photo.convert("L")) * np.uint16(257)) if mode == "I;16" else photo.convert(mode)
    if mode.endswith("A"):
        image.putalpha(Image.linear_gradient("L").resize(image.size).point(lambda value: max(value, 1)))
    content = encode_image(image, format_name, lossless=True)
    files = [open_content(content), open_content(create_copy(content, method=method))]
    assert files[1].mode == mode
    before, after = (np.atleast_3d(file.convert("RGBA") if mode == "P" else file) for file in files)
    assert np.array_equal(before[IS_UNMASKED], after[IS_UNMASKED])
    assert (before[FACE_CENTER] != after[FACE_CENTER]).any(axis=2).mean() > (0.3 if mode == "1" else 0.6)
    if mode.endswith("A"):
        assert np.array_equal(before[..., -1], after[..., -1])


@pytest.mark.parametrize(("format_name", "mode"), [("GIF", "P"), ("PNG", "P"), ("TIFF", "CMYK"), ("JPEG", "CMYK")])
def test_fill_color_is_exact_in_palette_and_cmyk(photo, format_name, mode):
    copy = create_copy(encode_image(photo.convert(mode), format_name), style=MaskStyle(color=(0, 200, 0)))
    assert np.abs(read_image(copy)[FACE_CENTER] - (0, 200, 0)).max() <= 2


@pytest.mark.parametrize(("format_name", "mode"), [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("TIFF", "RGBA")])
def test_colors_under_transparency_are_not_copied(photo, format_name, mode):
    image = photo.convert(mode)
    image.putalpha(Image.fromarray(np.tile(np.arange(256) < 200, (160, 1))).convert("L"))
    content = encode_image(image, format_name, lossless=True, exact=True)
    assert read_image(content)[:, 200:].std() > 10
    assert not read_frames(create_copy(content)).frames[0].pixels[:, 200:].any()
    assert read_image(create_copy(content, format="jpg"))[:, 208:].min() > 250


def test_transparent_palette_colors_are_not_copied(photo):
    content = encode_image(photo.quantize(64), "PNG", transparency=bytes(32) + b"\xff" * 32)
    before, after = (np.asarray(open_content(file).convert("RGBA")) for file in (content, create_copy(content)))
    assert np.array_equal(after[IS_UNMASKED], (before * (before[..., 3:] > 0))[IS_UNMASKED])
    assert (after[MASK] == (0, 0, 0, 255)).all()


@pytest.mark.parametrize("storage", ["png", "tiff", "zlib"])
def test_16_bit_color_stays_16_bit(photo, storage):
    import cv2

    samples = np.asarray(photo) * np.uint16(256) + np.random.default_rng(0).integers(0, 256, (160, 256, 3), np.uint16)
    tifffile.imwrite(tiff := io.BytesIO(), samples, compression="zlib" if storage == "zlib" else None)
    copy = create_copy(encode_16_bit_png(samples) if storage == "png" else tiff.getvalue())
    after = cv2.imdecode(np.frombuffer(copy, np.uint8), cv2.IMREAD_UNCHANGED)[..., ::-1]
    assert np.array_equal(after[IS_UNMASKED], samples[IS_UNMASKED])
    assert not after[MASK].any()


@pytest.mark.parametrize("format_name", ["GIF", "PNG", "WEBP", "TIFF", "AVIF"])
def test_every_frame_is_masked_and_keeps_its_duration(photo, format_name):
    offsets = (0, 40, 80)
    first, *others = (photo.transform(photo.size, Image.Transform.AFFINE, (1, 0, -x, 0, 1, 0)) for x in offsets)
    content = encode_image(first, format_name, save_all=True, append_images=others, duration=[50, 80, 120], loop=2)
    copy = create_copy(content, faces=[Faces(FACES.boxes + np.array([x, 0, x, 0]), [1]) for x in offsets])
    for offset, frame in zip(offsets, ImageSequence.Iterator(open_content(copy)), strict=True):
        assert np.roll(frame.convert("L"), -offset, axis=1)[FACE_CENTER].max() < 30
    expected_durations = [0] * 3 if format_name == "TIFF" else [50, 80, 120]
    assert [frame.duration for frame in read_frames(copy).frames] == expected_durations
    with pytest.raises(OutputError, match="3 frames"):
        create_copy(content, format="jpg")


def test_tiff_pages_keep_their_own_mode_and_resolution(photo):
    second_page = photo.convert("1")
    second_page.encoderinfo = {"dpi": (204, 98)}
    content = encode_image(photo, "TIFF", save_all=True, append_images=[second_page], dpi=(300, 300))
    pages = ImageSequence.Iterator(open_content(create_copy(content)))
    assert [(page.mode, page.info["dpi"]) for page in pages] == [("RGB", (300, 300)), ("1", (204, 98))]


def test_gif_frame_keeps_colors_of_several_palettes(photo):
    indices = np.zeros((160, 256), np.uint8)
    indices[130:] = np.arange(256) // 2 + 1
    overlay = Image.fromarray(indices)
    overlay.putpalette([value for index in range(256) for value in (index, 255, 7)])
    overlay.info["transparency"] = 0
    content = encode_image(
        photo.quantize(255), "GIF", save_all=True, append_images=[overlay], disposal=1, optimize=False
    )
    before, after = (read_frames(file).frames[1] for file in (content, create_copy(content)))
    assert before.palette is None
    assert np.array_equal(before.colors[IS_UNMASKED], after.colors[IS_UNMASKED])
    assert after.colors[MASK].max() < 30


@pytest.mark.parametrize("keep_metadata", [False, True])
@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_metadata_is_dropped_and_previews_are_never_copied(photo, keep_metadata, suffix):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Somebody"})
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSMapDatum: "Somewhere"}
    exif[ExifTags.IFD.Exif] = {ExifTags.Base.MakerNote: encode_image(photo.resize((64, 40)), "JPEG")}
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    metadata = {"exif": exif, "icc_profile": profile + b"secret", "xmp": b"<depth>secret</depth>", "comment": "secret"}
    stored = photo.transpose(Image.Transpose.ROTATE_90)
    content = encode_image(stored, "MPO", save_all=True, append_images=[stored], **metadata) + b"secret trailer"

    copy = create_copy(content, format=suffix, keep_metadata=keep_metadata)
    assert (b"Somebody" in copy, b"Somewhere" in copy) == (keep_metadata, keep_metadata)
    assert b"secret" not in copy
    assert copy.count(b"\xff\xd8\xff") == (suffix == "jpg")
    assert (open_content(copy).info["icc_profile"], open_content(copy).size) == (profile, photo.size)
    assert read_image(copy)[FACE_CENTER].max() < 30


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "avif", "tif"])
def test_panorama_projection_is_kept_without_other_xmp(photo, suffix):
    xmp = b"""<rdf:Description xmlns:p='http://ns.google.com/photos/1.0/panorama/' p:ProjectionType='equirectangular'
        p:FirstPhotoDate="secret" GImage:Data="secret"><p:FullPanoWidthPixels>256</p:FullPanoWidthPixels>"""
    copy = create_copy(create_copy(encode_image(photo, "JPEG", xmp=xmp), format=suffix))
    assert b'GPano:ProjectionType="equirectangular" GPano:FullPanoWidthPixels="256"' in open_content(copy).info["xmp"]
    assert b"secret" not in copy


@pytest.mark.parametrize(
    ("format_name", "mode", "options"),
    [
        ("JPEG", "RGB", {"quality": 15, "optimize": True}),
        ("JPEG", "RGB", {"quality": 60, "progressive": True}),
        ("WEBP", "RGB", {"quality": 40}),
        ("AVIF", "RGB", {"quality": 40}),
        ("PNG", "RGB", {"optimize": True}),
        ("TIFF", "RGB", {"compression": "jpeg"}),
        ("TIFF", "RGB", {"compression": "tiff_adobe_deflate", "tiffinfo": {317: 2}}),
        ("TIFF", "1", {"compression": "group4"}),
        ("BMP", "L", {}),
    ],
)
def test_copy_is_at_most_a_tenth_larger(photo, format_name, mode, options):
    content = encode_image(photo.convert(mode, dither=Image.Dither.NONE), format_name, **options)
    copy = create_copy(content, faces=Faces([[3, 3, 13, 13]], [1]))
    assert len(copy) <= 1.1 * len(content)
    assert np.abs(read_image(copy) - read_image(content).astype(int))[16:].mean() < 4


@pytest.mark.parametrize("format_name", ["GIF", "PNG"])
def test_palette_animation_is_at_most_a_tenth_larger_and_exact(photo, format_name):
    first, *others = frames = [photo.quantize(100) for _ in range(4)]
    for index, frame in enumerate(frames):
        frame.paste(index, (index * 9, 0, index * 9 + 9, 9))
        frame.paste(index, (240, 150, 249, 159))
    content = encode_image(first, format_name, save_all=True, append_images=others, duration=50)
    copy = create_copy(content)
    assert len(copy) <= 1.1 * len(content)
    for before, after in zip(read_frames(content).frames, read_frames(copy).frames, strict=True):
        assert np.array_equal(before.colors[IS_UNMASKED], after.colors[IS_UNMASKED])
        assert not after.colors[MASK].any()


@pytest.mark.parametrize("format_name", ["JPEG", "WEBP", "AVIF"])
def test_quality_overrides_source_quality_and_size_limit(photo, format_name):
    content = encode_image(photo, format_name, quality=60)
    assert len(create_copy(content, quality=10)) < 0.7 * len(content)
    assert len(create_copy(content, quality=98)) > 1.2 * len(content)


def test_other_projects_files_keep_their_appearance(samples):
    paths = [path for path in (samples / "formats").glob("pillow*/*") if not path.name.startswith("LICENSE")]
    assert len(paths) > 15
    for path in (path for path in paths if path.stat().st_size < 200_000):
        copy = create_copy(path, faces=Faces(), format="png" if "hei" in path.suffix else None, keep_metadata=True)
        assert np.abs(read_visible_image(copy) - read_visible_image(path).astype(int)).mean() < 4, path


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format_name", ["JPEG", "PNG", "WEBP", "GIF", "BMP"])
def test_corrupt_file_gives_readable_copy_or_facespot_error(photo, format_name):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Artist: "Somebody"})
    content = np.frombuffer(encode_image(photo.resize((24, 16)), format_name, exif=exif, dpi=(200, 100)), np.uint8)
    random = np.random.default_rng(0)
    copies = []
    for _ in range(60):
        corrupt = content.copy()
        corrupt[random.integers(30 if format_name in ("GIF", "BMP") else 0, len(content))] = random.integers(256)
        with suppress(FacespotError):
            copies.append(create_copy(corrupt.tobytes(), keep_metadata=True))
    assert copies
    assert all(read_image(copy).size for copy in copies)
