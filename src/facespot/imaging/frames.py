"""Every frame of an image file, in its own color mode and bit depth, for editing and writing back."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, Any, Self

import numpy as np
from PIL import Image, ImageSequence, JpegImagePlugin

from facespot.arrays import ImageArray
from facespot.errors import ImageError
from facespot.imaging.bit_depth import estimate_white_level, is_16_bit_color, scale_to_8_bits
from facespot.imaging.formats import is_tiff_preview, reject_unsupported_tiff
from facespot.imaging.integrity import has_gif_trailer
from facespot.imaging.limit import MAX_PIXELS, validate_image_size
from facespot.imaging.metadata import (
    extract_panorama_xmp,
    extract_safe_exif,
    get_dpi,
    get_exif_orientation,
    get_icc_profile,
)
from facespot.imaging.read import (
    ImageSource,
    apply_exif_orientation,
    open_image_and_file,
    restore_low_bytes,
    to_array,
    to_rgb_array,
    validate_array,
)
from facespot.imaging.sources import EncodedSource, describe_source

_ALPHA_MODES = ("LA", "RGBA")
_NATIVE_MODES = ("L", "LA", "RGB", "RGBA", "CMYK", "I;16", "I;16B", "I", "F")
_LUMA_WEIGHTS = np.array([[0.299], [0.587], [0.114]], np.float32)


@dataclass
class Frame:
    """One upright frame or page.

    Attributes:
        pixels: (H, W, C) in the channels of `mode`. Color samples are uint8 or uint16.
        mode: A Pillow mode.
        duration: The display time in an animation, in milliseconds.
        palette: The colors (N, C) that the frame used, if it had a palette.
        dpi: The horizontal and vertical resolution. They differ if the pixels are not square.
        is_bilevel: The file had one bit a pixel.
    """

    pixels: np.ndarray
    mode: str
    duration: float = 0
    palette: ImageArray | None = None
    dpi: tuple[float, float] | None = None
    is_bilevel: bool = False

    @property
    def size(self) -> tuple[int, int]:
        """The width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def colors(self) -> np.ndarray:
        """A view of `pixels` without alpha."""
        return self.pixels[..., :-1] if self.mode in _ALPHA_MODES else self.pixels

    @property
    def alpha(self) -> np.ndarray | None:
        """A view (H, W) of the alpha channel, if there is one."""
        return self.pixels[..., -1] if self.mode in _ALPHA_MODES else None

    @property
    def is_16_bit_color(self) -> bool:
        """Whether no Pillow mode can represent `pixels`."""
        return self.pixels.itemsize == 2 and self.pixels.shape[2] > 1

    def to_pil_image(self) -> Image.Image:
        """Return a PIL image. 16-bit color is reduced to 8 bits."""
        if self.mode == "CMYK":
            inks = (self.pixels >> 8).astype(np.uint8) if self.is_16_bit_color else self.pixels
            return Image.frombytes("CMYK", self.size, inks.tobytes())
        pixels = self.to_8_bit_color().pixels if self.is_16_bit_color else self.pixels
        return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)

    def to_rgb(self) -> ImageArray:
        """Return the colors as uint8 RGB (H, W, 3), scaled from their real bit depth. It may be a view of `pixels`."""
        if not self.mode.startswith("RGB"):
            return to_rgb_array(self.to_pil_image())
        return scale_to_8_bits(self.colors) if self.is_16_bit_color else self.colors

    def to_8_bit_color(self) -> Self:
        """Return this frame as writable uint8 RGB or RGBA: the frame itself if it already is."""
        if self.mode.startswith("RGB") and not self.is_16_bit_color:
            return self
        if (alpha := self.alpha) is None:
            return replace(self, pixels=np.require(self.to_rgb(), requirements="W"), mode="RGB", is_bilevel=False)
        if self.is_16_bit_color:
            alpha = scale_to_8_bits(
                alpha, white_level=max(estimate_white_level(alpha), estimate_white_level(self.colors))
            )
        return replace(self, pixels=np.dstack([self.to_rgb(), alpha]), mode="RGBA")

    def clear_transparent_pixels(self) -> None:
        """Zero the colors of fully transparent pixels, in place."""
        if (alpha := self.alpha) is not None and not alpha.all():
            self.pixels[alpha == 0] = 0

    def create_rgb_converter(self) -> Callable[[ImageArray], np.ndarray]:
        """Return a function from uint8 RGB (h, w, 3) to opaque samples (h, w, C) at this frame's real bit depth."""
        dtype = self.pixels.dtype
        if self.mode == "CMYK":
            return partial(_convert_rgb_to_cmyk, dtype=dtype)
        white_level = None if dtype == np.uint8 else estimate_white_level(self.colors) - (dtype.kind != "f")
        return partial(
            convert_rgb_to_channels, channel_count=self.pixels.shape[2], dtype=dtype, white_level=white_level
        )


@dataclass
class FrameSequence:
    """The frames of a file, and the properties that its copy keeps.

    Attributes:
        format: Pillow's name of the file's format.
        save_options: Pillow's options that give the same quality and looping in the same `format`.
        profile: The ICC profile.
        exif: The EXIF tags that cannot contain an image, if they were requested.
        xmp: An XMP packet with only the 360-degree projection.
        color_chunks: A PNG's color space chunks, by type.
        file_size: The file's length in bytes.
    """

    frames: list[Frame]
    format: str = ""
    save_options: dict[str, Any] = field(default_factory=dict)
    profile: bytes | None = None
    exif: bytes = b""
    xmp: bytes = b""
    color_chunks: dict[bytes, bytes] = field(default_factory=dict)
    file_size: int = 0


