"""`facespot models`."""

import argparse
import json
import textwrap

from facespot.cli.table import print_table
from facespot.detection.catalog import describe_bundled_models
from facespot.networks.catalog import ARCHITECTURES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON array, with an entry per architecture")


def run(options: argparse.Namespace) -> int:
    models = describe_bundled_models()
    rows = []
    for name, config in ARCHITECTURES.items():
        details = [model._asdict() for model in models if model.architecture == name]
        names = [model["name"] for model in details]
        rows.append(
            {"name": name, "parameters": config.parameters, "bundled": bool(names), "models": names, "details": details}
        )
    if options.json:
        print(json.dumps(rows))
        return 0
    print("Bundled models, for --model. AP is WIDER FACE's easy / medium / hard at --max-side 640.")
    print("Latency is for a VGA frame on one thread of the machine in docs/benchmarks.md.\n")
    for model in models:
        average_precision = " / ".join(f"{value:.3f}" for value in model.wider_ap)
        print(f"{model.name}: {model.purpose}")
        print(f"  {model.megabytes} MB, AP {average_precision}, {model.latency_ms} ms, threshold {model.threshold}")
        print(textwrap.fill(model.terms, 100, initial_indent="  ", subsequent_indent="  "), end="\n\n")
    print_table("architectures", ({"name": row["name"], "parameters": row["parameters"]} for row in rows))
    return 0
