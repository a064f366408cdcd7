"""Face detection, tracking and anonymization for video files and cameras. Requires the `video` extra."""

from facespot.video.anonymize import anonymize_video, find_tracks
from facespot.video.candidates import FrameDetections, detect_candidates
from facespot.video.detect import VideoFaces, detect_video
from facespot.video.linking import link_tracks
from facespot.video.scan import scan_video
from facespot.video.tracker import Tracker
from facespot.video.tracks import Track, Tracks

__all__ = [
    "FrameDetections",
    "Track",
    "Tracker",
    "Tracks",
    "VideoFaces",
    "anonymize_video",
    "detect_candidates",
    "detect_video",
    "find_tracks",
    "link_tracks",
    "scan_video",
]
