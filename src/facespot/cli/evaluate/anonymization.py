"""`facespot evaluate anonymization`."""

import argparse
import json
from pathlib import Path
from typing import Any

from tqdm import tqdm

from facespot.atomic import write_atomically
from facespot.cli.options import UsageError
from facespot.cli.table import print_table
from facespot.detection.faces import Faces
from facespot.detection.json_lines import format_json_line
from facespot.evaluation.anonymization.inputs import (
    exempt_small_faces,
    find_outputs,
    list_images,
    match_names,
    read_references,
)
from facespot.evaluation.anonymization.scoring import (
    REFERENCE_MIN_SCORE,
    MaskScore,
    ReferenceFaces,
    read_frames,
    score_images,
    score_video,
    summarize_scores,
)
from facespot.evaluation.benchmark import FORMAT_VERSION, read_json_lines
from facespot.evaluation.detectors import load_detector
from facespot.video_formats import VIDEO_SUFFIXES

_DETECTIONS_FILE = "detections.jsonl"


def run_evaluation(options: argparse.Namespace) -> None:
    """Score each of `options.anonymized` against the originals `options.data`, and print the reports."""
    if not options.anonymized:
        raise UsageError("anonymization needs --anonymized, a tool's output directory or video")
    if bool(options.labels) + options.no_faces + len(options.model) + len(options.detections) != 1:
        raise UsageError("anonymization needs exactly one of --labels, --no-faces, --model and --detections")
    is_video = options.data.suffix.lower() in VIDEO_SUFFIXES and not options.data.is_dir()
    if is_video and (options.labels or options.subset):
        raise UsageError("--labels and --subset are for images, not for a video")
    originals = None if is_video else list_images(options.data)
    outputs = {
        path: find_outputs(originals, path, subset=options.subset) if originals else {} for path in options.anonymized
    }
    references = {
        name: exempt_small_faces(reference, options.min_face or 0)
        for name, reference in _load_references(options, originals).items()
    }
    reports = []
    for path, copies in outputs.items():
        names = [name for name in references if is_video or name in copies]
        if not names:
            raise UsageError(f"no image has both reference faces and a copy in {path}")
        selected = [references[name] for name in names]
        results = (
            score_images([originals[name] for name in names], [copies[name] for name in names], selected)
            if originals
            else score_video(options.data, path, selected)
        )
        scores = dict(zip(names, tqdm(results, total=len(names), leave=False, disable=None), strict=True))
        total = len(originals or names)
        report = (
            {"output": str(path)} | summarize_scores(scores) | {"subset": len(names) < total, "total_images": total}
        )
        reports.append(report | ({"details": _list_errors(scores)} if options.details else {}))
    _print_reports(reports, options.json)


def _load_references(options: argparse.Namespace, originals: dict[str, Path] | None) -> dict[str, ReferenceFaces]:
    """Return the faces to hide, by image name or, if `originals` is None, by frame index."""
    if options.labels:
        labels = read_references(options.labels, options.ignore_below, options.classes)
        return match_names(originals or (), labels, f"have no labels in {options.labels}", subset=options.subset)
    if options.no_faces:
        detections = _name_results([Faces() for _ in originals or read_frames(options.data)], originals)
    elif options.model:
        detector = load_detector(options.model[0], REFERENCE_MIN_SCORE, options.max_side)
        results = detector.detect_many(originals.values() if originals else read_frames(options.data))
        detections = _name_results(list(tqdm(results, leave=False, disable=None)), originals)
    else:
        path = options.detections[0]
        entries = list(read_json_lines(path / _DETECTIONS_FILE if path.is_dir() else path))
        if originals:
            by_path = {name: faces for _, name, faces in entries}
            detections = match_names(originals, by_path, f"have no entry in {path}", subset=options.subset)
        else:
            detections = _name_results([faces for *_, faces in entries], None)
    if options.save:
        lines = (
            format_json_line(name, faces) if originals else format_json_line(str(options.data), faces, frame=int(name))
            for name, faces in detections.items()
        )
        write_atomically(options.save / _DETECTIONS_FILE, "".join(f"{line}\n" for line in lines).encode())
    return {name: ReferenceFaces.from_detections(faces) for name, faces in detections.items()}


def _name_results(results: list[Faces], originals: dict[str, Path] | None) -> dict[str, Faces]:
    return dict(zip(originals or map(str, range(len(results))), results, strict=True))


def _list_errors(scores: dict[str, MaskScore]) -> list[dict[str, Any]]:
    return [
        {
            "image": name,
            "false_masks": score.false_mask_count,
            "false_mask_area_ratio": score.false_mask_area_ratio,
            "exposed_boxes": score.exposed_boxes.round().astype(int).tolist(),
        }
        for name, score in scores.items()
        if score.false_mask_count or score.false_mask_area_ratio or len(score.exposed_boxes)
    ]


def _print_reports(reports: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        print(
            "\n".join(json.dumps({"version": FORMAT_VERSION, "benchmark": "anonymization"} | each) for each in reports)
        )
        return
    keys = [key for key in reports[0] if key not in ("output", "details")]
    rows = (
        {"metric": key} | {each["output"]: "-" if each[key] is None else each[key] for each in reports} for key in keys
    )
    print_table("anonymization", rows)
    for report in reports:
        if report.get("details"):
            print_table(report["output"], report["details"])
