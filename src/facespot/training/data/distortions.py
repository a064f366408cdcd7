"""Sampling of the renderer's parameters: each sub-image's resampling, colors, lighting, occlusion and noise."""

import numpy as np

from facespot.arrays import BoolArray, FloatArray, IndexArray
from facespot.training.data.colors import (
    ColorTransform,
    sample_camera_transform,
    sample_photometric_distortion,
    sample_tint,
)
from facespot.training.data.mosaics import SubImages
from facespot.training.data.regions import sample_log_uniform
from facespot.training.data.render import BLUR_TAP_COUNT, NOISE_LENGTH
from facespot.training.data.store import LEVEL_COUNT
from facespot.training.recipe import Augmentation

# Each distortion's probability at `Augmentation.distortion` = 1, and the minimum subject size for it in pixels.
_DISTORTIONS = {
    "blur": (0.08, 14),
    "occluder": (0.13, 16),
    "shadow": (0.03, 14),
    "stripes": (0.04, 22),
    "tint": (0.05, 0),
    "dark": (0.04, 0),
    "noise": (0.15, 0),
    "gamma": (0.35, 0),
    "dither": (0.014, 0),
    "gray_fill": (0.4, 0),
}

Parameters = dict[str, FloatArray]


def sample_render_parameters(
    sub_images: SubImages, image_sizes: IndexArray, augmentation: Augmentation, rng: np.random.Generator
) -> tuple[IndexArray, Parameters]:
    """Sample how each of T sub-images is rendered.

    Args:
        sub_images: The geometry.
        image_sizes: (T, 2), the width and height of each source image.
        augmentation: The probabilities.
        rng: The source of randomness.

    Returns:
        The pyramid levels (T,), and the parameters of `facespot.training.data.render` except "corner".
    """
    count = len(sub_images.size)
    selected = {
        name: (rng.random(count) < probability * augmentation.distortion) & (sub_images.subject_size > min_size)
        for name, (probability, min_size) in _DISTORTIONS.items()
    }
    level, parameters = _sample_resampling(sub_images, image_sizes, selected["blur"], rng)
    colors, color_parameters = _sample_colors(selected, augmentation, rng)
    return level, (
        parameters
        | color_parameters
        | _sample_occluders(sub_images, level, selected["occluder"], rng)
        | _sample_shadows(sub_images, selected["shadow"], rng)
        | _sample_stripes(sub_images, colors, selected["stripes"], rng)
    )


def _sample_resampling(
    sub_images: SubImages, image_sizes: IndexArray, is_blurred: BoolArray, rng: np.random.Generator
) -> tuple[IndexArray, Parameters]:
    """Blur is anisotropic filtering: a coarser pyramid level, and several taps along a random direction."""
    count = len(is_blurred)
    scale_factor = sub_images.scale_factor
    length = 1 + is_blurred * (sub_images.subject_size * rng.uniform(0.02, 0.17, count)).clip(max=12)
    is_defocus = rng.random(count) < 0.5
    width = np.maximum(np.where(is_defocus, 0.7 * length**0.85, length / BLUR_TAP_COUNT), 1)
    # The offset varies the aliasing: a level is downscaled by up to 2.5 without antialiasing, as in inference.
    level = np.floor(np.log2(width / scale_factor) + rng.uniform(-0.3, 0.2, count)).clip(0, LEVEL_COUNT - 1)
    level_scale = 0.5 ** level[:, None]
    inverse = np.linalg.inv(sub_images.linear) * level_scale[..., None]
    tap_distance = is_blurred * length / BLUR_TAP_COUNT / scale_factor
    return level.astype(int), {
        "source_size": image_sizes * level_scale,
        "source_origin": -np.einsum("tij,tj->ti", inverse, sub_images.shift),
        "source_x_step": inverse[..., 0],
        "source_y_step": inverse[..., 1],
        "blur_step": _sample_directions(count, rng) * tap_distance[:, None] * level_scale,
    }


