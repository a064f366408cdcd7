import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest


@contextmanager
def run_command(*arguments):
    """Yield a client for `facespot review` in a child process, which is killed afterwards."""
    command = [sys.executable, "-m", "facespot", "review", *arguments, "--model", "fast", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            with httpx.Client(base_url=process.stdout.readline().strip(), trust_env=False, timeout=60) as client:
                yield client
        finally:
            process.kill()


def test_killed_server_loses_no_edit(photo_directory, tmp_path, state_root, wait_until):
    urls = set()
    for expected_count in (2, 1):
        with run_command(photo_directory, "-o", tmp_path / "out") as client:
            urls.add(client.base_url.path)
            wait_until(lambda: client.get("api/status").json()["detection"]["state"] == "done")
            regions = client.get("api/regions?group=masked").json()
            assert len(regions) == expected_count
            edit = {"action": "delete", "id": regions[0]["id"], "index": regions[0]["index"]}
            client.post("api/edit", json=edit).raise_for_status()
    assert len(urls) == 2
    assert not (tmp_path / "out").exists()
    assert [path.stat().st_mode & 0o077 for path in (state_root / "review").iterdir()] == [0]


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["missing.jpg", "-o", "out"], "missing.jpg"),
        (["photos", "-o", "photos"], "input"),
        (["photos/a.png", "-o", "photos/a.png"], "input"),
        (["photos", "-o", "out", "--tracks", "tracks.json"], "--tracks"),
        (["photos", "-o", "out", "--detections", "out/faces.jsonl"], "published"),
        (["photos", "-o", "out", "--detections", "photos/a.png"], "a.png"),
        (["photos/a.png", "-o", "out.mp4"], "out.mp4"),
    ],
)
def test_invalid_arguments_are_rejected_before_serving(cli, photo_directory, monkeypatch, arguments, expected_message):
    monkeypatch.chdir(photo_directory.parent)
    monkeypatch.setattr("facespot.review.server.ReviewServer.run", lambda _: pytest.fail("the server was started"))
    result = cli("review", *arguments, "--no-browser", "--model", "fast")
    assert result.exit_code in (1, 2)
    assert expected_message in result.stderr


def test_port_in_use_is_reported(cli, start_review, photo_directory, tmp_path):
    port = start_review(photo_directory, tmp_path / "out", detect=False).http.base_url.port
    result = cli("review", photo_directory / "a.png", "-o", tmp_path / "out", "--port", port, "--model", "fast")
    assert result.exit_code == 1
    assert f"cannot listen on port {port}" in result.stderr
