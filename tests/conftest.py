import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from PIL import Image

import facespot
from facespot.cli import main
from facespot.detection.boxes import compute_iou
from facespot.imaging.read import EXAMPLE_IMAGE_PATH

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")

# Where the astronaut's face and its five landmarks are, model-labelled.
FACE_BOX = np.array([[178.0, 62, 272, 178]])
FACE_LANDMARKS = np.array([[204.0, 101], [247, 104], [225, 127], [202, 142], [245, 144]])


class Astronaut:
    path = EXAMPLE_IMAGE_PATH
    box = FACE_BOX
    landmarks = FACE_LANDMARKS

    @property
    def pixels(self):
        return facespot.read_image(EXAMPLE_IMAGE_PATH)

    @property
    def image(self):
        return Image.fromarray(self.pixels)

    def is_detected(self, faces, scale_factor=1.0, offset=(0, 0)):
        return len(faces) > 0 and compute_iou(faces.boxes, FACE_BOX * scale_factor + np.tile(offset, 2)).max() > 0.6


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FACESPOT_STATE_DIR", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def astronaut():
    return Astronaut()


@pytest.fixture(scope="session")
def detector():
    return facespot.Detector(threads=1)


@pytest.fixture(scope="session")
def samples():
    directory = Path(os.environ.get("FACESPOT_SAMPLES", Path(__file__).parents[2] / "shared" / "samples"))
    if not directory.is_dir():
        pytest.skip("needs the benchmark samples: see docs/development.md")
    return directory


class CommandResult:
    def __init__(self, exit_code, stdout, stderr):
        self.exit_code = exit_code
        self.stdout = stdout
        self.stderr = stderr

    @property
    def json_lines(self):
        return [json.loads(line) for line in self.stdout.splitlines()]


@pytest.fixture
def cli(capsys):
    def run(*arguments):
        capsys.readouterr()
        try:
            exit_code = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            exit_code = stop.code
        return CommandResult(exit_code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def labeled_dataset(tmp_path_factory, astronaut):
    """Eight images in RetinaFace's layout: six of the astronaut at several sizes, and two without a face."""
    directory = tmp_path_factory.mktemp("set")
    (directory / "images" / "people").mkdir(parents=True)
    lines = []
    for index, image_size in enumerate((96, 128, 160, 192, 256, 320)):
        astronaut.image.resize((image_size, image_size)).save(directory / "images" / "people" / f"{index}.jpg")
        x1, y1, x2, y2 = FACE_BOX[0] * image_size / 512
        landmarks = " ".join(f"{x} {y} 0" for x, y in FACE_LANDMARKS * image_size / 512)
        lines += [f"# people/{index}.jpg", f"{x1} {y1} {x2 - x1} {y2 - y1} {landmarks} 1"]
    for index, box in enumerate(((300, 0, 512, 300), (0, 260, 300, 512))):
        astronaut.image.crop(box).save(directory / "images" / f"empty{index}.jpg")
        lines.append(f"# empty{index}.jpg")
    (directory / "label.txt").write_text("\n".join(lines) + "\n")
    return directory


@pytest.fixture
def run_examples(cli, astronaut, labeled_dataset, tmp_path, monkeypatch):
    """Run a docs page's code blocks of one language, in a directory with the files that they name."""

    def run(page, language, *, replacements=()):
        shutil.copytree(labeled_dataset, tmp_path / "my-faces", dirs_exist_ok=True)
        for name in ("photo.jpg", "photos/a.jpg", "photos/b.jpg"):
            (tmp_path / name).parent.mkdir(exist_ok=True)
            shutil.copy(astronaut.path, tmp_path / name)
        monkeypatch.chdir(tmp_path)
        text = (Path(__file__).parents[1] / "docs" / page).read_text()
        for old, new in replacements:
            assert old in text
            text = text.replace(old, new)
        blocks = re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
        assert blocks
        names = {"__name__": "__main__"}
        for block in blocks:
            if language == "python":
                exec(block, names)
                continue
            for program, *arguments in (shlex.split(line, comments=True) for line in block.splitlines()):
                if program == "facespot" and "--ray" not in arguments:
                    result = cli(*arguments)
                    assert result.exit_code == 0, result.stderr
                else:
                    subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True, timeout=300)
        return names

    return run
