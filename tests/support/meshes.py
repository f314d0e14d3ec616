"""Meshes of four host devices."""

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh

AUTO, EXPLICIT = AxisType.Auto, AxisType.Explicit
explicit_only = pytest.mark.parametrize("mesh", [EXPLICIT], indirect=True, ids=[""])


def make_mesh(*axis_types):
    devices = np.reshape(jax.devices("cpu"), (2, 2))
    return Mesh(devices, ("a", "b"), axis_types=axis_types or (AUTO, AUTO))
