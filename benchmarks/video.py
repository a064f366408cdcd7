"""Video speed and peak memory at 1080p, beside deface.

Usage: python benchmarks/video.py VIDEO [PATH_OF_DEFACE]

A 1080p VIDEO is used as it is. Any other is upscaled, from a tenth of its length on. deface runs on the first
frames only, and its start-up time, measured on a one-frame video, is subtracted. facespot's is not.
For exposed faces and false masks, use `facespot evaluate anonymization`.
"""

import os
import sys
import tempfile
import time
from fractions import Fraction
from itertools import islice
from pathlib import Path

import av
from processes import measure_command

from facespot.video import detect_video

FRAME_COUNT = 100
DEFACE_FRAME_COUNT = 31
SIZE = (1920, 1080)


def encode_excerpt(source_path, output_path, frame_count):
    """Write `frame_count` frames at 1080p and 8 Mbit/s, with the source's frame rate."""
    with av.open(source_path) as source, av.open(output_path, "w") as output:
        source_stream = source.streams.video[0]
        frame_rate = Fraction(source_stream.average_rate.num, source_stream.average_rate.den)
        stream = output.add_stream("libx264", frame_rate, {"preset": "superfast"}, width=SIZE[0], height=SIZE[1])
        stream.codec_context.bit_rate = 8_000_000
        start = source_stream.frames // 10
        for index, frame in enumerate(islice(source.decode(source_stream), start, start + frame_count)):
            frame.pts = index
            frame.time_base = 1 / frame_rate
            frame.pict_type = 0
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return output_path


def print_result(name, frame_count, seconds, peak_megabytes=None):
    memory = "" if peak_megabytes is None else f", {peak_megabytes:.0f} MB"
    print(f"{name}: {frame_count} frames, {seconds:.1f} s, {frame_count / seconds:.2f} frames a second{memory}")


def run_benchmark(source_path, deface_path, directory):
    with av.open(source_path) as source:
        context = source.streams.video[0].codec_context
        is_1080p = (context.width, context.height) == SIZE
    video_path = source_path if is_1080p else encode_excerpt(source_path, directory / "input.mp4", FRAME_COUNT)
    start_time = time.perf_counter()
    frame_count = sum(1 for _ in detect_video(video_path))
    print_result("detect_video", frame_count, time.perf_counter() - start_time)
    print_result("facespot detect", frame_count, *measure_command("facespot", "detect", video_path))
    seconds, peak_megabytes = measure_command("facespot", "anonymize", video_path, "-o", directory / "default.mp4")
    print_result("facespot anonymize", frame_count, seconds, peak_megabytes)
    command = ("facespot", "anonymize", video_path, "-o", directory / "every-frame.mp4", "--every-frame")
    print_result("facespot anonymize --every-frame", frame_count, *measure_command(*command))
    if deface_path is None:
        return
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    (startup_seconds, _), (deface_seconds, peak_megabytes) = (
        measure_command(
            deface_path, encode_excerpt(video_path, directory / f"{count}.mp4", count), "--replacewith", "solid"
        )
        for count in (1, DEFACE_FRAME_COUNT)
    )
    deface_seconds -= startup_seconds
    print_result("deface, without start-up", DEFACE_FRAME_COUNT - 1, deface_seconds, peak_megabytes)
    print(
        f"facespot anonymize is {frame_count / seconds * deface_seconds / (DEFACE_FRAME_COUNT - 1):.1f} times as fast"
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory_name:
        run_benchmark(Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else None, Path(directory_name))
