import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share one GPU

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cuda import pathfinder
from numpy.testing import assert_array_equal

import baracuda_jax as bj
from baracuda_jax._core import nvrtc
from tests.support import covering
from tests.support.emitters import use_faster_emitters
from tests.support.meshes import AUTO, EXPLICIT, make_mesh

jax.config.update("jax_num_cpu_devices", 4)


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run the long sweep")
    parser.addoption("--cover-seed", type=int, default=0, help="draw another quick suite")


def pytest_configure(config):
    for marker in covering.MARKERS:
        config.addinivalue_line("markers", marker)
    if not config.getoption("all_cases"):
        use_faster_emitters()


@pytest.hookimpl(trylast=True)  # after -k
def pytest_collection_modifyitems(config, items):
    if config.getoption("all_cases"):
        return
    kept = covering.quick_suite(items, config.getoption("cover_seed"))
    kept |= {item for item in items if item.nodeid in config.args}  # asked for by name
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session", autouse=True)
def cheap_compilation(pytestconfig):
    """Turns off LLVM's optimisations in the quick suite. XLA's own passes, and its HLO, stay."""
    if not pytestconfig.getoption("all_cases") and jax.default_backend() == "cpu":
        jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(params=["native", "lax"])
def implementation(request):
    with bj.options(implementation=request.param):
        yield request.param


@pytest.fixture(params=["primitive", "custom_vjp"])
def autodiff(request):
    with bj.options(autodiff=request.param):
        yield request.param


@pytest.fixture(params=[AUTO, EXPLICIT], ids=["auto", "explicit"])
def mesh(request):
    return make_mesh(request.param, request.param)


@pytest.fixture
def one_device():
    """Tells tracing that XLA will shard nothing, although the host has four devices."""
    with jax.set_mesh(jax.sharding.Mesh(jax.devices()[:1], "a")):
        yield


@pytest.fixture
def gpu():
    if jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def compiler():
    try:
        nvrtc.load()
    except pathfinder.DynamicLibNotFoundError:
        pytest.skip("needs NVRTC: pip install nvidia-cuda-nvrtc")


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def exact_products():
    with jax.default_matmul_precision("highest"):
        yield


@pytest.fixture
def strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield


@pytest.fixture(
    params=covering.quick([None, 1, 8], None, 8), ids=["channels_first", "1_channel", "8_channels"]
)
def in_layout(request):
    """Pools one plane, copied to every channel, and returns a channel of each result and of dx."""
    channels = request.param

    def run(function, plane, *arguments, dtype=np.float32, result_dtype=None, **keywords):
        x = np.asarray(plane).astype(dtype)
        if channels:
            x = np.stack([x] * channels, axis=-1)

        def total(x):
            result = function(x, *arguments, channels_last=bool(channels), **keywords)
            results = jax.tree.leaves(result)
            return results[0].astype(jnp.float32).sum(), results

        if jnp.issubdtype(dtype, jnp.floating):
            grad, results = jax.jit(jax.grad(total, has_aux=True))(x)
            assert grad.dtype == dtype
            results.append(grad)
        else:
            results = jax.jit(lambda x: total(x)[1])(x)
        assert results[0].dtype == (result_dtype or dtype)
        results = [np.asarray(a).astype(np.float64) for a in results]
        if channels:
            for a in results:
                assert_array_equal(a, np.broadcast_to(a[..., :1], a.shape))
        return [a[..., 0] if channels else a for a in results]

    return run
