"""On a real Ray cluster, on this machine's loopback address."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from pyarrow import parquet

from facespot.jobs.inputs import InputFile
from facespot.jobs.ray_cluster import connect_to_ray, execute_on_ray
from facespot.jobs.tasks import Task

pytestmark = pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="blocks a worker on a named pipe")


@pytest.fixture(scope="module")
def address():
    with connect_to_ray("local", num_cpus=2, object_store_memory=200 << 20) as address:
        assert address.startswith("127.0.0.1:")
        yield address


def find_pipe_reader(pipe):
    """Return the id of the other process that has `pipe` open, or None."""
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        try:
            if link.readlink() == pipe and int(link.parts[2]) != os.getpid():
                return int(link.parts[2])
        except OSError:
            continue
    return None


@pytest.mark.skipif(sys.platform != "linux", reason="finds the worker through /proc")
def test_no_row_is_lost_or_duplicated_when_a_worker_is_killed(address, astronaut, tmp_path, cli):
    paths = [tmp_path / f"{index:03d}.jpg" for index in range(60)]
    for index, path in enumerate(paths):
        astronaut.image.resize((100 + index, 100 + index)).save(path)
    paths[3].write_text("corrupt")
    expected = cli("detect", *paths).json_lines

    # A worker blocks on this pipe in the middle of its task. It is killed there, and the image is restored.
    pipe = paths[40]
    pipe.rename(tmp_path / "original")
    os.mkfifo(pipe)
    writer = os.open(pipe, os.O_RDWR)
    command = [sys.executable, "-m", "facespot", "detect", *paths, "--ray", address, "--format", "parquet"]
    with subprocess.Popen([*command, "-o", tmp_path / "faces.parquet"], stderr=subprocess.PIPE, text=True) as process:
        try:
            deadline = time.monotonic() + 120
            while not (worker := find_pipe_reader(pipe)):
                assert process.poll() is None, process.stderr.read()
                assert time.monotonic() < deadline
                time.sleep(0.2)
            assert worker != process.pid
            (tmp_path / "original").rename(pipe)
            os.kill(worker, signal.SIGKILL)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
            os.close(writer)

    rows = parquet.read_table(tmp_path / "faces.parquet").to_pylist()
    assert [row["path"] for row in rows] == list(map(str, paths))
    assert (process.returncode, rows[3]["faces"]) == (1, None)
    assert rows.pop(3)["error"] in errors
    assert [{key: value for key, value in row.items() if key != "error"} for row in rows] == expected


def test_json_lines_on_standard_output(address, astronaut, cli):
    command = [sys.executable, "-m", "facespot", "detect", astronaut.path, "--ray", address]
    result = subprocess.run(command, capture_output=True, check=True, timeout=120)
    assert [json.loads(result.stdout)] == cli("detect", astronaut.path).json_lines


@pytest.mark.parametrize("command", ["anonymize", "crop"])
def test_outputs_on_ray_equal_local_ones_and_are_resumable(address, astronaut, cli, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for image_size in (96, 128):
        astronaut.image.resize((image_size, image_size)).save(f"in/{image_size}.png")
    Path("in/bad.jpg").write_text("corrupt")
    assert "2 done, 1 failed" in cli(command, "in", "-o", "remote", "--ray", address).stderr
    cli(command, "in", "-o", "local")
    remote, local = ({path.name: path.read_bytes() for path in Path(name).iterdir()} for name in ("remote", "local"))
    assert remote == local
    assert "0 done, 2 already done" in cli(command, "in", "-o", "remote", "--resume").stderr


def test_worker_warnings_reach_the_callers_log(address, caplog):
    tasks = [Task(InputFile("a.jpg", "a.jpg"))]
    list(
        execute_on_ray(lambda task: logging.getLogger("facespot.video").warning("%s!", task.file.path), tasks, address)
    )
    assert ("facespot.video", logging.WARNING, "a.jpg!") in caplog.record_tuples


def test_documented_examples(address, run_examples, monkeypatch):
    assert run_examples("clusters.md", "python")["rows"][0]["faces"][0]["score"] > 0.5
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    replacements = [("--ray auto", f"--ray {address}"), ("--minutes 60", "--steps 2 --batch 2")]
    run_examples("clusters.md", "sh", replacements=replacements)
    assert parquet.read_table("faces.parquet").num_rows == 2
    assert Path("runs/big/model.onnx").is_file()