def _sample_colors(
    selected: dict[str, BoolArray], augmentation: Augmentation, rng: np.random.Generator
) -> tuple[ColorTransform, Parameters]:
    count = len(selected["tint"])
    is_faded = rng.random(count) < augmentation.low_contrast_probability + 0.25 * selected["stripes"]
    is_gray = selected["dither"] | (rng.random(count) < np.maximum(augmentation.grayscale_probability, 0.6 * is_faded))
    if augmentation.square_crops:
        colors = sample_photometric_distortion(count, rng)
    else:
        colors = sample_camera_transform(~is_gray * np.where(selected["tint"], rng.random(count), 1), rng)
    exposure = np.where(selected["dark"], sample_log_uniform(0.05, 0.5, count, rng), 1)
    colors = colors.rescale(sample_tint(selected["tint"], rng) * exposure[:, None])
    contrast = np.where(is_faded, rng.uniform(0.3, 0.8, count), 1)[:, None]
    colors = colors.rescale(contrast, 255 * (1 - contrast) * rng.uniform(0, 0.9, (count, 1)))
    return colors, {
        "color_matrix": colors.matrix,
        "color_offset": colors.offset,
        "gamma": np.exp(selected["gamma"] * rng.normal(0, 0.25, count)),
        "noise_std": (selected["noise"] | is_faded) * rng.uniform(0, 10, count) * exposure**0.7,
        "noise_offset": rng.integers(NOISE_LENGTH, size=count).astype(float),
        "dither_steps": selected["dither"] * rng.integers(1, 5, count).astype(float),
        "fill": selected["gray_fill"] * rng.uniform(0, 255, count),
    }


def _sample_occluders(
    sub_images: SubImages, level: IndexArray, is_selected: BoolArray, rng: np.random.Generator
) -> Parameters:
    """An ellipse or rectangle that overlaps the subject's edge, and shows the source image from below the subject."""
    count = len(is_selected)
    size = sub_images.subject_size[:, None]
    radii = size * rng.uniform(0.18, 0.6, (count, 2))
    distance = 0.55 * radii + size * rng.uniform(0.05, 0.4, (count, 1))
    source_size = size / (sub_images.scale_factor * 2.0**level)[:, None]
    return {
        "occluder_center": sub_images.subject_center + _sample_directions(count, rng) * distance,
        "occluder_radii": radii,
        "occluder_is_rectangle": (rng.random(count) < 0.4).astype(float),
        "occluder_shift": is_selected[:, None] * source_size * rng.uniform((-1.5, 1.3), (1.5, 3), (count, 2)),
    }


def _sample_shadows(sub_images: SubImages, is_selected: BoolArray, rng: np.random.Generator) -> Parameters:
    """Backlighting: an ellipse around the subject's head and body is dark, and the rest is overexposed."""
    count = len(is_selected)
    radii = sub_images.subject_size[:, None] * rng.uniform((0.8, 1.1), (1.6, 3), (count, 2))
    return {
        "shadow_center": sub_images.subject_center + radii * (0, 0.3),
        "shadow_radii": radii,
        "shadow_gain": is_selected * sample_log_uniform(0.07, 0.55, count, rng),
        "glare": rng.uniform(-0.6, 1, count).clip(0, 0.92),
    }


def _sample_stripes(
    sub_images: SubImages, colors: ColorTransform, is_selected: BoolArray, rng: np.random.Generator
) -> Parameters:
    """One or two sets of lines: a gray fence in the scene, or a colored pattern printed over the image."""
    count = len(is_selected)
    period = (sub_images.subject_size * sample_log_uniform(0.05, 0.55, count, rng)).clip(min=3)
    first = _sample_directions(count, rng) / period[:, None]
    crossing = first[:, ::-1] * (-1, 1) + first * rng.normal(0, 0.3, (count, 1))
    gray = rng.uniform(0, 255, (count, 1)) * np.ones(3)
    is_printed = rng.random((count, 1)) < 0.45
    color = np.where(is_printed, (gray + rng.uniform(0, 255, (count, 3))) / 2, colors.apply(gray))
    return {
        "stripe_frequencies": np.hstack([first, np.where(rng.random((count, 1)) < 0.75, crossing, first)]),
        "stripe_duty_cycle": rng.uniform(0.07, 0.3, count),
        "stripe_wobble": (rng.random(count) < 0.3) * rng.uniform(0, 1.2, count),
        "stripe_opacity": is_selected * rng.uniform(0.3, 1.5, count).clip(max=1),
        "stripe_color": color.clip(0, 255),
    }


def _sample_directions(count: int, rng: np.random.Generator) -> FloatArray:
    angle = rng.uniform(0, 2 * np.pi, count)
    return np.stack([np.cos(angle), np.sin(angle)], axis=1)
