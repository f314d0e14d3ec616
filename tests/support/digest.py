"""Runs stored executables, so that processes can be compared without each compiling anew.

`python -m tests.support.digest GIVEN RESULTS` reads what `store` wrote, and writes a pickle.
"""

import hashlib
import pickle
import sys
from pathlib import Path

import jax
import numpy as np
from jax.experimental import serialize_executable

from baracuda_jax import _native


def digest(results):
    """Names each result's bits by a hash."""
    return {
        name: [hashlib.sha256(np.asarray(a).tobytes()).hexdigest() for a in jax.tree.leaves(own)]
        for name, own in results.items()
    }


def store(path, executable, arguments):
    """`executable(*arguments)` gives a dict of results to hash, and one of results to keep."""
    path.write_bytes(pickle.dumps((serialize_executable.serialize(executable), arguments)))


if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    given, written = map(Path, sys.argv[1:])
    serialized, arguments = pickle.loads(given.read_bytes())
    hashed, kept = serialize_executable.deserialize_and_load(*serialized)(*arguments)
    outcome = _native.cpu_instruction_set(), digest(hashed), jax.device_get(kept)
    written.write_bytes(pickle.dumps(outcome))
