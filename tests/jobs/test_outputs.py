"""What each job may replace, and what it resumes."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from facespot import Detector, OutputError, read_image
from facespot.jobs import crop_files, detect_files
from facespot.jobs.journal import get_state_directory, open_journal

DIRECTORY_COMMANDS = [("anonymize",), ("crop",), ("detect", "--format", "yolo")]


def get_statuses(report):
    return {result.path: result.status for result in report.results}


@pytest.mark.parametrize("command", DIRECTORY_COMMANDS)
def test_resume_processes_only_new_changed_and_missing_files(cli, list_files, portrait, two_portraits, command):
    portrait.save("in/kept.jpg")
    assert cli(*command, "in", "-o", "out").exit_code == 0
    two_portraits.save("in/a.JPG")
    portrait.save("in/new.jpg")
    shutil.rmtree("out/deep")
    result = cli(*command, Path("in").absolute(), "-o", "out", "--resume")
    assert (result.exit_code, result.stderr) == (0, "facespot: 3 done, 2 already done, 0 failed, 0 skipped\n")
    cli(*command, "in", "-o", "expected")
    assert list_files("out") == list_files("expected")
    assert all(Path("out", name).read_bytes() == Path("expected", name).read_bytes() for name in list_files("out"))


@pytest.mark.parametrize("command", DIRECTORY_COMMANDS)
def test_changed_output_is_replaced_only_with_overwrite(cli, list_files, command):
    cli(*command, "in", "-o", "out")
    path = Path("out", list_files("out")[0])
    expected = path.read_bytes()
    path.write_text("edited")
    for flags in ((), ("--resume",)):
        result = cli(*command, "in", "-o", "out", *flags)
        assert (result.exit_code, path.read_text()) == (1, "edited")
        assert "--overwrite" in result.stderr
    assert (cli(*command, "in", "-o", "out", "--overwrite").exit_code, path.read_bytes()) == (0, expected)


def test_resume_does_not_accept_plain_copies_or_another_inputs_output(cli):
    shutil.copytree("in", "out")
    assert "0 done, 3 failed" in cli("anonymize", "in", "-o", "out", "--resume").stderr
    cli("anonymize", "in", "-o", "safe")
    assert "0 done, 3 failed" in cli("anonymize", "out", "-o", "safe", "--resume").stderr


@pytest.mark.parametrize(
    ("flags", "setting"),
    [(("--keep-metadata",), "keep_metadata"), (("--mask-color", "red"), "color"), (("--model", "fast"), "model")],
)
def test_resume_rejects_other_settings(cli, flags, setting):
    cli("anonymize", "in/a.JPG", "-o", "out", *flags)
    result = cli("anonymize", "in", "-o", "out", "--resume")
    assert (result.exit_code, result.stdout) == (1, "")
    assert f"other settings ({setting}" in result.stderr


def test_resume_in_another_process_with_other_threads_reuses_results(cli):
    subprocess.run([sys.executable, "-m", "facespot", "crop", "in", "-o", "out", "--threads", "2"], check=True)
    assert "0 done, 3 already done" in cli("crop", "in", "-o", "out", "--resume", "--threads", 1).stderr


def test_interrupted_overwrite_resumes_with_its_own_settings(detector, interrupt_after):
    crop_files("in", "out", detector=detector, size=20)
    interrupt_after(1)
    with pytest.raises(KeyboardInterrupt):
        crop_files("in", "out", detector=detector, size=30, overwrite=True)
    assert crop_files("in", "out", detector=detector, size=30, resume=True).counts == {"reused": 1, "done": 2}
    assert read_image("out/deep/a_1.jpg").shape == (30, 30, 3)


@pytest.mark.parametrize("output_format", ["jsonl", "coco"])
def test_interrupted_detect_resumes_without_repeating_files(cli, interrupt_after, output_format):
    expected = cli("detect", "in", "--format", output_format).stdout
    sources = interrupt_after(2)
    command = ("detect", "in", "--format", output_format, "-o", "faces", "--threads", 1)
    assert (cli(*command).exit_code, Path("faces").exists()) == (130, False)
    assert "--resume" in cli(*command).stderr
    assert "other settings (threshold)" in cli(*command, "--resume", "--threshold", 0.1).stderr
    assert cli(*command, "--resume").exit_code == 0
    assert sources[3:] == ["in/deep/a.png"]
    assert (Path("faces").read_text(), Path("faces.unfinished").exists()) == (expected, False)


def test_resume_extends_a_finished_detections_file(detector, two_portraits):
    detect_files(["in/a.JPG", "in/blank.png"], "faces", detector=detector)
    two_portraits.save("in/blank.png")
    report = detect_files("in/deep", "faces", detector=detector, resume=True)
    assert get_statuses(report) == {"in/a.JPG": "reused", "in/blank.png": "done", "in/deep/a.png": "done"}
    assert [json.loads(line)["width"] for line in Path("faces").read_text().splitlines()] == [96, 192, 96]


def test_released_unfinished_file_is_not_trusted(cli):
    settings = {"model": "default", "threshold": None, "max_side": 1280, "rotate": False, "smooth": False}
    stale_line = {"version": 1, "path": "in/a.JPG", "width": 7, "height": 7, "faces": []}
    lines = [{"version": 1, "settings": settings}, stale_line, {"finished": "in/a.JPG"}]
    Path("faces.unfinished").write_text("".join(json.dumps(line) + "\n" for line in lines))
    assert "starts again" in cli("detect", "in", "-o", "faces", "--resume").stderr
    assert Path("faces").read_text() == cli("detect", "in").stdout


def test_overwrite_removes_stale_outputs_and_nothing_else(detector, list_files, portrait, two_portraits, caplog):
    two_portraits.save("in/a.JPG")
    portrait.save("in/deleted.jpg")
    crop_files("in", "out", detector=detector)
    Path("out/a_3.png").write_text("the user's file")
    portrait.save("in/a.JPG")
    Path("in/deep/a.png").write_text("corrupt")
    Path("in/deleted.jpg").unlink()
    crop_files("in", "out", detector=detector, format="png", overwrite=True)
    assert list_files("out") == ["a_1.png", "a_3.png", "deleted_1.jpg"]
    assert "deleted_1.jpg" in caplog.text


def test_overwrite_removes_nothing_outside_its_outputs(detector, list_files):
    detect_files("in", "faces", draw_directory="drawn", detector=detector)
    detect_files("in", "faces", detector=detector, overwrite=True)
    assert list_files("drawn") == list_files("in")


def test_overwrite_removes_the_yolo_labels_of_deleted_images(detector, list_files):
    detect_files("in", "labels", format="yolo", detector=detector)
    Path("in/a.JPG").unlink()
    detect_files("in", "labels", format="yolo", detector=detector, overwrite=True)
    assert list_files("labels") == ["blank.txt", "deep/a.txt"]


@pytest.mark.parametrize("job", [crop_files, detect_files])
def test_second_run_on_one_output_is_rejected(detector, job):
    def start_second_run(_):
        with pytest.raises(OutputError, match="another run"):
            job("in", Path("out").absolute(), detector=detector, resume=True)

    assert job("in/a.JPG", "out", detector=detector, on_result=start_second_run).counts == {"done": 1}
    assert job("in/a.JPG", "out", detector=detector, resume=True).counts == {"reused": 1}


def test_unwritable_state_directory_only_prevents_resuming(monkeypatch, detector, caplog):
    monkeypatch.setenv("FACESPOT_STATE_DIR", "in/a.JPG/state")
    assert crop_files("in", "out", detector=detector).counts == {"done": 3}
    assert "cannot be resumed" in caplog.text


def test_old_journals_of_deleted_outputs_are_pruned():
    for output in ("in", "deleted"):
        with open_journal(Path(output)):
            pass
    for path in (get_state_directory() / "jobs").iterdir():
        os.utime(path, (0, 0))
    with open_journal(Path("other")):
        assert len(list(get_state_directory().rglob("*.sqlite"))) == 2


@pytest.mark.parametrize("flag", ["--overwrite", "--resume"])
def test_an_input_is_never_overwritten(cli, flag):
    shutil.copy("in/a.JPG", "in/deep/a.JPG")
    expected = Path("in/a.JPG").read_bytes()
    for command, output in (("anonymize", "in"), ("anonymize", "in/deep"), ("detect", "in/a.JPG")):
        result = cli(command, "in", "-o", output, flag)
        assert result.exit_code == 1
        assert "is an input" in result.stderr
    assert Path("in/a.JPG").read_bytes() == Path("in/deep/a.JPG").read_bytes() == expected


def test_input_that_changes_while_it_is_read_fails(detector, monkeypatch, two_portraits):
    detect = Detector.detect
    monkeypatch.setattr(Detector, "detect", lambda *arguments: two_portraits.save("in/a.JPG") or detect(*arguments))
    [failure] = crop_files("in/a.JPG", "out", detector=detector).failures
    assert (failure.reason, Path("out").exists()) == ("in/a.JPG: changed while it was being read", False)


def test_only_files_are_replaced_and_they_keep_their_permissions(cli):
    assert "where a file is needed" in cli("detect", "in/a.JPG", "-o", "in/deep", "--overwrite").stderr
    Path("private").touch(0o600)
    assert cli("detect", "in", "-o", "private", "--overwrite").exit_code == 0
    assert Path("private").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("output", ["loop", "loop/below", "in/a.JPG/below"])
def test_unusable_output_directory_gives_one_line(cli, output):
    Path("loop").symlink_to("loop")
    result = cli("crop", "in", "-o", output)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)


def test_full_disk_ends_the_run_with_one_line_and_no_partial_file(cli, monkeypatch, list_files):
    def fail_to_replace(self, target):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", fail_to_replace)
    result = cli("anonymize", "in", "-o", "out")
    assert (result.exit_code, result.stderr.count("\n"), list_files("out")) == (1, 1, [])
    assert "No space left" in result.stderr
