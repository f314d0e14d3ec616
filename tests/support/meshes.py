"""Narrows the `mesh` fixture."""

import pytest
from jax.sharding import AxisType

explicit_only = pytest.mark.parametrize("mesh", [AxisType.Explicit], indirect=True, ids=[""])
