"""A traced feature extractor as ONNX nodes.

In int8, ONNX Runtime fuses an operation with the DequantizeLinear before it and the QuantizeLinear after it.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from onnx import TensorProto
from torch import fx, nn

from facespot.errors import TrainingError
from facespot.networks.blocks import PIXEL_MEAN, PIXEL_STD
from facespot.networks.catalog import PATCH_SIZE
from facespot.networks.faceboxes import SqueezeExcite
from facespot.networks.yolo import EdgePool
from facespot.training.export.graph import Graph
from facespot.training.export.quantize import ActivationQuantization, Quantization
from facespot.training.export.tracing import Layer, Patches, Regroup, get_module, is_data_movement, is_relu, is_sum

_TO_CHANNELS_FIRST = [0, 3, 1, 2]
_TO_CHANNELS_LAST = [0, 2, 3, 1]


class Value(NamedTuple):
    """A tensor in the graph: uint8 if it has a `quantization`, else float32."""

    name: str
    quantization: ActivationQuantization | None
    channels: int

    def to_float(self, graph: Graph) -> str:
        """Return the name of the tensor in float32, adding a DequantizeLinear node if needed."""
        return graph.add_node("DequantizeLinear", self.name, *self.quantization) if self.quantization else self.name


def write_feature_extractor(
    graph: Graph, extractor: fx.GraphModule, quantization: Quantization | None, images: str
) -> list[Value]:
    """Add the backbone and neck.

    Args:
        graph: The graph to extend.
        extractor: The result of `trace_feature_extractor`.
        quantization: The int8 parameters, or None for float32.
        images: The name of the uint8 input, viewed as (N, H, W / 4, 12).

    Returns:
        The feature maps (N, H / stride, W / stride, C).
    """
    first, *nodes, last = extractor.graph.nodes
    values = {first: Value(images, None, 3 * PATCH_SIZE)}
    for node in nodes:
        inputs = [values[source] for source in node.all_input_nodes]
        module = get_module(node)
        source = inputs[0]
        parameters = quantization.activations.get(node.name) if quantization else None
        if isinstance(module, Patches):
            value = _write_patches(graph, images, parameters)
        elif isinstance(module, Layer):
            value = Value(
                _write_convolution(graph, module, source, quantization, node.name), parameters, len(module.weight)
            )
        elif is_data_movement(node):
            value = _write_data_movement(graph, node, source)
        elif isinstance(module, SqueezeExcite):
            value = Value(_write_squeeze_excite(graph, module, source, parameters), parameters, source.channels)
        else:
            channels = sum(item.channels for item in inputs) if node.target is torch.cat else source.channels
            name = _write_float_op(graph, node, [item.to_float(graph) for item in inputs], bool(parameters))
            value = Value(_write_quantize(graph, name, parameters), parameters, channels)
        values[node] = value
    return [values[node] for node in last.all_input_nodes]


def _write_quantize(graph: Graph, name: str, parameters: ActivationQuantization | None) -> str:
    return graph.add_node("QuantizeLinear", name, *parameters) if parameters else name


def _write_float_op(graph: Graph, node: fx.Node, inputs: list[str], is_int8: bool) -> str:
    module = get_module(node)
    if is_sum(node):
        return graph.add_node("Add", *inputs)
    if is_relu(node):  # a uint8 range that starts at zero is a ReLU
        return inputs[0] if is_int8 else graph.add_node("Relu", *inputs)
    if node.target is torch.cat:
        return graph.add_node("Concat", *inputs, axis=1)
    if isinstance(module, nn.LeakyReLU):
        return graph.add_node("LeakyRelu", *inputs, alpha=module.negative_slope)
    if isinstance(module, nn.AvgPool2d):
        return graph.add_node("AveragePool", *inputs, count_include_pad=1, **_get_pool_attributes(module))
    raise TrainingError(f"cannot export the unsupported operation {node.target}")


def _write_data_movement(graph: Graph, node: fx.Node, source: Value) -> Value:
    module = get_module(node)
    channels = source.channels
    if isinstance(module, nn.Upsample):
        name = _write_upsample(graph, source)
    elif isinstance(module, nn.MaxPool2d):
        name = graph.add_node("MaxPool", source.name, **_get_pool_attributes(module))
    elif isinstance(module, EdgePool):
        name = graph.add_node("MaxPool", source.name, kernel_shape=[2, 2], pads=[0, 0, 1, 1])
    elif isinstance(module, Regroup):
        channels = module.channels
        cells = graph.add_node(
            "Reshape", graph.add_node("Transpose", source.name, perm=_TO_CHANNELS_LAST), [0, 0, -1, channels]
        )
        name = graph.add_node("Transpose", cells, perm=_TO_CHANNELS_FIRST)
    else:
        name = graph.add_node("Transpose", source.name, perm=node.args[1:])
    return Value(name, source.quantization, channels)


def _get_pool_attributes(pool: nn.MaxPool2d | nn.AvgPool2d) -> dict[str, Any]:
    return {"kernel_shape": [pool.kernel_size] * 2, "strides": [pool.stride] * 2, "pads": [pool.padding] * 4}


def _write_patches(graph: Graph, images: str, parameters: ActivationQuantization | None) -> Value:
    if not parameters:
        images = graph.add_node(
            "Div", graph.add_node("Sub", graph.add_node("Cast", images, to=TensorProto.FLOAT), PIXEL_MEAN), PIXEL_STD
        )
    return Value(graph.add_node("Transpose", images, perm=_TO_CHANNELS_FIRST), parameters, 3 * PATCH_SIZE)


def _write_convolution(graph: Graph, layer: Layer, source: Value, quantization: Quantization | None, node: str) -> str:
    geometry: dict[str, Any] = {"strides": layer.strides, "pads": layer.pads}
    if quantization and source.quantization:
        weight, weight_scales, bias = quantization.kernels[node]
        kernel = (weight, weight_scales, np.zeros(len(weight_scales), np.int8))
        return graph.add_node(
            "QLinearConv", source.name, *source.quantization, *kernel, *quantization.activations[node], bias, **geometry
        )
    name = graph.add_node("Conv", source.name, layer.weight.numpy(), layer.bias.numpy(), **geometry)
    return graph.add_node("Relu", name) if layer.relu else name


def _write_squeeze_excite(
    graph: Graph, module: SqueezeExcite, source: Value, parameters: ActivationQuantization | None
) -> str:
    """Computed in float, since a full image's channel means lie outside the range calibrated on crops."""
    cells = source._replace(name=graph.add_node("Transpose", source.name, perm=_TO_CHANNELS_LAST)).to_float(graph)
    gate = graph.add_node(
        "ReduceMean", graph.add_node("Reshape", cells, [1, -1, source.channels]), axes=[1], keepdims=0
    )
    for linear, activation in ((module.squeeze, "Relu"), (module.excite, "Sigmoid")):
        gate = graph.add_node(activation, graph.add_node("Gemm", gate, linear.weight.numpy().T, linear.bias.numpy()))
    return graph.add_node(
        "Transpose", _write_quantize(graph, graph.add_node("Mul", cells, gate), parameters), perm=_TO_CHANNELS_FIRST
    )


def _write_upsample(graph: Graph, source: Value) -> str:
    """Nearest-neighbor 2x upsampling as two block copies, several times faster than ONNX Runtime's Resize."""
    cells = graph.add_node("Transpose", source.name, perm=_TO_CHANNELS_LAST)
    rows = graph.add_node("Reshape", graph.add_node("Concat", cells, cells, axis=3), [0, 0, -1])
    height = graph.add_node("Mul", graph.add_node("Shape", rows, start=1, end=2), [2])
    shape = graph.add_node("Concat", [1], height, [-1, source.channels], axis=0)
    upsampled = graph.add_node("Reshape", graph.add_node("Concat", rows, rows, axis=2), shape)
    return graph.add_node("Transpose", upsampled, perm=_TO_CHANNELS_FIRST)
