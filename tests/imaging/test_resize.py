import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from facespot.imaging.resize import compute_downscaled_size, downscale_into


def downscale_image(source, width, height):
    padded_image = np.zeros((height + 3, width + 5, 3), np.uint8)
    downscale_into(source, padded_image[:height, :width])
    assert not padded_image[height:].any()
    assert not padded_image[:, width:].any()
    return padded_image[:height, :width]


@given(st.integers(48, 512))
def test_downscale_is_close_to_pillow_and_unbiased(astronaut, size):
    smooth = astronaut.image.resize((16, 16)).resize((512, 512), Image.Resampling.BICUBIC)
    error = downscale_image(np.asarray(smooth), size, size) - np.asarray(smooth.resize((size, size))).astype(int)
    assert np.abs(error).mean() < 1.5
    assert abs(error.mean()) < 0.5


@given(st.integers(1, 60), st.integers(1, 60), st.integers(1, 60))
def test_downscale_is_independent_of_memory_layout(width, height, max_side):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    size = compute_downscaled_size(width, height, max_side)
    assert max(size) == min(max_side, max(width, height))
    views = (np.asfortranarray(pixels), pixels[..., ::-1].copy()[..., ::-1], np.dstack([pixels, pixels])[..., :3])
    for view in views:
        assert np.array_equal(downscale_image(view, *size), downscale_image(pixels, *size))
