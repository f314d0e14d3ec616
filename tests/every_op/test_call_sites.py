"""On a GPU, each call in a program remembers its latest launches. They must never be stale."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from jax.experimental import serialize_executable
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from tests.support.programs import output_of

pytestmark = pytest.mark.usefixtures("gpu")

SHAPE = (4, 64)


def maxima(x):
    return x.reshape(len(x), -1, 2).max(-1)


@pytest.mark.parametrize("in_graphs", ["", "FUSION,CUSTOM_CALL"])
def test_one_program_at_many_addresses_in_many_threads(in_graphs):
    def twice(x):
        return bj.max_pool1d(bj.max_pool1d(x, 2), 2)

    flags = {"xla_gpu_graph_min_graph_size": 1, "xla_gpu_enable_command_buffer": in_graphs}
    program = jax.jit(twice).lower(np.zeros(SHAPE, np.float32)).compile(flags)
    assert program.as_text().count('custom_call_target="baracuda') == 2

    def check(seed):
        rng = np.random.default_rng(seed)
        inputs = [jax.device_put(rng.standard_normal(SHAPE, np.float32)) for _ in range(3)]
        for x, y in [(x, program(x)) for x in inputs * 20]:
            assert_array_equal(y, maxima(maxima(np.asarray(x))))

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(check, range(4)))


WITHOUT_STATE = f"""
import pickle, sys, jax, numpy as np
from jax.experimental import serialize_executable

def register(name, handler, platform, original=jax.ffi.register_ffi_target):
    if platform == "CUDA":
        del handler["instantiate"]
    original(name, handler, platform)

jax.ffi.register_ffi_target = register
import baracuda_jax as bj

program = jax.jit(lambda x: bj.max_pool1d(x, 2)).lower(np.zeros({SHAPE}, np.float32)).compile()
with open(sys.argv[1], "wb") as file:
    pickle.dump(serialize_executable.serialize(program), file)
"""


def test_a_program_that_was_compiled_by_a_release_with_no_state(tmp_path):
    output_of("-c", WITHOUT_STATE, tmp_path / "program", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    stored = pickle.loads((tmp_path / "program").read_bytes())
    program = serialize_executable.deserialize_and_load(*stored)
    for x in np.random.default_rng(0).standard_normal((3, *SHAPE), np.float32):
        assert_array_equal(program(x), maxima(x))
