import os

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # workers share one GPU

import jax
import pytest

import baracuda_jax as bj

jax.config.update("jax_num_cpu_devices", 4)


@pytest.fixture(params=["native", "lax"])
def implementation(request):
    with bj.options(implementation=request.param):
        yield request.param


@pytest.fixture(params=["primitive", "custom_vjp"])
def autodiff(request):
    with bj.options(autodiff=request.param):
        yield request.param


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def strict_promotion():
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        yield
