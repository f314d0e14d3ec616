"""A GPU keeps the plan of a call. It must serve that call's repeats, and no other call."""

from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import numpy as np

from tests.support.compare import check_max_unpool, check_pool
from tests.support.geometry import Geometry
from tests.support.random_cases import values_of_kind

BASE = Geometry.cubic(2, 3, 2, 1)
# All but the last two have buffers of the same shapes.
NEIGHBOURS = [
    ("avg", 2, BASE, {}),
    ("avg", 2, BASE, {"count_include_pad": True}),
    ("avg", 2, BASE, {"divisor": 5}),
    ("avg", 2, Geometry((3, 3), (2, 2), ((0, 2), (2, 0)), (1, 1)), {}),
    ("sum", 2, BASE, {}),
    ("lp", 2, BASE, {"p": 3}),
    ("lp", 2, BASE, {"p": 4}),
    ("max", 2, BASE, {}),
    ("min", 2, BASE, {}),
    ("min", 2, BASE, {"propagate_nan": False}),
    ("avg", 3, BASE, {}),
    ("avg", 200, BASE, {}),
]


def test_neighbouring_calls_from_many_threads(gpu):
    def check_all(seed):
        rng = np.random.default_rng(seed)
        for index in rng.permutation(len(NEIGHBOURS)):
            op, batch, geometry, extra = NEIGHBOURS[index]
            x = values_of_kind(rng, (batch, 19, 21), "special" if op == "min" else "smooth")
            with np.errstate(invalid="ignore"):
                check_pool(op, x.astype(jnp.float32), geometry, **extra)
        for size in (40, 50):
            y = rng.normal(size=(2, 10)).astype(jnp.float32)
            check_max_unpool(y, rng.integers(0, size, y.shape), (size,), False)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check_all, range(4)))
