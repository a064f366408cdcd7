"""The metadata that decides how an image is displayed, and the EXIF tags that are safe to copy."""

import math
import re
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image

# Tags that describe the source file's layout, or that may contain an image.
_UNSAFE_TAGS = {*range(254, 267), 273, 274, *range(277, 285), *range(292, 294), 296, 297, *range(317, 348)}
_UNSAFE_TAGS |= {*range(512, 533), 700, 33723, 34377, 34675, 37500, 37724, 40962, 40963, *map(int, ExifTags.IFD)}
_MAX_TAG_LENGTH = 512
_DEFAULT_DPI = 72
_MAX_DPI = 65535
_PANORAMA_NAMESPACE = "http://ns.google.com/photos/1.0/panorama/"
_PANORAMA_PROPERTY = (
    "ProjectionType|UsePanoramaViewer|FullPano(?:Width|Height)Pixels|CroppedArea(?:ImageWidth|ImageHeight|Left|Top)Pixels"
    "|(?:Pose|InitialView)(?:Heading|Pitch|Roll)Degrees|Initial(?:Horizontal|Vertical)FOVDegrees|InitialCameraDolly"
)


def get_exif_orientation(image: Image.Image) -> int:
    """Return the EXIF orientation, from 1 to 8. It is 1 if the tag is missing or the EXIF data is corrupt."""
    value = None
    with suppress(Exception):  # Pillow raises many types for corrupt EXIF data
        value = image.getexif().get(ExifTags.Base.Orientation)
    return value if isinstance(value, int) and 1 <= value <= 8 else 1


def get_dpi(image: Image.Image) -> tuple[float, float] | None:
    """Return the upright image's horizontal and vertical resolution, or None. Call it before decoding the frame.

    A file that gives only the pixels' aspect ratio gets a horizontal resolution of 72.
    """
    with suppress(Exception):  # corrupt tags have any type
        info = image.info
        ratio = info.get("aspect") or info.get("resolution") or info.get("jfif_density")
        is_ratio_only = ratio and ratio[0] != ratio[1] and not info.get("jfif_unit")
        x_dpi, y_dpi = (_DEFAULT_DPI, _DEFAULT_DPI * ratio[1] / ratio[0]) if ratio and is_ratio_only else info["dpi"]
        if all(math.isfinite(dpi) and 1 < dpi <= _MAX_DPI for dpi in (x_dpi, y_dpi)):
            return (float(y_dpi), float(x_dpi)) if get_exif_orientation(image) >= 5 else (float(x_dpi), float(y_dpi))
    return None


def get_icc_profile(image: Image.Image) -> bytes | None:
    """Return the ICC profile without any bytes beyond its declared length, or None if there is no valid one."""
    profile = image.info.get("icc_profile")
    return profile[: int.from_bytes(profile[:4])] if isinstance(profile, bytes) and profile[36:40] == b"acsp" else None


def extract_panorama_xmp(image: Image.Image) -> bytes:
    """Return a new XMP packet with only the Photo Sphere projection and view of `image`, or b"" if it has none."""
    xmp = image.info.get("xmp") or b""
    text = xmp if isinstance(xmp, str) else bytes(xmp).decode("latin-1")
    if not (declaration := re.search(rf"""xmlns:([\w.-]{{1,64}})\s*=\s*["']{re.escape(_PANORAMA_NAMESPACE)}""", text)):
        return b""
    # A property is an attribute or an element.
    pattern = rf"""[\s<]{re.escape(declaration[1])}:({_PANORAMA_PROPERTY})\s*(?:=\s*["']|>)\s*([\w.+-]{{1,32}})"""
    properties = dict(re.findall(pattern, text, re.ASCII))
    attributes = "".join(f' GPano:{name}="{value}"' for name, value in properties.items())
    packet = (
        '<?xpacket begin="\ufeff" id="W5M0MpCehiHzreSzNTczkc9d"?><x:xmpmeta xmlns:x="adobe:ns:meta/">'
        '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">'
        f'<rdf:Description rdf:about="" xmlns:GPano="{_PANORAMA_NAMESPACE}"{attributes}/>'
        '</rdf:RDF></x:xmpmeta><?xpacket end="w"?>'
    )
    return packet.encode() if properties else b""


def extract_safe_exif(image: Image.Image) -> bytes:
    """Return the EXIF tags without orientation, thumbnails, maker notes and values long enough to contain an image.

    Corrupt EXIF data gives b"".
    """
    with suppress(Exception):  # Pillow raises many types for corrupt EXIF data
        exif = Image.Exif()
        exif.update(_select_safe_tags(image.getexif()))
        for group in (ExifTags.IFD.Exif, ExifTags.IFD.GPSInfo):
            if tags := _select_safe_tags(image.getexif().get_ifd(group)):
                exif[group] = tags
        return exif.tobytes() if exif else b""
    return b""


def _select_safe_tags(tags: Any) -> dict[int, Any]:
    return {tag: value for tag, value in tags.items() if tag not in _UNSAFE_TAGS and len(str(value)) <= _MAX_TAG_LENGTH}
