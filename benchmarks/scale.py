"""Time and memory against the size of the job, and throughput against threads.

Usage: python benchmarks/scale.py JPEG_DIRECTORY
"""

import math
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import numpy as np
from PIL import Image
from processes import measure_command

import facespot
from facespot.imaging.read import EXAMPLE_IMAGE_PATH, read_size

files = sorted(Path(sys.argv[1]).rglob("*.jpg"))
random.Random(0).shuffle(files)
print("detect, 1 photo: {:.2f} s, {:.0f} MB".format(*measure_command("facespot", "detect", EXAMPLE_IMAGE_PATH)))
# Peak memory depends on the largest image, so both runs end with the same ten largest.
files = sorted(files[:5000], key=lambda path: math.prod(read_size(path)))
largest = files[-10:]
others = files[:-10]
random.Random(0).shuffle(others)
for count in (500, 5000):
    listing = "\n".join(map(str, [*islice(cycle(others), count - len(largest)), *largest]))
    seconds, peak_megabytes = measure_command("facespot", "detect", "-", stdin=listing)
    print(f"detect, {count} files: {seconds:.2f} s, {peak_megabytes:.0f} MB")

with tempfile.TemporaryDirectory() as directory:
    photo = facespot.read_image(EXAMPLE_IMAGE_PATH)
    Image.fromarray(np.tile(photo, (17, 23, 1))).save(source := Path(directory, "large.jpg"), quality=90)
    seconds, peak_megabytes = measure_command("facespot", "anonymize", source, "-o", Path(directory, "safe.jpg"))
    print(f"anonymize, {17 * 23 * 512**2 / 1e6:.0f} megapixels: {seconds:.1f} s, {peak_megabytes:.0f} MB")

detector = facespot.Detector(threads=1)
frame = np.array(Image.fromarray(photo).resize((640, 480)))
fps_by_thread_count = {1: [], 2: []}
for _ in range(15):
    for threads, values in fps_by_thread_count.items():
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            list(pool.map(detector.detect, [frame] * 200))
            values.append(200 / (time.perf_counter() - start))
one_thread_fps, two_thread_fps = map(median, fps_by_thread_count.values())
print(
    f"one Detector, VGA frames a second: {one_thread_fps:.0f} from one thread, "
    f"{two_thread_fps:.0f} from two ({two_thread_fps / one_thread_fps:.2f} times)"
)
