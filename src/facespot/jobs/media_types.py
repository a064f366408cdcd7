"""Classification of a file as an image, a video, an unsupported image or something else."""

import os
import re
from pathlib import Path
from typing import Literal

from facespot.imaging.formats import IMAGE_SUFFIXES
from facespot.video_formats import VIDEO_SUFFIXES

MediaType = Literal["image", "video", "unsupported", "other"]

_RAW_SUFFIXES = "3fr ari arw bay cr2 cr3 crw dcr dng erf fff gpr iiq k25 kdc mef mos mrw nef nrw orf pef raf raw rw2 "
_RAW_SUFFIXES += "rwl sr2 srf srw x3f braw r3d crm"
_OTHER_IMAGE_SUFFIXES = "jxl jp2 j2k j2c jpf jpx jpm jxr wdp hdp psd psb xcf exr hdr tga pcx dds qoi sgi bpg dcm pam"
UNSUPPORTED_SUFFIXES = frozenset(f".{suffix}" for suffix in f"{_RAW_SUFFIXES} {_OTHER_IMAGE_SUFFIXES}".split())
_HEADER_SIZE = 1024
# The first signature that matches the start of a file gives its type.
_SIGNATURES: list[tuple[MediaType, bytes]] = [
    ("image", rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|P[1-6]\s+[#\d]"),
    ("image", rb"....ftyp(avi[fs]|hei|hev|mif1|msf1)"),
    ("unsupported", rb"\xff\x0a|\0\0\0\x0c(JXL |jP  )|\xff\x4f\xff\x51|8BPS|v/1\x01|....ftypcrx |FUJIFILMCCD"),
    ("other", rb"....ftyp(M4[ABP] |F4[AB] )"),  # audio
    ("video", rb"....(ftyp|moov|mdat)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01|\.RMF|YUV4MPEG2|DKIF|DHAV"),
    ("video", rb"\0\0\x01[\xba\xb3]|\0\0\0\x01[\x09\x27\x40\x46\x67]|OggS.{24}(\x80theora|fishead)"),
    ("video", rb"\x06\x0e\x2b\x34|\x30\x26\xb2\x75|\x1f\x07\0[\x3f\xbf]"),  # MXF, ASF, DV
    ("video", rb"(?=.*\xff)((G.{187}){5}|(....G.{187}){5})"),  # transport streams
]
_AUDIO_SUFFIXES = frozenset({".m4a", ".m4b", ".m4r", ".mka", ".weba", ".wma", ".3ga", ".aac", ".ra"})


def classify_file(path: str) -> MediaType:
    """Return the type of the file at `path`, from its suffix or, if that is unknown, from its first bytes.

    A path that cannot be read counts as an image, so that the job fails on it and reports the cause.
    """
    suffix = os.path.splitext(path)[1].lower()  # noqa: PTH122 (several times faster than Path)
    if suffix in IMAGE_SUFFIXES:
        return "image"
    if suffix in VIDEO_SUFFIXES:
        return "video"
    if suffix in _AUDIO_SUFFIXES:
        return "other"
    try:
        if not Path(path).is_file():  # reading a pipe's header would consume it
            return "image"
        with Path(path).open("rb") as file:
            header = file.read(_HEADER_SIZE)
    except (OSError, ValueError):
        return "image"
    if suffix in UNSUPPORTED_SUFFIXES:  # unless misnamed; a raw file has a TIFF header, followed by a preview
        return "image" if header.startswith((b"\xff\xd8\xff", b"\x89PNG")) else "unsupported"
    return next(
        (media_type for media_type, signature in _SIGNATURES if re.match(signature, header, re.DOTALL)), "other"
    )
