from pathlib import Path

import pytest
from PIL import Image

from facespot import Detector


@pytest.fixture(scope="session")
def portrait(astronaut):
    return astronaut.image.crop((97, 0, 353, 256)).resize((96, 96))


@pytest.fixture(scope="session")
def two_portraits(portrait):
    image = Image.new("RGB", (192, 96))
    image.paste(portrait)
    image.paste(portrait, (96, 0))
    return image


@pytest.fixture(autouse=True)
def input_directory(tmp_path, tmp_path_factory, monkeypatch, portrait):
    """The working directory has in/a.JPG and in/deep/a.png with one face each, and in/blank.png with none."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACESPOT_STATE_DIR", str(tmp_path_factory.mktemp("state")))
    Path("in/deep").mkdir(parents=True)
    portrait.save("in/a.JPG")
    portrait.save("in/deep/a.png")
    Image.new("RGB", (40, 30)).save("in/blank.png")


@pytest.fixture
def list_files():
    return lambda directory: sorted(
        path.relative_to(directory).as_posix() for path in Path(directory).rglob("*") if path.is_file()
    )


@pytest.fixture
def interrupt_after(monkeypatch):
    """Raise KeyboardInterrupt once, in the call of `Detector.detect` after `image_count` others. Returns the calls."""

    def patch_detect(image_count):
        detect = Detector.detect
        sources = []

        def detect_or_interrupt(self, source):
            sources.append(source)
            if len(sources) == image_count + 1:
                raise KeyboardInterrupt
            return detect(self, source)

        monkeypatch.setattr(Detector, "detect", detect_or_interrupt)
        return sources

    return patch_detect


@pytest.fixture
def write_video(portrait):
    import av

    def write(path, container_format=None, codec="mpeg4"):
        with av.open(path, "w", container_format) as container:
            stream = container.add_stream(codec, 25)
            stream.codec_context.width, stream.codec_context.height = portrait.size
            for _ in range(3):
                container.mux(stream.encode(av.VideoFrame.from_image(portrait)))
            container.mux(stream.encode(None))

    return write
