"""Times the contenders on one fixed-point workload, and checks their results."""

import importlib.util
import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from baracuda_jax import quant
from benchmarks.contenders import Contender
from benchmarks.measure import ONNX, OURS, PASSES, STOCK, Row, compiled, seconds_with_pauses
from benchmarks.workloads import PACKED, Quant

HAS_ONNX = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
TURNS = 5  # a small product takes as long as its dispatch, whose speed drifts
_CLAMP = 0, 96  # a ReLU6, whose scale is 1/16
_ZERO_POINT = 3  # of a rescaled result
_A_ZERO_POINTS = {"uint8": 131}  # signed activations and all weights are symmetric


def _in_onnx_runtime(a: np.ndarray, b: np.ndarray, scale: np.ndarray) -> Contender:
    """`QLinearMatMul` has no bias or clamp. Its weights are constants, which it packs once."""
    import onnxruntime
    from onnx import helper, numpy_helper

    constants = {
        "one": np.float32(1),
        "a_zero": a.dtype.type(_A_ZERO_POINTS.get(a.dtype.name, 0)),
        "b": b,
        "b_scale": scale,
        "b_zero": np.zeros(scale.shape, np.int8),
        "y_zero": a.dtype.type(0),
    }
    inputs = ["a", "one", "a_zero", "b", "b_scale", "b_zero", "one", "y_zero"]
    element = helper.np_dtype_to_tensor_dtype(a.dtype)
    graph = helper.make_graph(
        [helper.make_node("QLinearMatMul", inputs, ["y"])],
        "matmul",
        [helper.make_tensor_value_info("a", element, a.shape)],
        [helper.make_tensor_value_info("y", element, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    return Contender(lambda: session.run(None, {"a": a})[0], wait=lambda _: None)


def _error(y: jax.Array, expected: jax.Array) -> float:
    y, expected = (jnp.asarray(each, jnp.float32) for each in (y, expected))
    return float(jnp.linalg.vector_norm(y - expected) / jnp.linalg.vector_norm(expected))


class QuantTrial:
    """One workload in one type. Making one compiles, and may go on in many threads."""

    def __init__(
        self, workload: Quant, op: str, dtype: str, passes: list[str], libraries: list[str]
    ) -> None:
        self.workload, self.op, self.dtype, self.libraries = workload, op, dtype, libraries
        self.is_float = jnp.issubdtype(dtype, jnp.floating)
        self.result_type = jnp.dtype("int8" if dtype == "int32" else dtype)
        shapes, spread = [workload.shape], 2**16
        if workload.op == "matmul":
            m, k, n = workload.shape
            shapes, spread = [(m, k), (k, n)], 1 if self.is_float else 2**13 * math.isqrt(k)
        self.zero_point = _A_ZERO_POINTS.get(dtype, 0)
        types = [dtype, dtype if self.is_float else "int8"]
        self.shapes = [
            *map(jax.ShapeDtypeStruct, shapes, types),
            jax.ShapeDtypeStruct(shapes[-1][-1:], dtype if self.is_float else "int32"),  # the bias
        ]
        channels = () if workload.axis is None else shapes[-1][workload.axis]
        self.scale = np.float32(np.random.default_rng(0).uniform(50, 100, channels) / spread)
        functions = {OURS: self._ours, STOCK: partial(self._in_floats, jnp.float32)}
        self.runs = {
            library: compiled(function, *jax.eval_shape(partial(self._for, library), *self.shapes))
            for library, function in functions.items()
            if library in libraries
        }

    def _for(self, library: str, *arrays: jax.Array) -> list[Any]:
        """The arguments that a library is timed on."""
        if library == OURS and self.op == PACKED:
            return [arrays[0], quant.pack(arrays[1]), arrays[2]]
        return list(arrays)

    def _ours(self, *arrays: jax.Array) -> jax.Array:
        *operands, bias = arrays
        scalers = np.vectorize(quant.Scaler)(self.scale).tolist()
        if self.op == "rescale":
            axis = self.workload.axis or -1
            return quant.rescale(
                *operands, scalers, axis=axis, zero_point=_ZERO_POINT, dtype="int8"
            )
        steps = quant.Add(bias), quant.Scale(scalers), quant.Max(_CLAMP[0]), quant.Min(_CLAMP[1])
        if self.op == "apply":
            return quant.apply(*operands, *steps, dtype=self.result_type)
        return quant.matmul(*operands, *steps, dtype=self.result_type, a_zero_point=self.zero_point)

    def _in_floats(self, floats: Any, *arrays: jax.Array, is_bare: bool = False) -> jax.Array:
        """Stock JAX in float32. In float64 it is exact, and so the reference."""
        acc, *weights, bias = arrays
        if weights and floats == jnp.float64:
            acc = (acc.astype(floats) - self.zero_point) @ weights[0].astype(floats)
        elif weights and self.is_float:
            acc = jnp.matmul(acc, *weights, precision="highest", preferred_element_type=floats)
        elif weights:
            # Flipping the top bit spares XLA unsigned bytes, at which it is far slower.
            signed = (acc ^ 128).astype(jnp.int8) if self.zero_point else acc
            acc = jnp.matmul(signed, *weights, preferred_element_type=jnp.int32)
            if self.zero_point:
                acc -= (self.zero_point - 128) * weights[0].sum(0, jnp.int32)
        limits, offset = _CLAMP, 0
        if self.op == "rescale" or is_bare:
            limits = np.iinfo(self.result_type).min, np.iinfo(self.result_type).max
            offset = 0 if is_bare else _ZERO_POINT
        else:
            acc += bias
        trailing = -1 - (self.workload.axis or -1)
        scaled = acc.astype(floats) * self.scale.reshape(-1, *[1] * trailing)
        rounded = scaled if self.is_float else jnp.round(scaled) + offset
        return jnp.clip(rounded, *limits).astype(self.result_type)

    def _draw(self) -> list[jax.Array]:
        def one(key: jax.Array, array: jax.ShapeDtypeStruct) -> jax.Array:
            if self.is_float:
                return (jax.random.normal(key, array.shape) / 8).astype(array.dtype)
            return jax.random.randint(key, array.shape, -(2**17), 2**17).astype(array.dtype)

        return list(map(one, jax.random.split(jax.random.key(0), 3), self.shapes))

    def warm(self) -> None:
        """Compiles our GPU kernel."""
        zeros = (jnp.zeros(each.shape, each.dtype) for each in self.shapes)
        self.runs[OURS](*self._for(OURS, *zeros)).block_until_ready()

    def _expected(self, arrays: list[jax.Array], is_bare: bool = False) -> jax.Array:
        with jax.enable_x64(True):
            return jax.jit(partial(self._in_floats, jnp.float64, is_bare=is_bare))(*arrays)

    def measure(self, rate: float) -> Iterator[Row]:
        arrays = self._draw()
        contenders = {
            name: Contender(partial(run, *self._for(name, *arrays)))
            for name, run in self.runs.items()
        }
        if ONNX in self.libraries and self.workload.op == "matmul" and not self.is_float:
            contenders[ONNX] = _in_onnx_runtime(*map(np.asarray, (*arrays[:2], self.scale)))
        moved = sum(array.nbytes for array in (*arrays[:-1], contenders[OURS].call()))
        row = Row(self.workload.name, self.op, self.dtype, PASSES["forward"], moved / rate, {}, {})
        with_steps = self._expected(arrays)
        for library, contender in contenders.items():
            expected = self._expected(arrays, is_bare=True) if library == ONNX else with_steps
            row.errors[library] = _error(contender.call(), expected)
        row.seconds.update(seconds_with_pauses(contenders, TURNS))
        yield row
