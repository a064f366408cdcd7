"""Video file suffixes. They are outside `video`, because importing that package requires PyAV."""

_VIDEO_SUFFIXES = (
    "mp4 m4v mov qt f4v 3gp 3g2 lrv insv mkv webm avi divx ts mts m2ts m2t tod mpg mpeg m2v vob mod mxf dv "
    "flv wmv asf wtv ogv rm rmvb mjpeg mjpg h264 264 h265 265 hevc ivf y4m"
)
VIDEO_SUFFIXES = frozenset(f".{suffix}" for suffix in _VIDEO_SUFFIXES.split())
VIDEO_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
