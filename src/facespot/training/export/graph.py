"""A thin builder of ONNX graphs."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NO_LIMIT = 2**31 - 1  # as the end of a slice, or as a count
_OPSET = 17
_IR_VERSION = 8


class Graph:
    """Collects ONNX nodes and constants."""

    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self.extra_outputs: list[onnx.ValueInfoProto] = []

    def add_node(self, op_type: str, *inputs: Any, name: str = "", output: int = 0, **attributes: Any) -> str:
        """Add a node of `op_type`, and return the name of its output with index `output`.

        An input that is not a string becomes a constant: Python floats as float32, Python integers as int64, and
        NumPy values in their own dtype.
        """
        name = name or f"{op_type}{len(self._nodes)}"
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        self._nodes.append(
            helper.make_node(
                op_type, names, [*(f"{name}_{index}" for index in range(output)), name], name, **attributes
            )
        )
        return name

    def _add_constant(self, value: Any) -> str:
        array = np.asarray(value)
        if not isinstance(value, np.ndarray | np.generic):
            array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        self._constants.append(numpy_helper.from_array(array, f"c{len(self._constants)}"))
        return self._constants[-1].name

    def include_graph(self, other: onnx.GraphProto) -> None:
        """Add the nodes and constants of `other`, whose names must differ from this graph's."""
        self._nodes += other.node
        self._constants += other.initializer

    def to_model(self, metadata: dict[str, str], inputs: list[onnx.ValueInfoProto] | None = None) -> bytes:
        """Serialize the graph with the outputs of the model contract. `inputs` defaults to the contract's inputs."""
        make_value_info = helper.make_tensor_value_info
        inputs = inputs or [
            make_value_info(
                "image",
                TensorProto.UINT8,
                [1, "height", "width", 3],
                "RGB; height and width are multiples of the stride",
            ),
            make_value_info("threshold", TensorProto.FLOAT, [1], "the minimum score"),
        ]
        outputs = [
            make_value_info("scores", TensorProto.FLOAT, ["faces"], "from 0 to 1, highest first"),
            make_value_info("boxes", TensorProto.FLOAT, ["faces", 4], "x1 y1 x2 y2 in pixels"),
            make_value_info("landmarks", TensorProto.FLOAT, ["faces", 5, 2], "x y in pixels"),
            *self.extra_outputs,
        ]
        model = helper.make_model(
            helper.make_graph(self._nodes, "facespot", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="facespot",
        )
        helper.set_model_props(model, metadata)
        onnx.checker.check_model(model)
        return bytes(model.SerializeToString())
