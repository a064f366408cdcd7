import json

import pytest

from facespot import ModelError
from facespot.detection.metadata import ModelMetadata

VERSION_1 = {"version": 1, "stride": 32, "threshold": 0.5, "overlap": 0.4, "largest_face": 224, "landmarks": True}
VERSION_3 = VERSION_1 | {"version": 3, "provenance": {"terms": ""}, "candidates": 400, "kept": 200, "discount": 0.6}


def parse_metadata(stored):
    return ModelMetadata.from_onnx_metadata({"facespot": json.dumps(stored)}, "model.onnx")


def test_stored_keys_round_trip():
    metadata = parse_metadata(VERSION_3)
    assert metadata == ModelMetadata(32, 0.5, 0.4, 224, True, {"terms": ""}, 400, 200, 0.6)
    assert json.loads(metadata.to_json()) == VERSION_3


def test_earlier_version_takes_defaults():
    assert parse_metadata(VERSION_1) == ModelMetadata(32, 0.5, 0.4, 224, True)


@pytest.mark.parametrize(
    ("stored", "message"), [({"version": 99}, "later"), (VERSION_3 | {"unknown": 1}, "not a model")]
)
def test_unsupported_metadata_is_rejected(stored, message):
    with pytest.raises(ModelError, match=message):
        parse_metadata(stored)
