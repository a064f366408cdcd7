"""Profile a VGA frame on one thread: python benchmarks/network.py MODEL..."""

import json
import sys
import tempfile
from functools import partial
from math import prod
from pathlib import Path

import numpy as np

import facespot  # isort: skip  (before ONNX Runtime, to turn its telemetry off)
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from facespot.detection.metadata import locate_model
from facespot.evaluation.speed.inputs import create_benchmark_frames
from facespot.evaluation.speed.interleaved import time_interleaved

FRAME = create_benchmark_frames()["VGA"][0]


def create_session(model, profile_prefix=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_mem_pattern = False
    options.enable_profiling = bool(profile_prefix)
    options.profile_file_prefix = str(profile_prefix)
    return onnxruntime.InferenceSession(model, options)


def count_macs(path, inputs):
    """Return the convolutions' multiply-accumulate count, from their output shapes in a profiled run."""
    graph = onnx.load(path).graph
    sizes = {tensor.name: tensor.dims for tensor in graph.initializer}
    kernels = {node.name: sizes[node.input[3]] for node in graph.node if node.op_type == "QLinearConv"}
    with tempfile.TemporaryDirectory() as directory:
        profiled = create_session(str(path), Path(directory, "profile"))
        profiled.run(None, inputs)
        events = json.loads(Path(profiled.end_profiling()).read_text())
    return sum(
        prod(event["args"]["output_type_shape"][0]["uint8"]) * prod(kernels[event["name"].split("_")[0]][1:])
        for event in events
        if event["args"].get("op_name") == "QLinearConv"
    )


def create_matmul_job(size=1024):
    weights = numpy_helper.from_array(np.ones((size, size), np.int8), "w")
    value_infos = (
        [helper.make_tensor_value_info(name, dtype, [size, size])]
        for name, dtype in (("x", TensorProto.UINT8), ("y", TensorProto.INT32))
    )
    graph = helper.make_graph([helper.make_node("MatMulInteger", ["x", "w"], ["y"])], "peak", *value_infos, [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return partial(create_session(model.SerializeToString()).run, None, {"x": np.ones((size, size), np.uint8)}), size**3


product, product_size = create_matmul_job()
for name in sys.argv[1:]:
    detector = facespot.Detector(name, threads=1)
    padded = np.pad(FRAME, ((0, -len(FRAME) % detector.metadata.stride), (0, 0), (0, 0)))
    inputs = {"image": padded[None], "threshold": np.float32([detector.threshold])}
    network = partial(create_session(str(locate_model(name))).run, None, inputs)
    times = time_interleaved(
        {"call": partial(detector.detect, FRAME), "pass": network, "peak": product}, 40, warm_each=True
    )
    gigamacs = count_macs(locate_model(name), inputs) / 1e9
    print(
        f"{name}: {1000 * times['call']:.2f} ms a call, {times['pass'] / times['call']:.0%} of it in the first pass; "
        f"{gigamacs:.2f} GMAC at {gigamacs / times['pass']:.0f} GMAC/s; "
        f"a large int8 matrix product reaches {product_size / 1e9 / times['peak']:.0f}"
    )
