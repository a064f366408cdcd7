"""Test images synthesized from portraits. This code shares nothing with the training augmentation."""

import math
from collections.abc import Callable

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from facespot.arrays import FloatArray, ImageArray
from facespot.datasets.formats.mtfl import Portrait
from facespot.imaging.read import read_image

# Takes an RGB image with a face at its center, the face's size in pixels, and a seeded generator.
Condition = Callable[[Image.Image, float, np.random.Generator], Image.Image]

GRAY = (128, 128, 128)
_EYE_DISTANCE_RATIO = 0.42  # of the face size
_LIGHT_GAINS = ((0.04, 0.06, 1), (1, 0.05, 0.04), (0.04, 0.06, 1), (0.6, 0.03, 0.9))  # blue, red, blue, magenta
_INK_COLORS = ((90, 170, 165), (105, 165, 130), (110, 150, 195))


def render_portrait(
    portrait: Portrait, image_size: int, face_size: float, roll: float
) -> tuple[ImageArray, FloatArray]:
    """Center a portrait in a gray square.

    Args:
        image_size: The square's side in pixels.
        face_size: The eye distance in pixels, divided by 0.42.
        roll: The angle of the eye line in degrees.

    Returns:
        The RGB image (image_size, image_size, 3), and the landmarks (5, 2) in it.
    """
    image = Image.fromarray(read_image(portrait.source))
    landmarks = portrait.landmarks @ np.array([1, 1j])  # complex, so that one factor scales and rotates
    factor = _EYE_DISTANCE_RATIO * face_size * np.exp(1j * math.radians(roll)) / (landmarks[1] - landmarks[0])
    center = image_size * (0.5 + 0.5j)
    transformed = (landmarks - landmarks.mean()) * factor + center
    # Rotate at the lower of the two resolutions: `resize` antialiases, and is cheaper than `transform`.
    reduction = min(1, abs(factor))
    rotated_size = math.ceil(image_size / max(1, abs(factor)))
    width = max(1, int(image.width * reduction))
    height = max(1, int(image.height * reduction))
    source_box = (0, 0, min(width / reduction, image.width), min(height / reduction, image.height))
    image = image.resize((width, height), box=source_box)
    inverse = reduction * image_size / rotated_size / factor
    origin = reduction * (landmarks.mean() - center / factor)
    matrix = (inverse.real, -inverse.imag, origin.real, inverse.imag, inverse.real, origin.imag)
    image = image.transform(
        (rotated_size,) * 2, Image.Transform.AFFINE, matrix, Image.Resampling.BICUBIC, fillcolor=GRAY
    )
    pixels = np.asarray(cv2.resize(np.asarray(image), (image_size, image_size)), np.uint8)
    return pixels, np.stack([transformed.real, transformed.imag], axis=1)


def simulate_scan(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` in grayscale, at 0.6 of its contrast, with noise of 6 levels."""
    return _add_noise(70 + 0.6 * np.asarray(image.convert("L"), np.float32), 6, rng)


def simulate_backlight(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` with the head and shoulders as a dim silhouette, and the background overexposed."""
    silhouette = Image.new("L", image.size)
    for ellipse in ((-0.6, -0.85, 0.6, 0.65), (-1.4, 0.55, 1.4, 3)):
        ImageDraw.Draw(silhouette).ellipse([image.width / 2 + face_size * edge for edge in ellipse], 255)
    weight = np.asarray(silhouette.filter(ImageFilter.GaussianBlur(face_size / 40)), np.float32)[..., None] / 255
    pixels = np.asarray(image, np.float32)
    subject = 10 + rng.uniform(0.12, 0.26) * pixels
    return _add_noise(weight * subject + (1 - weight) * (225 + 0.1 * pixels), 1, rng)


def simulate_colored_light(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` lit by one saturated stage light."""
    gains = np.array(_LIGHT_GAINS[rng.integers(len(_LIGHT_GAINS))], np.float32) * rng.uniform(0.6, 0.9)
    return _add_noise(np.asarray(image, np.float32) * gains, 2, rng)


def simulate_fence(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` behind a light chain-link fence."""
    y, x = np.indices(image.size, np.float32)
    period = face_size * rng.uniform(0.4, 0.55)
    wire_width = face_size * 0.03
    opacities = [_compute_line_opacity(x + sign * y + rng.uniform(0, period), period, wire_width) for sign in (1, -1)]
    return _overlay_color(np.asarray(image, np.float32), np.maximum(*opacities), (215, 215, 210), rng)


def simulate_id_pattern(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` faded, under the wavy security lines of an identity card."""
    y, x = np.indices(image.size, np.float32)
    period = face_size * rng.uniform(0.05, 0.07)
    wave = 0.45 * period * np.sin(2 * np.pi * x / (4.5 * period) + rng.uniform(0, 2 * np.pi))
    opacity = rng.uniform(0.5, 0.7) * _compute_line_opacity(y + wave, period, period / 4)
    faded = 100 + 0.5 * np.asarray(image.convert("L").convert("RGB"), np.float32)
    return _overlay_color(faded, opacity, _INK_COLORS[rng.integers(len(_INK_COLORS))], rng)


def simulate_darkness(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` at 4% to 10% of its brightness, with sensor noise."""
    return _add_noise(np.asarray(image, np.float32) * rng.uniform(0.04, 0.1), 1, rng)


def simulate_dithering(image: Image.Image, face_size: float, rng: np.random.Generator) -> Image.Image:
    """Return `image` with Floyd-Steinberg dithering, as a bilevel scan that was downscaled by a factor of 1 to 3."""
    scan_size = round(image.width * rng.uniform(1, 3))
    scan = image.convert("L").resize((scan_size, scan_size), Image.Resampling.BILINEAR).convert("1")
    return scan.convert("L").resize(image.size, Image.Resampling.BOX)


CONDITIONS: dict[str, Condition | None] = {
    "unchanged": None,
    "backlit": simulate_backlight,
    "colored_light": simulate_colored_light,
    "fence": simulate_fence,
    "id_pattern": simulate_id_pattern,
    "dark": simulate_darkness,
    "dithered": simulate_dithering,
}


def _compute_line_opacity(coordinates: FloatArray, period: float, line_width: float) -> FloatArray:
    """Return the antialiased coverage (H, W) of lines at every `period` of `coordinates` (H, W)."""
    return np.clip(line_width / 2 + 0.5 - np.abs(coordinates % period - period / 2), 0, 1)


def _overlay_color(
    pixels: FloatArray, opacity: FloatArray, color: tuple[int, int, int], rng: np.random.Generator
) -> Image.Image:
    return _add_noise(pixels + opacity[..., None] * (np.array(color, np.float32) - pixels), 1, rng)


def _add_noise(pixels: FloatArray, std: float, rng: np.random.Generator) -> Image.Image:
    noisy = pixels + std * rng.standard_normal(pixels.shape, np.float32)
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))
