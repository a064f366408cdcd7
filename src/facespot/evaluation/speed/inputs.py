"""The benchmark's images, made from the bundled example so that they are identical on every machine."""

from pathlib import Path

import numpy as np
from PIL import Image

from facespot.arrays import ImageArray
from facespot.imaging.read import EXAMPLE_IMAGE_PATH, read_image

_MIXED_SIZES = ((320, 240), (500, 375), (480, 640), (800, 600), (1024, 683), (768, 1024), (1280, 720), (1600, 1200))
_HEAD_BOX = (160, 40, 290, 200)


def create_benchmark_frames() -> dict[str, list[ImageArray]]:
    """Return the RGB frames (H, W, 3) of each case."""
    return {
        "VGA": [create_tiled_image(640, 480, 480)],
        "1080p": [create_tiled_image(1920, 1080, 1080)],
        "mixed": [create_tiled_image(width, height, min(width, height)) for width, height in _MIXED_SIZES],
        "crowd": [
            np.tile(
                np.asarray(Image.fromarray(read_image(EXAMPLE_IMAGE_PATH)).crop(_HEAD_BOX).resize((32, 40))),
                (12, 20, 1),
            )
        ],
    }


def write_large_jpeg(path: Path) -> None:
    """Write 12 megapixels in about 3 MB, like a phone's photo; decoding time depends on the file size."""
    noise = np.random.default_rng(0).integers(-6, 7, (3024, 4032, 1), np.int16)
    Image.fromarray((create_tiled_image(4032, 3024, 1512) + noise).clip(0, 255).astype(np.uint8)).save(path, quality=92)


def create_tiled_image(width: int, height: int, tile_size: int) -> ImageArray:
    """Return an RGB image (height, width, 3) of the example, repeated as squares of `tile_size` pixels."""
    tile = np.asarray(Image.fromarray(read_image(EXAMPLE_IMAGE_PATH)).resize((tile_size, tile_size)))
    return np.tile(tile, (-(-height // tile_size), -(-width // tile_size), 1))[:height, :width].copy()
