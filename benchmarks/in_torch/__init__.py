"""Blocks and models, written in PyTorch."""
