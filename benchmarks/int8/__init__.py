"""Whole int8 networks, as ONNX Runtime quantises and runs them."""
