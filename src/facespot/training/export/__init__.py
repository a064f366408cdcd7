"""Export of a network to an ONNX file, in float32 or int8."""
