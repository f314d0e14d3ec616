"""Runs a layer forward and backward, and compares it with the oracle."""

import jax
import jax.numpy as jnp
import numpy as np

import baracuda_jax as bj
from tests.fuse import oracle
from tests.fuse.running import Failures, Program, assert_near, types_of


def is_float(array):
    return jnp.issubdtype(array.dtype, jnp.floating)


class LayerCheck:
    """Compiles once, and checks inference and training for any arrays of the same types.

    With `tangents` it checks forward mode too. Without `of_stats`, it differentiates only the
    first result of a batch norm.
    """

    def __init__(self, implementation, name, *, tangents=False, of_stats=True, **options):
        self.implementation, self.name, self.options = implementation, name, options
        self.tangents, self.differentiated = tangents, 3 if of_stats else 1
        self.first = "logits" if name == "cross_entropy" else "x"
        self.program = None

    def _all_passes(self, arrays, cotangents, tangent):
        def layer(changed):
            return jax.tree.leaves(getattr(bj, self.name)(**(arrays | changed), **self.options))

        floats = {name: array for name, array in arrays.items() if is_float(array)}
        passes = {"inference": layer({})}
        if floats:
            passes["training"], vjp = jax.vjp(
                lambda floats: layer(floats)[: self.differentiated], floats
            )
            (passes["gradients"],) = vjp(cotangents)
        if self.tangents:
            first = [arrays[self.first]]
            _, passes["tangent"] = jax.jvp(lambda x: layer({self.first: x})[0], first, [tangent])
        return passes

    def __call__(self, **arrays):
        x, random = arrays[self.first], np.random.default_rng(0)
        wide = np.dtype("float64" if x.dtype.itemsize == 8 else "float32")
        of_y = x.dtype if is_float(x) and self.name != "cross_entropy" else wide
        with np.errstate(all="ignore"):
            layer = getattr(oracle, self.name)(**arrays, **self.options)
            dtypes = [of_y, wide, wide][: len(layer.results)]
            cotangents = [
                random.normal(size=result.value.shape).astype(dtype)
                for result, dtype in zip(layer.results, dtypes, strict=True)
            ][: self.differentiated]
            tangent = random.normal(size=x.shape).astype(x.dtype)
            gradients = layer.vjp(*map(oracle.widened, cotangents))
            expected_tangent = layer.jvp(oracle.widened(tangent))

        calls = (1 + any(map(is_float, arrays.values()))) * (x.size > 0)
        self.program = self.program or Program(self.implementation, self._all_passes, calls)
        with types_of(max((each.dtype for each in arrays.values()), key=lambda t: t.itemsize)):
            passes = self.program(arrays, cotangents, tangent)

        assert len(passes["inference"]) == len(layer.results)
        comparisons = [
            (f"result {number} of {name}", actual, layer.results[number], dtypes[number])
            for name in ("inference", "training")
            for number, actual in enumerate(passes.get(name, []))
        ]
        comparisons += [
            (f"gradient of {name}", actual, gradients[name], arrays[name].dtype)
            for name, actual in passes.get("gradients", {}).items()
        ]
        if self.tangents:
            comparisons.append(("tangent", passes["tangent"], expected_tangent, of_y))
        with Failures() as failures:
            for what, actual, (value, magnitude, unspecified), dtype in comparisons:
                with failures.of(what):
                    assert actual.shape == value.shape
                    value = np.where(unspecified, oracle.widened(actual), value)
                    assert_near(actual, value, magnitude, dtype, wide)
