"""Each reduction can stand in for its namesake in `jax.numpy`, whatever the arguments."""

import inspect
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import baracuda_jax as bj
from tests.support.programs import native_calls
from tests.support.seeds import seed_count, seeds

PLAIN = ["sum", "prod", "mean", "max", "min", "var", "std", "argmax", "argmin"]
NAMES = [*PLAIN, *(f"nan{name}" for name in PLAIN), "any", "all", "count_nonzero", "trace"]
NAMES += ["logsumexp"]
TYPES = ["float32", "float64", "float16", "bfloat16", "bool", "int8", "uint16", "int32", "uint64"]
TYPES += ["complex64", "float8_e4m3fn"]


def namesake(name):
    return jax.nn.logsumexp if name == "logsumexp" else getattr(jnp, name)


def random_call(name, generator):
    """Returns `x`, and some of the keywords that the namesake takes."""

    def one_of(*choices):
        return choices[generator.integers(len(choices))]

    def broadcasting():
        return one_of(shape, shape, [one_of(1, n) for n in shape][one_of(0, 1) :])

    rank = generator.integers(2 if name == "trace" else 0, 4)
    shape = [one_of(0, 1, *[2, 3, 4] * 4) for _ in range(rank)]
    values, dtype = generator.choice([0, 1, 1, 2, 3], shape), one_of(*TYPES, *TYPES[:2] * 3)
    dtype = "int8" if (name, dtype) == ("logsumexp", "bool") else dtype  # JAX's type then varies
    if "float" in dtype:
        values = np.where(generator.random(shape) < one_of(0, 0.3, 0.9), np.nan, values - 0.5)
    axes = generator.permutation(rank).tolist()
    is_spread = name[-3:] in ("var", "std")
    keywords = {
        "axis": one_of(None, *axes[:1], *[] if "arg" in name else [tuple(axes[:2]), ()]),
        "dtype": one_of("float32", "float64", "bfloat16", *[] if is_spread else ["int8", "int32"]),
        "out": None,
        "keepdims": True,
        "initial": one_of(0, 2, np.float32(1.5)),
        "where": generator.random(broadcasting()) < 0.7,
        "promote_integers": False,
        one_of("ddof", "correction"): one_of(1, 0.5, 3),
        "mean": np.float32(generator.normal(size=[one_of(1, n) for n in shape])),
        "b": np.float32(generator.choice([-1, 0, 0.75, 5], broadcasting())),
        "return_sign": True,
        "offset": one_of(-1, 1, 9),
    }
    own = inspect.signature(namesake(name)).parameters
    return np.asarray(values).astype(jnp.dtype(dtype)), {
        key: value for key, value in keywords.items() if key in own and generator.random() < 0.5
    }


@pytest.mark.parametrize("name", NAMES)
def test_the_parameters_are_those_of_the_namesake(name):
    def parameters(function):
        given = list(inspect.signature(function).parameters.values())[1:]
        return [
            (each.name, each.default or None) for each in given if each.kind < each.KEYWORD_ONLY
        ]

    ours, theirs = parameters(getattr(bj, name)), parameters(namesake(name))
    assert ours[: len(theirs)] == theirs
    assert_array_equal(getattr(bj, name)(a=np.eye(2)), getattr(bj, name)(x=np.eye(2)))


@pytest.mark.cover("all")
@pytest.mark.parametrize("seed", seeds(seed_count(60), 6))
@pytest.mark.parametrize("name", NAMES)
def test_a_random_call(name, seed):
    x, keywords = random_call(name, np.random.default_rng([seed, *name.encode()]))
    with jax.enable_x64(bool(seed % 2)), warnings.catch_warnings(action="ignore"):
        try:
            # On a GPU, XLA's argmin may miss the first NaN.
            with jax.default_device("cpu" if "arg" in name else None):
                expected = jax.jit(lambda x: namesake(name)(x, **keywords))(x)
        except (TypeError, ValueError):
            with pytest.raises((TypeError, ValueError)):
                getattr(bj, name)(x, **keywords)
            return
        actual = jax.jit(lambda x: getattr(bj, name)(x, **keywords))(x)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for ours, theirs in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), keywords
        rtol = 2e-2 if min(x.itemsize, ours.itemsize) < 4 else 1e-5
        assert_allclose(
            np.complex128(ours), np.complex128(theirs), rtol, rtol, err_msg=str(keywords)
        )


def test_arguments_that_jax_numpy_may_trace():
    x, mask = np.float32([[1, 2, 7], [3, np.nan, 4]]), np.array([True, False, True])

    def calls(module):
        return jax.jit(
            lambda n: [
                module.var(x, 1, ddof=n, where=mask),
                module.nanstd(x, ddof=n),
                module.std(x[0], correction=n + 2),
                module.var(x[0], mean=n, ddof=n),
                module.trace(x, n),
                module.nanmax(x, 0, initial=n + 2),
            ]
        )(1)

    jax.tree.map(lambda a, b: assert_allclose(a, b, 1e-6), calls(bj), calls(jnp))


def test_what_has_no_kernel_goes_to_jax_numpy():
    z = np.complex64([3 + 4j, 0, 12])
    assert (
        native_calls(lambda z: (bj.norm2(z), bj.moments(z), bj.sum(z.real, dtype=complex)), z) == []
    )
    assert bj.norm2(z) == 13
    assert_allclose(bj.moments(z, ddof=1), (z.mean(), z.var(ddof=1)), 1e-6)
    assert_array_equal(jax.vmap(lambda x: bj.sum(x, "i"), axis_name="i")(np.arange(3)), 3)
