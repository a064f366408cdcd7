"""Live frames from a camera or from a file played in real time."""

import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
from av.container import InputContainer

from facespot.errors import VideoError
from facespot.video.read import open_video

_DRIVERS = {"linux": "v4l2", "darwin": "avfoundation", "win32": "dshow"}
_HD_MODE = {"framerate": "30", "video_size": "1280x720"}
_SCREEN_NAME_PREFIX = "Capture screen"  # AVFoundation numbers the screens after the cameras
_MAX_CONSECUTIVE_ERROR_COUNT = 30
_POLL_INTERVAL_SECONDS = 0.002
_JOIN_TIMEOUT_SECONDS = 2


class TimedFrame(NamedTuple):
    time: float
    frame: av.VideoFrame
    pixel_aspect: float = 1.0


def read_live_frames(source: str) -> Iterator[TimedFrame]:
    """Return the frames of a video file in real time, or of the camera that has `source` as its index or name."""
    return _play_file(Path(source)) if Path(source).is_file() else _capture_frames(source)


def get_camera_address(camera: str, platform: str = sys.platform) -> tuple[str, str]:
    """Return FFmpeg's driver for `platform`, and its address for a camera's index or name. A screen is never chosen.

    Raises:
        VideoError: `camera` is an index, and the driver lists no such camera.
    """
    driver = _DRIVERS.get(platform, "v4l2")
    if driver == "v4l2":
        return driver, f"/dev/video{camera}" if camera.isdecimal() else camera
    name = camera
    if camera.isdecimal():
        names = _list_camera_names(driver)
        if int(camera) >= len(names):
            raise VideoError(f"no file is named {camera}, and {driver} lists no camera {camera}; it lists {names}")
        name = names[int(camera)]
    return driver, f"{name}:none" if driver == "avfoundation" else f"video={name}"


def list_capture_modes(driver: str) -> list[dict[str, str]]:
    """Return the driver options to try, in order.

    Uncompressed USB video is slow at high resolutions, so V4L2 is asked for MJPEG first. DirectShow chooses a format
    that has the requested size and rate. AVFoundation rejects a camera unless it supports the requested rate.
    """
    mjpeg_modes = [_HD_MODE | {"input_format": "mjpeg"}] if driver == "v4l2" else []
    return [*mjpeg_modes, _HD_MODE, {"framerate": "30"}, {}]


class LatestFrameReader:
    """Reads `frames` on a thread. Iteration yields the latest unread frame, and drops the older ones."""

    def __init__(self, frames: Iterator[TimedFrame]) -> None:
        self._condition = threading.Condition()
        self._latest: TimedFrame | None = None
        self._error: Exception | None = None
        self._is_finished = False
        self._thread = threading.Thread(target=self._read_frames, args=(frames,), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[TimedFrame]:
        while True:
            with self._condition:
                self._condition.wait_for(lambda: self._latest or self._is_finished)
                latest = self._latest
                self._latest = None
            if latest is None:
                break
            yield latest
        if self._error:
            raise self._error

    def close(self) -> None:
        self._is_finished = True
        self._thread.join(_JOIN_TIMEOUT_SECONDS)

    def _read_frames(self, frames: Iterator[TimedFrame]) -> None:
        try:
            for frame in frames:
                if self._is_finished:
                    break
                with self._condition:
                    self._latest = frame
                    self._condition.notify()
        except Exception as error:  # re-raised in the consumer's thread
            self._error = error
        with self._condition:
            self._is_finished = True
            self._condition.notify()


def _list_camera_names(driver: str) -> list[str]:
    """Return the cameras' names. AVFoundation's device name may be an index, with the name as its description."""
    try:
        devices = av.enumerate_input_devices(driver)
    except (av.FFmpegError, ValueError):
        return ["default"] if driver == "avfoundation" else []
    return [
        device.description if driver == "avfoundation" else device.name
        for device in devices
        if "video" in device.media_types and not device.description.startswith(_SCREEN_NAME_PREFIX)
    ]


def _play_file(path: Path) -> Iterator[TimedFrame]:
    with open_video(path) as reader:
        start_time = time.monotonic() - reader.get_time(reader.first_frame)
        for frame in reader.read_frames():
            time.sleep(max(0, start_time + reader.get_time(frame) - time.monotonic()))
            yield TimedFrame(reader.get_time(frame), frame, reader.geometry.pixel_aspect)


def _capture_frames(camera: str) -> Iterator[TimedFrame]:
    """Skip the corrupt frames that USB cameras occasionally deliver, unless there is nothing else."""
    with _open_camera(camera) as container:
        start_time = time.monotonic()
        error_count = 0
        while True:
            try:
                for packet in container.demux(video=0):
                    # An empty packet would flush the decoder, which then accepts no more input.
                    frames = packet.decode() if packet.size and not packet.is_corrupt else []
                    error_count = 0 if frames else error_count + 1
                    if error_count > _MAX_CONSECUTIVE_ERROR_COUNT:
                        raise VideoError(f"camera {camera}: {error_count} consecutive frames are corrupt")
                    for frame in frames:
                        yield TimedFrame(round(time.monotonic() - start_time, 6), frame)
                return
            except av.error.BlockingIOError:  # AVFoundation has no frame ready
                time.sleep(_POLL_INTERVAL_SECONDS)
            except av.FFmpegError as error:
                error_count += 1
                if error_count > _MAX_CONSECUTIVE_ERROR_COUNT:
                    raise VideoError(f"camera {camera}: {error.strerror}") from error


def _open_camera(camera: str) -> InputContainer:
    driver, address = get_camera_address(camera)
    for mode in list_capture_modes(driver):
        try:
            return av.open(address, "r", driver, mode)
        except (av.FFmpegError, ValueError) as error:
            reason = getattr(error, "strerror", error)
    raise VideoError(
        f"no file is named {camera}, and no camera opened: tried {address} through {driver}, "
        f"at 1280 x 720 and at its default size ({reason}). Give another camera's index or name, or a video file"
    )
