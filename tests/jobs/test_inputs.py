import io
import os
import shutil
import sys
from pathlib import Path

import pytest

from facespot.jobs.inputs import InputFile, list_inputs
from facespot.jobs.outputs import get_copy_suffix, plan_output_paths
from facespot.parallel import count_usable_cpus
from facespot.walk import walk_files

IMAGE_PATHS = ["in/a.JPG", "in/blank.png", "in/deep/a.png"]


@pytest.fixture
def set_stdin(monkeypatch):
    return lambda content: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))


def test_every_directory_entry_is_accounted_for(cli, portrait):
    for directory in (".thumbnails", "@eaDir", "#recycle", "$RECYCLE.BIN"):
        Path("in", directory).mkdir()
        portrait.save(f"in/{directory}/a.jpg")
    portrait.save("in/no suffix", "JPEG")
    portrait.save("in/raw.NEF", "TIFF")
    Path("in/download").write_bytes(b"\xff\x0a" + bytes(50))
    Path("in/notes.txt").write_text("not an image")
    Path("in/._a.JPG").write_text("metadata")
    Path("in/video.mov").touch()
    Path("in/loop").symlink_to("loop")
    Path("in/broken.jpg").symlink_to("missing")
    os.mkfifo("in/pipe.jpg")
    result = cli("crop", "in", "-o", "out")
    assert [line["path"] for line in result.json_lines] == [*IMAGE_PATHS[:2], "in/no suffix", IMAGE_PATHS[2]]
    assert [name for name in os.listdir("in") if f"in/{name}" not in result.stdout + result.stderr] == []  # noqa: PTH208
    assert "in/pipe.jpg: skipped: not a regular file" in result.stderr
    assert (result.exit_code, result.stderr.splitlines()[-1]) == (1, "facespot: 4 done, 4 failed, 8 skipped")


@pytest.mark.parametrize(
    ("container_format", "codec"),
    [("mp4", "mpeg4"), ("matroska", "mpeg4"), ("mpegts", "mpeg2video"), ("vob", "mpeg2video"), ("avi", "mpeg4")],
)
def test_video_with_unknown_suffix_is_recognized_by_content(write_video, container_format, codec):
    write_video("in/recording.001", container_format, codec)
    assert [file.path for file in list_inputs("in", videos=True).files if file.is_video] == ["in/recording.001"]


@pytest.mark.parametrize(
    "content",
    [
        b"in/a.JPG\r\n\r\nin/blank.png\r\n",
        b"\xef\xbb\xbfin/a.JPG\rin/blank.png",
        b"in/a.JPG\0in/blank.png\0",
        b'"in/a.JPG"\n in/blank.png \n',
    ],
)
def test_path_list_on_standard_input(cli, set_stdin, content):
    set_stdin(content)
    assert [line["path"] for line in cli("detect", "-").json_lines] == IMAGE_PATHS[:2]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "JPEG", "PNG", "PPM"])
def test_binary_path_list_is_rejected_in_one_line(cli, set_stdin, monkeypatch, portrait, encoding):
    monkeypatch.setattr("facespot.jobs.detect.list_inputs", lambda *_, **__: pytest.fail("the list was accepted"))
    if encoding.isupper():
        portrait.save(image_file := io.BytesIO(), encoding)
    set_stdin(image_file.getvalue() if encoding.isupper() else "photo.jpg\r\n".encode(encoding))
    result = cli("detect", "-")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert "UTF-8" in result.stderr


def test_wildcards_are_expanded_and_brackets_are_literal(cli):
    Path("in").rename("in [1]")
    assert [line["path"] for line in cli("detect", "in [1]/*.png").json_lines] == ["in [1]/blank.png"]
    assert "*.gif: No such file" in cli("detect", "*.gif").stderr


def test_links_are_followed_except_in_a_loop():
    Path("in/deep").rename("elsewhere")
    Path("in/link").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../in")
    assert list(walk_files("in")) == ["in/a.JPG", "in/blank.png", "in/link/a.png"]


def test_mutually_linked_directories_are_listed_at_most_twice():
    for index in range(12):
        Path(f"web/{index}").mkdir(parents=True)
        Path(f"web/{index}/a.jpg").touch()
        for other_index in range(12):
            Path(f"web/{index}/to{other_index}").symlink_to(f"../{other_index}")
    assert 12 <= len(list(walk_files("web"))) <= 24


def test_output_directory_inside_the_input_is_not_read(cli):
    for _ in range(2):
        assert len(cli("anonymize", "in", "-o", "in/safe", "--overwrite").json_lines) == 3
    assert [file.path for file in list_inputs("in").files] == IMAGE_PATHS
    assert len(list_inputs("in/safe").files) == 3


def test_two_inputs_never_share_an_output(cli, list_files):
    files = [InputFile(name, name) for name in ("a.heic", "a.JPG", "a.heif", "b.HEIC")]
    paths = plan_output_paths(files, Path(), get_copy_suffix)
    assert list(map(str, paths.values())) == ["a.heic.jpg", "a.JPG", "a.heif.jpg", "b.jpg"]
    shutil.copy("in/a.JPG", "in/deep/a.JPG")
    assert cli("anonymize", "in/a.JPG", "in/deep/a.JPG", "./in/a.JPG", "-o", "out").exit_code == 0
    assert list_files("out") == ["a.JPG", "deep/a.JPG"]


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}),
        ("3:cpu,cpuacct:/a\n2:memory:/b", {"cpu/a/cpu.cfs_quota_us": "200000", "cpu/a/cpu.cfs_period_us": "100000"}),
    ],
)
def test_count_usable_cpus_respects_a_nested_cgroup(tmp_path, monkeypatch, membership, files):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    assert count_usable_cpus(tmp_path, tmp_path / "membership") == 2
