"""`facespot bench`."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest


def test_bench_fills_its_tables(cli):
    [result] = cli("bench", "--rounds", 1, "--max-side", 160, "--json").json_lines
    latency, *_, cold_start = (table["rows"]["facespot default"] for table in result["tables"])
    assert set(latency) == {"VGA", "1080p", "mixed", "crowd", "12 MP JPEG"}
    assert "seconds" in cold_start


def test_curves_keep_their_ap_when_latency_is_measured_again(cli, samples, tmp_path):
    table_path = tmp_path / "curves.json"
    options = ("bench", "--rounds", 1, "--curves", table_path)
    assert cli(*options).exit_code == 2
    assert cli(*options, "--wider", samples / "wider", "--wider-images", 12, "--sizes", "96,320").exit_code == 0
    table = json.loads(table_path.read_text())
    small, large = table["points"]
    assert (table["image_count"], table["total_image_count"]) == (12, 3226)
    assert 0 < small["ap"]["hard"] < large["ap"]["hard"] < 1

    assert cli(*options).exit_code == 0
    measured_again = table_path.read_text()
    assert [point["ap"] for point in json.loads(measured_again)["points"]] == [small["ap"], large["ap"]]
    assert "no AP is stored for fast" in cli(*options, "--model", "fast").stderr
    assert cli(*options, "--redraw", "--plot", tmp_path / "plot.svg").exit_code == 0
    assert table_path.read_text() == measured_again
    assert "AP on 12 of 3,226" in (tmp_path / "plot.svg").read_text()


def test_curves_do_not_replace_another_file(cli, samples, tmp_path):
    (tmp_path / "other.json").write_text("{}")
    assert cli("bench", "--wider", samples / "wider", "--curves", tmp_path / "other.json").exit_code == 1
    assert (tmp_path / "other.json").read_text() == "{}"


@pytest.mark.skipif(find_spec("openvino") is None, reason="needs OpenVINO")
def test_openvino_is_imported_without_its_telemetry_package():
    program = (
        "import sys\nfrom facespot.evaluation.baselines import import_openvino\nimport_openvino().Core()\n"
        "print([name for name, module in sys.modules.items() if module and name.startswith('openvino_telemetry')])"
    )
    environment = os.environ | {"OPENVINO_TELEMETRY_OPTOUT": "1"}  # so that a failure sends nothing either
    assert subprocess.check_output([sys.executable, "-c", program], text=True, env=environment).strip() == "[]"
