"""Random access to the frames of a video, numbered and timed exactly as a sequential decode gives them."""

import io
import threading
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import Self

import av
import numpy as np

from facespot.arrays import ImageArray
from facespot.atomic import write_atomically
from facespot.errors import VideoError
from facespot.video.read import open_video
from facespot.video.scan import format_checksum

_INDEX_FORMAT_VERSION = 1
_MAX_SEEK_ATTEMPTS = 4
_MAX_CACHED_FRAMES = 150


class FrameIndex:
    """The time of each frame, and the keyframes. Other threads can read it while `build` appends to it.

    Attributes:
        times: Seconds, ascending, as in the tracks file.
        keyframe_indices: The frames that decoding can start at.
        keyframe_timestamps: Their timestamps in the container, strictly ascending.
        checksum: The video's checksum, as in the tracks file. None until the index is complete.
    """

    def __init__(self) -> None:
        self.times = array("d")
        self.keyframe_indices = array("q")
        self.keyframe_timestamps = array("q")
        self.checksum: str | None = None
        self.is_complete = False

    def build(self, path: Path) -> Iterator[None]:
        """Decode the video at `path` once, yielding after each frame."""
        with open_video(path) as reader:
            last_timestamp = None
            for frame in reader.read_frames():
                timestamp = frame.best_effort_timestamp
                if timestamp is not None and (last_timestamp is None or timestamp > last_timestamp):
                    last_timestamp = timestamp
                    if frame.key_frame:
                        self.keyframe_timestamps.append(timestamp)
                        self.keyframe_indices.append(len(self.times))
                self.times.append(reader.get_time(frame))
                yield
            self.checksum = format_checksum(reader.checksum)
        self.is_complete = True

    def find_frame(self, time: float) -> int:
        """Return the index of the frame nearest to `time` in seconds."""
        after = min(bisect_left(self.times, time), len(self.times) - 1)
        return after - 1 if after > 0 and time - self.times[after - 1] < self.times[after] - time else after

    def find_keyframe(self, index: int) -> int:
        """Return the index of the last keyframe at or before frame `index`, or 0."""
        position = bisect_right(self.keyframe_indices, index)
        return self.keyframe_indices[position - 1] if position else 0

    def save(self, path: Path) -> None:
        buffer = io.BytesIO()
        keyframes = [self.keyframe_indices, self.keyframe_timestamps]
        np.savez(
            buffer, version=_INDEX_FORMAT_VERSION, times=self.times, keyframes=keyframes, checksum=str(self.checksum)
        )
        write_atomically(path, buffer.getvalue(), durable=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Return the saved index, or an empty one if `path` is missing or of another format version."""
        index = cls()
        if path.exists():
            with np.load(path) as arrays:
                if arrays["version"] == _INDEX_FORMAT_VERSION:
                    index.times.extend(arrays["times"].tolist())
                    index.keyframe_indices.extend(arrays["keyframes"][0].tolist())
                    index.keyframe_timestamps.extend(arrays["keyframes"][1].tolist())
                    index.checksum = str(arrays["checksum"])
                    index.is_complete = True
        return index


class FrameReader:
    """One decoder position in a video. Thread-safe.

    Args:
        cache_bytes: The size of the cache of decoded frames, which makes stepping backwards fast.
    """

    def __init__(self, path: Path, index: FrameIndex, cache_bytes: int = 0) -> None:
        self._path = path
        self._index = index
        self._cache: dict[int, av.VideoFrame] = {}
        self._lock = threading.Lock()
        self._resources = ExitStack()
        self._frames: Iterator[av.VideoFrame]
        self._reopen_video()
        self.geometry = self._reader.geometry
        frame_bytes = sum(plane.buffer_size for plane in self._reader.first_frame.planes)
        self._max_cached_count = min(max(cache_bytes // frame_bytes, 1), _MAX_CACHED_FRAMES)
        self._is_closed = False

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._cache.clear()
            self._resources.close()

    def read_frame(self, index: int) -> av.VideoFrame:
        """Return frame `index`. It is shared with the cache and the decoder, and must not be modified."""
        if (frame := self._cache.get(index)) is not None:
            return frame
        with self._lock:
            if self._is_closed:
                raise VideoError(f"{self._path}: the reader is closed")
            try:
                if index not in self._cache and not self._index.find_keyframe(index) <= self._next_index <= index:
                    self._seek_frame(index)
                while index not in self._cache:
                    self._decode_next_frame(index)
            except (StopIteration, av.FFmpegError) as error:
                self._reopen_video()
                raise VideoError(f"{self._path}: cannot decode frame {index}") from error
            return self._cache[index]

    def read_pixels(self, index: int, max_side: int) -> ImageArray:
        """Return frame `index` as upright RGB (H, W, 3), downscaled to a long edge of at most `max_side`."""
        return self.geometry.to_rgb(self.read_frame(index), max_side)

    def prefetch_before(self, index: int) -> None:
        """Decode frames before `index` in the background, so that a step backwards need not decode from a keyframe."""
        target_index = max(index - self._max_cached_count // 3, 0)

        def prefetch_frame() -> None:
            with suppress(VideoError):  # raised again if the frame is requested
                self.read_frame(target_index)

        if target_index not in self._cache and not self._lock.locked():
            threading.Thread(target=prefetch_frame).start()

    def _decode_next_frame(self, target_index: int) -> None:
        """Cache the next frame, and evict the one farthest from `target_index`."""
        self._cache[self._next_index] = next(self._frames)
        self._next_index += 1
        if len(self._cache) > self._max_cached_count:
            del self._cache[max(self._cache, key=lambda index: abs(index - target_index))]

    def _seek_frame(self, index: int) -> None:
        """Position the decoder at a keyframe at or before `index`.

        A container without an index, such as MPEG-TS, can land after the requested keyframe, so earlier ones are tried.
        """
        position = bisect_right(self._index.keyframe_indices, index) - 1
        for attempt in range(position, max(position - _MAX_SEEK_ATTEMPTS, 0), -1):
            with suppress(av.FFmpegError):
                if self._seek_to_keyframe(self._index.keyframe_timestamps[attempt], position):
                    return
        self._reopen_video()

    def _seek_to_keyframe(self, timestamp: int, last_position: int) -> bool:
        """Seek to `timestamp`, and return whether that led to one of the keyframes up to `last_position`."""
        timestamps = self._index.keyframe_timestamps
        self._reader.container.seek(timestamp, stream=self._reader.stream)
        self._reader.decoder.flush_buffers()
        # An empty packet with a timestamp repeats a frame; the one without, at the end, flushes the decoder.
        packets = (item for item in self._reader.container.demux(self._reader.stream) if item.size or item.dts is None)
        frames = chain.from_iterable(map(self._reader.decode_packet, packets))
        for frame in frames:
            frame_timestamp = frame.best_effort_timestamp
            if frame_timestamp is None or frame_timestamp > timestamps[last_position]:
                break
            position = bisect_left(timestamps, frame_timestamp)
            if frame.key_frame and timestamps[position] == frame_timestamp:
                self._frames = chain([frame], frames)
                self._next_index = self._index.keyframe_indices[position]
                return True
        return False

    def _reopen_video(self) -> None:
        self._resources.close()
        self._reader = self._resources.enter_context(open_video(self._path))
        self._frames = self._reader.read_frames()
        self._next_index = 0
