"""Prints a hash of every op's results, for comparing processes."""

import hashlib
import os
import sys
from functools import partial

if "--one-core" in sys.argv:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj
from tests.support.compare import FLOATS, public_function
from tests.support.cpu_cases import POOLS, REDUCTIONS
from tests.support.ops import OPS
from tests.support.programs import with_gradient

jax.config.update("jax_enable_x64", True)


def digest(name, function, x):
    results = jax.jit(with_gradient(function))(x)
    print(
        name,
        x.dtype,
        hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in results)).hexdigest(),
    )


for op in OPS:
    for dtype in FLOATS:
        x = op.large_input(dtype)
        x[::7] *= jnp.finfo(dtype).tiny  # threads must agree on subnormals too
        digest(op.name, op.function, x)

normal = partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
for name, (shape, geometry) in POOLS.items():
    for op in ("max", "avg"):
        digest(name, public_function(op, geometry), normal(shape))
for name, (shape, axes) in REDUCTIONS.items():
    digest(name, partial(bj.norm2, axis=axes), normal(shape))
