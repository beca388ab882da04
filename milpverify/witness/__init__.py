"""Replay of candidate violations in onnxruntime."""
