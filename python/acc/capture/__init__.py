"""Turns PyTorch's graphs into plain ATen ops in an ONNX protobuf, which acc-compile imports."""
