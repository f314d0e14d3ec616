"""Checks our ops against cases that ONNX and PyTorch ship. Run by `make conformance`."""
