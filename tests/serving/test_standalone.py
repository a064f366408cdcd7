import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

from facespot import Detector

PLAIN_RUNTIME_PROGRAM = """
import json, sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
outputs = session.run(["scores", "boxes", "landmarks"], {"image": numpy.load(sys.argv[2])[None]})
assert "facespot" not in sys.modules
print(json.dumps([output.tolist() for output in outputs]))
"""


@pytest.mark.parametrize("size", [(), ("--size", "301x125")])
@pytest.mark.parametrize("blank", [False, True])
def test_standalone_model_matches_detector_in_plain_onnx_runtime(cli, tmp_path, astronaut, size, blank):
    # Small enough for one pyramid level, not a multiple of the stride, and with a face that crosses the edge.
    pixels = np.tile(astronaut.image.resize((256, 256)), (1, 2, 1))[:125, 95:396] * (not blank)
    np.save(tmp_path / "image.npy", pixels)
    assert (
        cli(
            "export", "default", "--standalone", "-o", tmp_path / "standalone.onnx", "--threshold", 0.2, *size
        ).exit_code
        == 0
    )
    command = [sys.executable, "-c", PLAIN_RUNTIME_PROGRAM, tmp_path / "standalone.onnx", tmp_path / "image.npy"]
    outputs = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    faces = Detector(threshold=0.2).detect(pixels)
    assert len(faces) == 0 if blank else len(faces) >= 2
    for output, expected in zip(outputs, (faces.scores, faces.boxes, faces.landmarks), strict=True):
        np.testing.assert_allclose(np.ravel(output), expected.ravel(), atol=1e-3)

    model = onnx.load(tmp_path / "standalone.onnx")
    assert {node.domain for node in model.graph.node} == {""}
    assert all(value.doc_string for value in (*model.graph.input, *model.graph.output))
    assert [dimension.dim_value for dimension in model.graph.input[0].type.tensor_type.shape.dim[1:3]] == (
        [125, 301] if size else [0, 0]
    )
