"""The limits on an image's size. They are independent of `PIL.Image.MAX_IMAGE_PIXELS`, which belongs to the host."""

from facespot.errors import ImageError

MAX_PIXELS = 300_000_000
MAX_EDGE = 250_000


def validate_image_size(name: str, width: int, height: int) -> None:
    """Raise an `ImageError` that starts with `name` if the image is empty or exceeds a limit."""
    if not 0 < width * height <= MAX_PIXELS or max(width, height) > MAX_EDGE:
        raise ImageError(
            f"{name}: {width} x {height} pixels is outside the limits of 1 to {MAX_PIXELS:,} pixels in total "
            f"and {MAX_EDGE:,} a side"
        )
