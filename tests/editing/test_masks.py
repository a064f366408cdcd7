import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from facespot import Faces, anonymize
from facespot.editing.masks import MASK_METHODS, MASK_SHAPES, MaskStyle, apply_masks

BOXES = np.array([[30.0, 25, 60, 65]])
NOISE = np.random.default_rng(0).integers(0, 256, (90, 100, 3), np.uint8)


def compute_masked_area(boxes, array_shape=(90, 100), image_size=None, **fields):
    pixels = np.zeros((*array_shape, 1), np.uint8)
    apply_masks(pixels, boxes, MaskStyle(color="white", **fields), image_size=image_size)
    return pixels[..., 0] == 255


def mask_copy(pixels, style, boxes=BOXES):
    masked = pixels.copy()
    apply_masks(masked, boxes, style)
    return masked


def test_box_mask_adds_margin_of_longer_side():
    expected = np.zeros((90, 100), bool)
    expected[15:75, 20:70] = True
    assert np.array_equal(compute_masked_area(BOXES, margin=0.25), expected)


@given(st.floats(100, 110), st.floats(1, 40), st.floats(1, 40), st.floats(0, 0.5))
def test_ellipse_contains_box_and_has_area_of_box_mask(origin, width, height, margin):
    boxes = np.array([[origin, origin, origin + width, origin + height]])
    ellipse = compute_masked_area(boxes, (250, 250), margin=margin, shape="ellipse")
    assert ellipse[compute_masked_area(boxes, (250, 250), margin=0)].all()
    padding = 2 * margin * max(width, height)
    assert ellipse.sum() >= (width + padding) * (height + padding)


@pytest.mark.parametrize("shape", MASK_SHAPES)
@pytest.mark.parametrize("method", MASK_METHODS)
@pytest.mark.parametrize("image", [None, np.zeros((4, 4, 4), np.uint8), np.full((4, 4, 4), 100, np.uint8)])
def test_every_style_removes_all_detail_from_masked_area(shape, method, image):
    checkerboard = np.indices((90, 100, 1)).sum(axis=0) % 2 * 200
    style = MaskStyle(method, shape=shape, image=image)
    masked, inverse = (
        mask_copy(values.astype(np.uint8), style).astype(int) for values in (checkerboard, 200 - checkerboard)
    )
    assert np.abs(masked - inverse)[compute_masked_area(BOXES, shape=shape)].max() <= 2


def test_blurred_ellipse_fades_outside_masked_area():
    is_masked = compute_masked_area(BOXES, shape="ellipse")
    changes = np.abs(mask_copy(NOISE, MaskStyle("blur", shape="ellipse")) - NOISE.astype(int)).mean(axis=2)
    assert 0 < changes[~is_masked & (changes > 0)].mean() < 0.7 * changes[is_masked].mean()
    assert not changes[:10, :10].any()
    assert np.array_equal(mask_copy(NOISE, MaskStyle(shape="ellipse"))[~is_masked], NOISE[~is_masked])


@pytest.mark.parametrize("method", ["blur", "mosaic"])
@pytest.mark.parametrize("image_size", [128, 512, 2048])
def test_blur_and_mosaic_have_rank_four_at_any_size(astronaut, method, image_size):
    faces = Faces(astronaut.box * image_size / 512, [1])
    result = anonymize(astronaut.image.resize((image_size, image_size)), faces, method=method, margin=0.2)
    is_masked = compute_masked_area(faces.boxes, (image_size, image_size), margin=0.2)
    region = result[is_masked, 0].reshape(is_masked.any(axis=1).sum(), -1)
    singular_values = np.linalg.svd(region.astype(float), compute_uv=False)
    assert singular_values[4] < 0.003 * singular_values[0]


@pytest.mark.parametrize("shape", MASK_SHAPES)
@pytest.mark.parametrize(
    ("dtype", "expected"), [("u1", (255, 0, 0)), ("u2", (65535, 0, 0, 65535)), ("f4", (1, 0, 0)), ("u1", (76, 255))]
)
def test_fill_color_is_converted_to_channels_and_type(shape, dtype, expected):
    pixels = np.full((90, 100, len(expected)), np.nan if dtype == "f4" else 9, dtype)
    masked = mask_copy(pixels, MaskStyle(shape=shape, color="red"))
    assert (masked[compute_masked_area(BOXES, shape=shape)] == expected).all()


def test_overlay_is_stretched_over_fill_and_clipped_at_image_edge():
    overlay = np.zeros((40, 40, 4), np.uint8)
    overlay[:, 20:] = (0, 255, 0, 255)
    masked = mask_copy(NOISE, MaskStyle(margin=0, color=(9, 8, 7), image=overlay), np.array([[-20.0, 0, 60, 50]]))
    assert (masked[:50, :18] == (9, 8, 7)).all()
    assert (masked[:50, 22:60] == (0, 255, 0)).all()
    assert np.array_equal(masked[50:], NOISE[50:])


@pytest.mark.parametrize("shape", MASK_SHAPES)
def test_subsampled_plane_is_masked_wherever_image_is(shape):
    boxes = BOXES + 0.7
    chroma = compute_masked_area(boxes, (45, 50), (100, 90), shape=shape).repeat(2, axis=0).repeat(2, axis=1)
    luma = compute_masked_area(boxes, shape=shape)
    assert chroma[luma].all()
    assert chroma.sum() < 1.15 * luma.sum()


def test_style_is_identified_by_values_and_picklable():
    style = MaskStyle(color="#ff0000", image=NOISE)
    assert pickle.loads(pickle.dumps(style)) == MaskStyle(color=(255, 0, 0), image=NOISE.copy())
    assert style.to_dict() != MaskStyle(color="red", image=NOISE[::-1]).to_dict()


@pytest.mark.parametrize(
    "fields",
    [{"method": "x"}, {"shape": "x"}, {"margin": -1}, {"margin": np.nan}]
    + [{"color": color} for color in ("x", "#00000080", (0, 0, 256), (0.5, 0.5, 0.5))],
)
def test_invalid_style_error_names_the_field(fields):
    with pytest.raises(ValueError, match=next(iter(fields))):
        MaskStyle(**fields)
