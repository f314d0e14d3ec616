"""Each case takes its path through the kernels, and is right: on a GPU, or else in the emulator."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import baracuda_jax as bj
from tests.emulator.devices import emulated, on_cuda
from tests.pool.cuda_cases import PATHS, Path, cubic, same
from tests.support.compare import check_pool, public_function
from tests.support.covering import quick_by_name
from tests.support.cuda_plans import SHARED_BYTES, assert_compiles, launches
from tests.support.oracle import LIFTS
from tests.support.programs import with_gradient
from tests.support.random_cases import values_of_kind
from tests.support.seeds import slow

each_path = pytest.mark.parametrize("path", PATHS.values(), ids=PATHS)


@each_path
def test_the_case_takes_its_path(path):
    planned = launches(path.function, path.shape, path.dtype, training=path.backward is not None)
    planned = [launch for launch in planned if launch.function != "pool_merge_pieces"]
    expected = [facts for facts in (path.forward, path.backward) if facts is not None]
    for launch, facts in zip(planned, expected, strict=True):
        for name, wanted in facts.items():
            actual = launch.facts[name]
            assert wanted(actual) if callable(wanted) else actual == wanted, (name, launch.facts)


@each_path
def test_the_path_fits_a_small_gpu(path):
    for launch in launches(path.function, path.shape, path.dtype, shared_limit=SHARED_BYTES[75]):
        assert launch.shared_bytes <= SHARED_BYTES[75]


@pytest.mark.slow
@each_path
@pytest.mark.parametrize("architecture", [75, 90])
def test_the_path_compiles(compiler, path, architecture):
    limit = SHARED_BYTES[architecture]
    kernels = launches(path.function, path.shape, path.dtype, shared_limit=limit)
    assert_compiles(kernels, architecture)


def check_path(path, kind):
    x = values_of_kind(np.random.default_rng(0), path.shape, kind)
    if not jnp.issubdtype(path.dtype, jnp.floating):
        x = np.nan_to_num(3 * x).clip(-128, 127)
    with jax.enable_x64(path.dtype == "float64"), np.errstate(invalid="ignore"):
        check_pool(path.op, x.astype(jnp.dtype(path.dtype)), path.geometry, **path.extra)


@each_path
@pytest.mark.parametrize("kinds", ["smooth special", slow("ties rising")])
def test_the_path_is_right_on_cuda(path, kinds):
    """Special values are rich in ties too. Two kinds in one test share the compiled kernels."""
    with on_cuda():
        for kind in kinds.split():
            check_path(path, kind)


@pytest.mark.parametrize(
    "path",
    quick_by_name(
        PATHS,
        "tiles of channel vectors",
        "tiles staged in both passes",
        "tiny planes, read flat",
        "small odd planes, written flat",
        "whole columns in registers",
        "runs of whole pixels",
    ),
)
def test_the_path_is_right_on_cuda_with_unaligned_buffers(path):
    with emulated(misalignment=1):
        check_path(path, "smooth")


@pytest.mark.parametrize(
    "path", quick_by_name(PATHS, "tiles of aligned rows", "a lone block", "keys of float16")
)
def test_the_path_is_right_on_cuda_for_sm_75(path):
    with emulated(architecture=75):
        for kind in ("smooth", "special"):
            check_path(path, kind)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("function", [bj.max_pool2d, bj.min_pool2d])
def test_a_winner_keeps_the_sign_of_its_zero_on_cuda(function, dtype):
    x = np.random.default_rng(0).choice([0.0, -0.0], (2, 12, 20)).astype(jnp.dtype(dtype))
    with on_cuda():
        y, indices = jax.jit(lambda x: function(x, 5, 1, return_indices=True))(x)
    assert np.asarray(y).tobytes() == x[:, :-4, :-4].tobytes()
    assert (indices == np.arange(240).reshape(12, 20)[:-4, :-4]).all()


@pytest.mark.parametrize("op", LIFTS)
@pytest.mark.parametrize(
    ("name", "geometry"),
    [("tiled", cubic(2, 2, 2)), ("sliding", same(5, 5)), ("direct", cubic(2, 9, 9))],
    ids=["tiled", "sliding", "direct"],
)
def test_a_lifted_sum_is_right_on_cuda(op, name, geometry):
    path = Path(op, (2, 20, 30), geometry, {}, {}, "float32")
    assert all(name in each.function for each in launches(path.function, path.shape, path.dtype))
    with on_cuda():
        for kind in ("smooth", "special"):
            check_path(path, kind)


@pytest.mark.parametrize("op", LIFTS)
def test_a_lifted_sum_compiles(compiler, op):
    assert_compiles(launches(public_function(op, cubic(2, 2, 2)), (2, 20, 32)), 90)


@each_path
def test_the_path_gives_the_same_bits_in_any_batch(gpu, path):
    """A large batch has taller strips, which must change no bit."""
    size = int(np.prod(path.shape))
    function = with_gradient(path.function) if path.backward else lambda x: [path.function(x)]
    with jax.enable_x64(path.dtype == "float64"):
        x = jax.random.normal(jax.random.key(0), (max(3, 2**23 // size), *path.shape))
        x = (9 * x).astype(path.dtype)
        alone = jax.jit(lambda x: function(x[1]))(x)
        for one, many in zip(alone, jax.jit(function)(x), strict=True):
            assert np.asarray(one).tobytes() == np.asarray(many[1]).tobytes()
