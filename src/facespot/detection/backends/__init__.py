"""Backends: the `Backend` interface below `Detector`, and one module for each ONNX input and output contract."""
