"""Time the review page in Chromium, on many photos or on a long video, and record the server's memory.

    python benchmarks/review.py DIRECTORY [--photo-count 5000]
    python benchmarks/review.py VIDEO [--minutes 60]

The input is repeated to that size, by links or without re-encoding. The page is timed twice: during detection, and
resumed from a complete file, which repeats the detections of the first copy. A step is timed from the key press to the
animation frame after the new image is drawn.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path

import av
import numpy as np
import psutil
from playwright.sync_api import sync_playwright

from facespot.jobs.inputs import list_inputs
from facespot.video import Tracks

FACESPOT = [sys.executable, "-m", "facespot"]
CHROMIUM_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
TIME_KEY_PRESSES = """async ([keys, count, pauseMs, elementId]) => {
  const durations = [];
  for (let index = 0; index < count; index++) {
    const element = document.getElementById(elementId);
    const previousText = element.textContent;
    const changed = new Promise((resolve) => {
      const observer = new MutationObserver(() => element.textContent !== previousText && resolve(observer));
      observer.observe(element, { childList: true });
    });
    const start = performance.now();
    dispatchEvent(new KeyboardEvent("keydown", { key: keys[index % keys.length] }));
    (await changed).disconnect();
    await new Promise(requestAnimationFrame);
    durations.push(performance.now() - start);
    await new Promise((resolve) => setTimeout(resolve, pauseMs));
  }
  return durations;
}"""


def repeat_photos(source, photo_count, directory, model_options):
    """Link `photo_count` photos into `directory`, and return the arguments of a fresh and of a resumed review."""
    saved_path = directory / "detections.jsonl"
    command = [*FACESPOT, "anonymize", source, "-o", directory / "first", "--save-detections", saved_path]
    subprocess.run([*command, *model_options], check=True, stdout=subprocess.DEVNULL)
    lines = {line["path"]: line for line in map(json.loads, saved_path.read_text().splitlines())}
    (photos := directory / "photos").mkdir()
    with saved_path.open("w") as file:
        for index, item in zip(range(photo_count), cycle(list_inputs(source).files)):
            (link := photos / f"{index:05}{Path(item.path).suffix}").symlink_to(Path(item.path).resolve())
            print(json.dumps(lines[item.path] | {"path": str(link)}), file=file)
    arguments = [photos, "-o", directory / "output"]
    return arguments, [*arguments, "--detections", saved_path]


def repeat_video(source, minutes, directory, model_options):
    """Loop `source` for `minutes`, and return the arguments of a fresh and of a resumed review."""
    saved_path = directory / "tracks.json"
    command = [*FACESPOT, "anonymize", source, "-o", directory / "first.mp4", "--save-tracks", saved_path]
    subprocess.run([*command, *model_options], check=True, stdout=subprocess.DEVNULL)
    with av.open(source) as container:
        duration = container.duration / av.time_base
        copy_count = max(1, round(60 * minutes / duration))
        with av.open(directory / "long.mp4", "w") as output:
            stream = output.add_stream_from_template(container.streams.video[0])
            for copy_index in range(copy_count):
                container.seek(0)
                for packet in container.demux(video=0):
                    if packet.size:
                        offset = round(copy_index * duration / packet.time_base)
                        packet.pts += offset
                        packet.dts += offset
                        packet.stream = stream
                        output.mux(packet)
    first = Tracks.load(saved_path)
    copies = [(track, index * duration) for index in range(copy_count) for track in first.tracks]
    tracks = [
        replace(track, id=track_id, times=[round(time + offset, 6) for time in track.times])
        for track_id, (track, offset) in enumerate(copies, 1)
    ]
    replace(first, frames=first.frames * copy_count, tracks=tracks, checksum=None).save(saved_path)
    arguments = [directory / "long.mp4", "-o", directory / "output.mp4"]
    return arguments, [*arguments, "--tracks", saved_path]


@contextmanager
def open_review(browser, arguments, state_directory):
    """Start the command, wait for its first image, and yield the page and the server process."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    start = time.perf_counter()
    environment = os.environ | {"FACESPOT_STATE_DIR": str(state_directory)}
    command = [*FACESPOT, "review", *arguments, "--no-browser"]
    with psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, env=environment) as server:
        try:
            page.goto(server.stdout.readline().strip())
            page.wait_for_selector("#position:not(:empty)")
            seconds = time.perf_counter() - start
            print(f"  start to first image: {seconds:.1f} s; CPU {get_cpu_seconds(server)[0]:.1f} s in the server")
            yield page, server
        finally:
            page.close()
            server.terminate()


def get_cpu_seconds(server):
    """Return the CPU time of the server and of the browser, which other load on the machine barely changes."""
    browser_processes = [process for process in psutil.Process().children(recursive=True) if process.pid != server.pid]
    return np.array([sum(sum(process.cpu_times()[:2]) for process in group) for group in ([server], browser_processes)])


def time_key_presses(page, server, label, keys, count, pause_ms, element_id="frame-name"):
    start_seconds = get_cpu_seconds(server)
    durations = page.evaluate(TIME_KEY_PRESSES, [keys, count, pause_ms, element_id])
    server_ms, browser_ms = 1000 * (get_cpu_seconds(server) - start_seconds) / count
    median, percentile_95, maximum = np.percentile(durations, [50, 95, 100])
    print(
        f"  {label}: median {median:.0f} ms, 95th percentile {percentile_95:.0f}, max {maximum:.0f}; "
        f"CPU {server_ms:.0f} ms in the server and {browser_ms:.0f} in the browser; "
        f"server memory {server.memory_info().rss / 1e6:.0f} MB; load average {psutil.getloadavg()[0]:.1f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", type=Path, help="a directory of single-frame photos, or a video")
    parser.add_argument("--photo-count", type=int, default=5000)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--step-count", type=int, default=100)
    parser.add_argument("--pause-ms", type=int, default=150, help="between key presses")
    parser.add_argument("--model", help="default: that of `facespot review`")
    options = parser.parse_args()
    model_options = ["--model", options.model] if options.model else []
    steps = options.step_count, options.pause_ms

    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        directory = Path(name)
        if options.source.is_dir():
            fresh, resumed = repeat_photos(options.source, options.photo_count, directory, model_options)
        else:
            fresh, resumed = repeat_video(options.source, options.minutes, directory, model_options)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS)
        print("During detection")
        with open_review(browser, [*fresh, *model_options], directory / "state") as (page, server):
            page.wait_for_timeout(1000)
            time_key_presses(page, server, "next", ["ArrowRight"], *steps)
        print("Resumed")
        with open_review(browser, resumed, directory / "state") as (page, server):
            page.wait_for_selector("#task", state="hidden", timeout=0)
            page.wait_for_selector(".thumbnail.loaded", timeout=0)
            page.wait_for_selector(".thumbnail:not(.loaded)", state="detached", timeout=0)
            print(f"  {page.inner_text('#masked-count')} masked faces or tracks")
            time_key_presses(page, server, "next", ["ArrowRight"], *steps)
            time_key_presses(page, server, "next, without a pause", ["ArrowRight"], options.step_count, 0)
            time_key_presses(page, server, "jump by 300", ["PageDown"], 10, options.pause_ms)
            time_key_presses(page, server, "previous", ["ArrowLeft"], *steps)
            page.keyboard.press("ArrowDown")
            time_key_presses(page, server, "edit and save", ["u"], 10, 3 * options.pause_ms, "masked-count")


if __name__ == "__main__":
    main()
