import re
from pathlib import Path

from facespot.detection.catalog import describe_bundled_models
from facespot.detection.metadata import list_bundled_models


def test_models_command_describes_every_bundled_model(cli):
    output = cli("models").stdout
    assert sorted(re.findall(r"^(\S+): ", output, re.MULTILINE)) == list_bundled_models()
    assert output.count("Non-commercial") == len(list_bundled_models())


def test_catalog_agrees_with_the_benchmarks_page():
    page = (Path(__file__).parents[2] / "docs" / "benchmarks.md").read_text()
    for model in describe_bundled_models():
        average_precision = " / ".join(f"{value:.3f}"[1:] for value in model.wider_ap)
        assert re.search(rf"`{model.name}`.* \| {re.escape(average_precision)} \|", page)
