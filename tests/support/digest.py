"""Prints a hash of every op's results, for comparing processes."""

import hashlib
import os
import sys

if "--one-core" in sys.argv:
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])

import jax
import jax.numpy as jnp
import numpy as np

from tests.support.compare import FLOATS
from tests.support.ops import OPS
from tests.support.programs import with_gradient

jax.config.update("jax_enable_x64", True)
for op in OPS:
    for dtype in FLOATS:
        x = op.large_input(dtype)
        x[::7] *= jnp.finfo(dtype).tiny  # threads must agree on subnormals too
        results = jax.jit(with_gradient(op.function))(x)
        digest = hashlib.sha256(b"".join(np.asarray(a).tobytes() for a in results))
        print(op.name, x.dtype, digest.hexdigest())