def read_frame(source: ImageSource) -> Frame:
    """Return a copy of an image's first frame, or of a PIL image's current one."""
    if isinstance(source, np.ndarray):
        validate_array(source)
        pixels = np.array(np.atleast_3d(source), source.dtype.newbyteorder("="), order="C")
        return Frame(pixels, {3: "RGB", 4: "RGBA"}.get(pixels.shape[2], "L" if pixels.itemsize == 1 else "I;16"))
    with open_image_and_file(source) as (image, file):
        return _decode_frame(image, file)


def read_frames(source: EncodedSource, *, keep_exif: bool = False) -> FrameSequence:
    """Decode every frame or page. Previews and depth maps are skipped: a JPEG or HEIC has only its main image.

    Raises:
        ImageError: A frame is unreadable or missing, or the frames together exceed `MAX_PIXELS`.
    """
    name = describe_source(source)
    with open_image_and_file(source) as (image, file):
        assert file is not None
        sequence = FrameSequence(
            [],
            str(image.format),
            _get_save_options(image, file),
            get_icc_profile(image),
            extract_safe_exif(image) if keep_exif else b"",
            extract_panorama_xmp(image),
            image.info.get("color_chunks", {}),
            _get_file_size(file),
        )
        pixel_count = 0
        for page in [image] if image.format in ("JPEG", "HEIF") else ImageSequence.Iterator(image):
            if is_tiff_preview(page):
                continue
            validate_image_size(name, *page.size)
            if (pixel_count := pixel_count + page.width * page.height) > MAX_PIXELS:
                raise ImageError(f"{name}: its frames together exceed the limit of {MAX_PIXELS:,} pixels")
            reject_unsupported_tiff(page)
            sequence.frames.append(_decode_frame(page, file))
        if _is_truncated_animation(image, file, sequence):
            raise OSError(f"the animation ends early, after frame {len(sequence.frames)}")
        return sequence


def convert_rgb_to_channels(
    rgb: ImageArray, channel_count: int, dtype: np.dtype, white_level: float | None = None
) -> np.ndarray:
    """Convert uint8 RGB (h, w, 3) to opaque gray, gray and alpha, RGB or RGBA (h, w, channel_count) of `dtype`.

    Args:
        white_level: The sample value of white. The default is the maximum of an integer type, or 1.
    """
    max_value = 1 if dtype.kind == "f" else np.iinfo(dtype).max
    colors = (rgb if channel_count >= 3 else rgb @ _LUMA_WEIGHTS) * ((white_level or max_value) / 255)
    samples = np.full((*rgb.shape[:2], channel_count), max_value, dtype)
    samples[..., : colors.shape[2]] = colors if dtype.kind == "f" else np.rint(colors).clip(max=max_value)
    return samples


def _convert_rgb_to_cmyk(rgb: ImageArray, dtype: np.dtype) -> np.ndarray:
    brightness = rgb.max(axis=2, keepdims=True).astype(float)
    inks = np.dstack([(brightness - rgb) / brightness.clip(min=1), 1 - brightness / 255])
    return np.asarray(np.rint(inks * np.iinfo(dtype).max), dtype)


def _decode_frame(page: Image.Image, file: IO[bytes] | None) -> Frame:
    dpi = get_dpi(page)
    has_low_bytes = is_16_bit_color(page)
    image = apply_exif_orientation(page)
    if image.mode not in _NATIVE_MODES or ("transparency" in image.info and image.mode in ("L", "RGB")):
        image = image.convert("RGBA" if image.has_transparency_data else "L" if image.mode == "1" else "RGB")
    pixels = np.atleast_3d(to_array(image))
    if file and has_low_bytes and image.mode == page.mode:
        pixels = restore_low_bytes(pixels, file, page.tell())
    has_palette = (page.format == "GIF" or page.mode == "P") and image.mode.startswith("RGB")
    color_counts = image.getcolors(256) if has_palette else None
    return Frame(
        pixels.astype(pixels.dtype.newbyteorder("="), copy=False),
        image.mode,
        page.info.get("duration", 0),
        np.array([color for _, color in color_counts], np.uint8) if color_counts else None,
        dpi,
        page.mode == "1" and image.mode == "L",
    )


def _get_save_options(image: Image.Image, file: IO[bytes]) -> dict[str, Any]:
    options: dict[str, Any] = {key: image.info[key] for key in ("loop", "default_image") if key in image.info}
    if isinstance(image, JpegImagePlugin.JpegImageFile):
        tables = np.reshape(
            [image.quantization[index] for *_, index in image.layer if index in image.quantization], (-1, 8, 8)
        )
        upright_tables = tables.swapaxes(1, 2) if get_exif_orientation(image) >= 5 else tables
        options["qtables"] = upright_tables.reshape(-1, 64).tolist()
        options["subsampling"] = JpegImagePlugin.get_sampling(image)
        options["progressive"] = "progressive" in image.info
    elif image.format == "WEBP":
        file.seek(0)
        options |= dict.fromkeys(("lossless", "exact"), b"VP8L" in file.read())
    elif image.format == "TIFF":
        options["compression"] = image.info.get("compression")
    return options


def _get_file_size(file: IO[bytes]) -> int:
    position = file.tell()
    file_size = file.seek(0, io.SEEK_END)
    file.seek(position)
    return file_size


def _is_truncated_animation(image: Image.Image, file: IO[bytes], sequence: FrameSequence) -> bool:
    if image.format == "GIF" and (len(sequence.frames) > 1 or "loop" in sequence.save_options):
        file.seek(0)
        return not has_gif_trailer(file.read())
    return image.format in ("PNG", "WEBP", "AVIF") and len(sequence.frames) < getattr(image, "n_frames", 1)
