import argparse
import base64
import io
import threading
import time
from contextlib import ExitStack

import av
import httpx
import numpy as np
import pytest
from PIL import Image

from facespot.cli import review
from facespot.review.server import ReviewServer


class ReviewClient:
    """A running review server on the loopback interface, and a client for it."""

    def __init__(self, arguments):
        parser = argparse.ArgumentParser()
        review.add_arguments(parser)
        options = parser.parse_args([*map(str, arguments), "--model", "fast", "--threads", "1"])
        self._resources = ExitStack()
        self.session = self._resources.enter_context(review.open_session(options))
        server = ReviewServer(self.session)
        thread = threading.Thread(target=server.run)
        thread.start()
        self._resources.callback(thread.join)
        self._resources.callback(server.stop)
        self.url = server.url
        self.http = self._resources.enter_context(
            httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=60)
        )

    def close(self):
        self._resources.close()

    def run_detection(self):
        self.session.start_detection()
        self.session.detection.wait()

    def get_json(self, name, **parameters):
        response = self.http.get(f"api/{name}", params=parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def post_json(self, name, **body):
        response = self.http.post(f"api/{name}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def apply_edit(self, action, index=0, **fields):
        return self.post_json("edit", action=action, index=index, **fields)["region"]

    def list_regions(self, group="masked"):
        return self.get_json("regions", group=group)

    def get_pixels(self, index=0, **parameters):
        jpeg = base64.b64decode(self.get_json("frame", index=index, **parameters)["image"])
        return np.asarray(Image.open(io.BytesIO(jpeg)), int)

    def run_export(self, **body):
        self.post_json("export", **body)
        self.session.export.wait()
        return self.get_json("status")["export"]


@pytest.fixture(autouse=True)
def state_root(tmp_path, monkeypatch):
    monkeypatch.setenv("FACESPOT_STATE_DIR", str(tmp_path / "state"))
    return tmp_path / "state"


@pytest.fixture
def start_review():
    clients = []

    def start(source, output, *arguments, detect=True):
        clients.append(client := ReviewClient([source, "-o", output, *arguments]))
        if detect:
            client.run_detection()
        return client

    yield start
    for client in clients:
        client.close()


@pytest.fixture
def wait_until():
    def wait(condition, timeout_seconds=30):
        deadline = time.monotonic() + timeout_seconds
        while not (result := condition()):
            assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} seconds"
            time.sleep(0.01)
        return result

    return wait


@pytest.fixture
def photo_directory(tmp_path, astronaut):
    """Three 192 x 128 images: a.png and b.png with a face near (84, 45), and z.png without one."""
    directory = tmp_path / "photos"
    directory.mkdir()
    portrait = astronaut.image.resize((192, 192)).crop((0, 0, 192, 128))
    portrait.save(directory / "a.png")
    portrait.resize((96, 64)).resize((192, 128)).save(directory / "b.png")
    Image.new("RGB", (192, 128), "skyblue").save(directory / "z.png")
    return directory


@pytest.fixture(scope="session")
def video_path(tmp_path_factory, astronaut):
    """40 frames of 256 x 160 at 10 a second, in a format that browsers cannot play.

    A face is at rest near (84, 45). A 40 x 20 plate starts at (10, 134), and moves right by 4 pixels a frame.
    """
    path = tmp_path_factory.mktemp("video") / "video.avi"
    plate = np.random.default_rng(0).integers(60, 256, (4, 8, 3), np.uint8).repeat(5, 0).repeat(5, 1)
    with av.open(path, "w") as container:
        stream = container.add_stream("mpeg4", 10, {"g": "8", "b": "2M"}, width=256, height=160)
        for index in range(40):
            pixels = np.full((160, 256, 3), 150, np.uint8)
            pixels[:110, :192] = np.asarray(astronaut.image.resize((192, 192)))[:110]
            pixels[134:154, 10 + 4 * index : 50 + 4 * index] = plate
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path
