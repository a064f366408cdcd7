import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from facespot import Detector


@pytest.mark.parametrize("threads", [1, 2])
def test_detector_is_thread_safe(astronaut, detector, threads):
    images = [astronaut.pixels[: 190 + 20 * index, 5 * index :] for index in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(Detector(threads=threads).detect, images)) == list(map(detector.detect, images))


def test_detector_is_picklable(astronaut):
    detector = Detector(threshold=0.05, max_side=300)
    assert pickle.loads(pickle.dumps(detector)).detect(astronaut.path) == detector.detect(astronaut.path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_detector_can_be_used_and_freed_after_fork(astronaut):
    program = f"""
import gc, os, signal, sys, facespot
path = {str(astronaut.path)!r}
detector = facespot.Detector(threads=2, max_side=400)
serial = detector.detect(path)
if not os.fork():
    signal.alarm(30)
    same = [detector.detect(path), *detector.detect_many([path] * 3)] == [serial] * 4
    del detector
    gc.collect()
    sys.exit(0 if same else 1)
assert os.wait()[1] == 0 and detector.detect(path) == serial
"""
    assert subprocess.run([sys.executable, "-c", program], timeout=60).returncode == 0
