import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from skimage.transform import SimilarityTransform, warp

from facespot import DataError, Faces, ModelError, align, alignment_matrices, crop, draw
from facespot.editing.align import TEMPLATE


def create_face(landmarks):
    return Faces([[0, 0, 1, 1]], [1], [landmarks])


@given(st.integers(0, 1000), st.booleans(), st.sampled_from([112, 224]))
def test_matrix_matches_scikit_image_and_never_reflects(seed, mirrored, size):
    landmarks = (np.random.default_rng(seed).normal(TEMPLATE * 3, 20) * (-1 if mirrored else 1, 1)).astype(np.float32)
    [matrix] = alignment_matrices(create_face(landmarks), size)
    expected = SimilarityTransform.from_estimate(landmarks.astype(float), TEMPLATE * size / 112)
    assert np.allclose(matrix, expected.params[:2], atol=1e-6)
    assert np.linalg.det(matrix[:, :2]) > 0


def test_warp_matches_scikit_image(astronaut):
    transform = SimilarityTransform.from_estimate(astronaut.landmarks, TEMPLATE)
    expected = warp(astronaut.pixels, transform.inverse, output_shape=(112, 112), preserve_range=True)
    assert np.abs(align(astronaut.path, create_face(astronaut.landmarks))[0] - expected).max() <= 1


def test_large_face_gives_same_crop(astronaut):
    large = align(astronaut.image.resize((2048, 2048)), create_face((astronaut.landmarks + 0.5) * 4 - 0.5))
    assert np.abs(large - align(astronaut.path, create_face(astronaut.landmarks)).astype(int)).mean() < 3


@pytest.mark.parametrize("scale_factor", [0.3, 1, 4])
def test_crop_is_black_only_beyond_image_edge(scale_factor):
    white = np.full((900, 900, 3), 255, np.uint8)
    rotated = (TEMPLATE - 56) @ np.array([[0.7, 0.7], [-0.7, 0.7]]) * scale_factor
    assert align(white, create_face(rotated + 450)).min() == 255
    assert 0.15 < (align(white, create_face(rotated)) > 0).mean() < 0.35
    assert align(white, create_face(rotated - 5000)).max() == 0


def test_align_accepts_no_faces_and_rejects_missing_landmarks(astronaut):
    assert align(astronaut.path, Faces()).shape == (0, 112, 112, 3)
    with pytest.raises(ModelError, match="landmarks"):
        align(astronaut.path, Faces([[0, 0, 9, 9]], [1]))


@pytest.mark.parametrize(
    ("box", "options", "window"),
    [
        ((40, 30, 60, 70), {"margin": 0}, (40, 30, 60, 70)),
        ((40, 30, 60, 70), {"margin": 0.5}, (30, 10, 70, 90)),
        ((40, 30, 60, 70), {"margin": 0, "aspect": 1}, (30, 30, 70, 70)),
        ((0, 0, 20, 20), {"margin": 0.5}, (0, 0, 40, 40)),
        ((180, 40, 200, 60), {"margin": 5}, (100, 0, 200, 100)),
    ],
)
def test_crop_selects_expected_window(box, options, window):
    pixels = np.random.default_rng(0).integers(0, 256, (100, 200, 3), np.uint8)
    left, top, right, bottom = window
    assert np.array_equal(crop(pixels, Faces([box], [1]), **options)[0], pixels[top:bottom, left:right])


@pytest.mark.parametrize(
    ("options", "shape"),
    [({"size": 64}, (64, 64)), ({"size": (30, 40)}, (40, 30)), ({"size": 50, "aspect": 0.8}, (50, 40))],
)
def test_crop_has_requested_size(astronaut, options, shape):
    assert crop(astronaut.path, Faces(astronaut.box, [1]), **options)[0].shape == (*shape, 3)


def test_draw_annotates_a_copy(astronaut):
    pixels = astronaut.pixels
    changed = (draw(pixels, Faces(astronaut.box, [0.9], [astronaut.landmarks])) != pixels).any(axis=2)
    assert np.array_equal(pixels, astronaut.pixels)
    assert changed[120, 178]
    assert all(changed[int(y), int(x)] for x, y in astronaut.landmarks)
    assert not changed[200:].any()


@pytest.mark.parametrize(
    ("size", "template", "expected"),
    [
        (256, "scaled", TEMPLATE * 256 / 112),
        ((96, 112), "scaled", TEMPLATE - (8, 0)),
        (224, "insightface", TEMPLATE * 2),
        (128, "insightface", TEMPLATE + np.array([8, 0])),
        (512, "insightface", TEMPLATE * 4 + (32, 0)),
    ],
)
def test_landmarks_map_to_selected_template(size, template, expected):
    landmarks = TEMPLATE * 3 + 50
    [matrix] = alignment_matrices(create_face(landmarks), size, template=template)
    assert np.allclose(landmarks @ matrix[:, :2].T + matrix[:, 2], expected, atol=1e-3)


def test_align_accepts_width_and_height(astronaut):
    face = create_face(astronaut.landmarks)
    expected = align(astronaut.path, face, 112)
    assert np.array_equal(align(astronaut.path, face, (112, 112)), expected)
    assert np.abs(align(astronaut.path, face, (96, 112)) - expected[:, :, 8:104].astype(int)).max() <= 1


@pytest.mark.parametrize(
    "options",
    [{"size": size} for size in (0, 11.5, "112", (1, 2, 3), 100_000)]
    + [{"template": "other"}, {"size": 100, "template": "insightface"}],
)
def test_align_rejects_invalid_size_or_template(astronaut, options):
    with pytest.raises(ValueError, match=r"size|template"):
        align(astronaut.path, create_face(astronaut.landmarks), **options)


@pytest.mark.parametrize("operation", [align, crop, draw])
def test_faces_from_resized_copy_are_rescaled(astronaut, operation):
    faces = Faces(astronaut.box, [1], [astronaut.landmarks])
    half_size = Faces(faces.boxes / 2, [1], faces.landmarks / 2, (256, 256))
    assert np.array_equal(operation(astronaut.path, half_size), operation(astronaut.path, faces))
    with pytest.raises(DataError, match="256 x 256"):
        operation(astronaut.pixels[:400], half_size)


@pytest.mark.parametrize("operation", [align, crop, draw])
def test_transparent_pixels_become_white(astronaut, tmp_path, operation):
    faces = Faces(astronaut.box, [1], [astronaut.landmarks])
    rgba = np.dstack([astronaut.pixels, np.full((512, 512), 255, np.uint8)])
    rgba[:, 240:, 3] = 0
    visible = np.where(rgba[..., 3:], rgba[..., :3], 255)
    Image.fromarray(rgba).save(tmp_path / "a.png", compress_level=0)
    for source in (rgba, Image.fromarray(rgba), tmp_path / "a.png"):
        assert np.array_equal(operation(source, faces), operation(visible, faces))
