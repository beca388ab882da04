"""ONNX models in: each operator is traced on symbolic tensors, which leaves a graph of primitives."""

from milpverify.formats.onnx.loading import load_network

__all__ = ["load_network"]
