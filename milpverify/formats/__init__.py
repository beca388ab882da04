"""Files in and out: ONNX, VNN-LIB, tables, images and exported models."""
