"""Pools and reductions in random shapes."""
