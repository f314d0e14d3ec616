"""Draws functions that `fuse` must take. Their values stay near 1, so errors do not grow."""

import math
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

MAX_ELEMENTS = 20000
EXTENTS = [1, 2, 3, 4, 5, 6, 8, 12, 17, 32, 33, 64, 130, 1030]


# The next two derivatives are not the true ones, so a test shows whether they were used.
@jax.custom_jvp
def with_own_jvp(x):
    return jnp.sin(x)


with_own_jvp.defjvps(lambda t, y, x: t * (y + jnp.cos(2 * x)))


@jax.custom_vjp
def with_own_vjp(x):
    return jnp.tanh(x)


with_own_vjp.defvjp(lambda x: (jnp.tanh(x), x), lambda x, dy: (jnp.clip(dy, -1, 1) * jnp.cos(x),))

UNARY = {
    "neg": jnp.negative,
    "abs": jnp.abs,
    "sin": jnp.sin,
    "tanh": jnp.tanh,
    "erf": lax.erf,
    "relu": jax.nn.relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
    "softplus": jax.nn.softplus,
    "bell": lambda v: jnp.exp(-(v**2)),
    "log": lambda v: jnp.log1p(v * v),
    "rsqrt": lambda v: lax.rsqrt(v * v + 0.5),
    "jit": jax.jit(lambda v: 0.5 * v + 0.25),
    "stop_gradient": lambda v: v + jnp.cos(lax.stop_gradient(v)),
    "to_integers": lambda v: v + ((3 * v + 0.37).astype(jnp.int8) & 3).astype(v.dtype) / 4,
    "to_bools": lambda v: v - (v > 0.37).astype(v.dtype),
    "custom_jvp": with_own_jvp,
    "custom_vjp": with_own_vjp,
}
BINARY = {
    "add": lambda v, w: v + 0.75 * w,
    "subtract": lambda v, w: v - 0.75 * w,
    "multiply": lambda v, w: v * jnp.tanh(w),
    "scale": lambda v, w: jnp.sin(v) * w,
    "divide": lambda v, w: v / (1 + w * w),
    "maximum": lambda v, w: jnp.maximum(v, w - 0.37),
    "where": lambda v, w: jnp.where((w > -0.37) | (v > 1.37), v, w),
}


def _flat(name, scaled=lambda y, count: y, before=lambda v, count: v):
    def reduce(library, v, axes, keepdims):
        count = math.prod(v.shape[axis] for axis in axes)
        function = getattr(library, name, None) or _STOCK[name]
        return scaled(function(before(v, count), axis=axes, keepdims=keepdims), count)

    return reduce


_STOCK = {"norm2": jnp.linalg.vector_norm, "logsumexp": jax.nn.logsumexp}
# Each takes `jax.numpy` or `baracuda_jax`.
REDUCTIONS = {name: _flat(name) for name in ("mean", "max", "min", "var", "std")} | {
    "sum": _flat("sum", lambda y, count: y / count),
    "norm2": _flat("norm2", lambda y, count: y / math.sqrt(count)),
    "logsumexp": _flat("logsumexp", lambda y, count: y - math.log(count)),
    "prod": _flat("prod", before=lambda v, count: 1 + jnp.tanh(v) / count),
    "any": _flat("any", before=lambda v, count: v > 2.37),
    "all": _flat("all", before=lambda v, count: v > -2.37),
    "count_nonzero": _flat("count_nonzero", before=lambda v, count: v > 0.37),
    "argmax": lambda library, v, axes, keepdims: library.argmax(v, *axes, keepdims=keepdims),
}


class RandomFunction:
    """`function(library, dtype, *operands)` gives a list of results, and computes in `dtype`.

    Every call makes the same draws. The first one, which the constructor makes, also draws the
    operands.
    """

    def __init__(self, seed):
        self.seed = seed
        draw = random.Random(f"shape {seed}")
        self.dtype = draw.choice(["float32", "float32", "float64"])
        self.shape = (MAX_ELEMENTS + 1,)
        while not 4 <= math.prod(self.shape) <= MAX_ELEMENTS:
            self.shape = tuple(draw.choices(EXTENTS, k=draw.choice([1, 2, 2, 3, 3, 4])))
        rank = len(self.shape)
        self.axes = tuple(sorted(draw.sample(range(rank), draw.choice([1, draw.randint(1, rank)]))))
        self.count = math.prod(self.shape[axis] for axis in self.axes)
        self.operands = []
        with jax.enable_x64(True):
            first = _Trace(self, jnp, self.dtype, None)
            results = jax.eval_shape(first.results)
        self.steps = first.steps
        self.result_types = [self._stored_type(draw) for _ in results]

    def _stored_type(self, draw):
        return draw.choice([self.dtype] * 4 + ["bfloat16", "float16"] * (self.dtype == "float32"))

    def __call__(self, library, dtype, *operands):
        return _Trace(self, library, dtype, operands).results()

    def __str__(self):
        operands = ", ".join(f"{each.dtype}{list(each.shape)}" for each in self.operands)
        return f"{self.shape} over {self.axes}, of {operands}: {', '.join(self.steps)}"


class _Trace:
    def __init__(self, function, library, dtype, operands):
        self.function, self.library, self.dtype = function, library, dtype
        self.shape, self.axes = function.shape, function.axes
        self.draw, self.steps = random.Random(function.seed), []
        self.given = None if operands is None else iter(operands)

    def choose(self, names):
        self.steps.append(self.draw.choice(list(names)))
        return self.steps[-1]

    def numbers(self):
        return np.random.default_rng(self.draw.getrandbits(32))

    def operand(self, array):
        if self.given is None:
            self.function.operands.append(array)
            return jnp.asarray(array)
        return next(self.given)

    def floats(self, shape):
        stored = self.function._stored_type(self.draw)
        return self.operand(self.numbers().normal(size=shape).astype(stored)).astype(self.dtype)

    def with_extent(self, axis, *extents):
        return (*self.shape[:axis], *extents, *self.shape[axis + 1 :])

    def broadcast_shape(self):
        shape = [self.draw.choice([1, extent]) for extent in self.shape]
        return shape[self.draw.choice([0, self.draw.randint(0, len(shape))]) :]

    def whole(self):
        """A new value of the whole shape."""
        draw, axis = self.draw, self.draw.randrange(len(self.shape))
        extent = self.shape[axis]
        kind = self.choose(["operand"] * 3 + ["slice", "two_slices", "split", "merge", "unmerge"])
        if kind in ("slice", "two_slices"):
            start, stride = draw.randint(0, 3), draw.choice([1, 1, 2, 3])
            length = (extent - 1) * stride + 1
            x = self.floats(self.with_extent(axis, start + length + draw.randint(1, 2)))
            x = jnp.sin(x) if draw.random() < 0.5 else x
            first, second = (
                lax.slice_in_dim(x, each, each + length, stride, axis)
                for each in (start, start + 1)
            )
            return first if kind == "slice" else first - 0.5 * second
        if kind == "split":
            gate, value = jnp.split(self.floats(self.with_extent(axis, 2 * extent)), 2, axis)
            return jax.nn.sigmoid(gate) * value
        if kind == "merge":
            factor = draw.choice([each for each in range(1, 9) if extent % each == 0])
            return self.floats(self.with_extent(axis, extent // factor, factor)).reshape(self.shape)
        if kind == "unmerge":
            return self.floats((*self.shape[:axis], math.prod(self.shape[axis:]))).reshape(
                self.shape
            )
        return self.floats(self.shape)

    def source(self):
        """A new value that broadcasts to the shape."""
        kind = self.choose(["whole", "broadcast", "broadcast", "broadcast", "closed_over", "iota"])
        if kind == "broadcast":
            return self.floats(self.broadcast_shape())
        if kind == "closed_over":
            array = self.numbers().normal(size=self.broadcast_shape()).astype(np.float32)
            return jnp.asarray(array).astype(self.dtype)
        if kind == "iota":
            axis = self.draw.randrange(len(self.shape))
            dtype = self.draw.choice([self.dtype, "int32"])
            iota = lax.broadcasted_iota(dtype, self.shape, axis).astype(self.dtype)
            return iota / self.shape[axis]
        return self.whole()

    def reduced(self, v):
        """One number for each row, with the reduced axes kept."""
        count, names = self.function.count, [*REDUCTIONS, "take", "take", "sum", "mean", "max"]
        unfit = {"take", "argmax"} if len(self.axes) > 1 else set()
        unfit |= {"std"} if count < 4 else set()  # whose gradient would be ill-conditioned
        name = self.choose(each for each in names if each not in unfit)
        if name == "take":
            (axis,) = self.axes
            labels = self.numbers().integers(count, size=self.with_extent(axis, 1), dtype=np.int32)
            return jnp.take_along_axis(v, self.operand(labels), axis)
        library = self.library if self.choose(["ours", "stock"]) == "ours" else jnp
        keepdims = self.draw.random() < 0.5
        y = REDUCTIONS[name](library, v, self.axes, keepdims)
        y = y.astype(self.dtype) / (count if jnp.issubdtype(y.dtype, jnp.integer) else 1)
        return y if keepdims else jnp.expand_dims(y, self.axes)

    def reshaped(self, v):
        kind = self.choose(["as_it_is"] * 5 + ["squeezed", "flattened", "halved", "cut", "gated"])
        axis = self.draw.randrange(v.ndim)
        extent = v.shape[axis]
        if kind == "squeezed":
            return jnp.squeeze(v)
        if kind == "flattened":
            return v.reshape(*v.shape[:axis], -1)
        if kind == "halved" and extent % 2 == 0:
            return v.reshape(*v.shape[:axis], 2, -1, *v.shape[axis + 1 :])
        if kind == "cut":
            start, stride = self.draw.randrange(extent), self.draw.randint(1, 3)
            return lax.slice_in_dim(v, start, extent, stride, axis)
        if kind == "gated" and extent % 2 == 0:
            gate, value = jnp.split(v, 2, axis)
            return jax.nn.sigmoid(gate) * value
        return v

    def result(self, v):
        """A weight may follow the reshape, as in a group norm."""
        v = self.reshaped(v)
        return v + self.floats(v.shape[-1:]) if self.draw.random() < 0.3 else v

    def results(self):
        draw, x = self.draw, self.whole()
        v, values = x, []
        for stage in range(draw.choice([0, 1, 1, 2, 2, 3]) + 1):
            if stage:
                # With some of `x` in it, a row has no ties and is not all zeros.
                row = self.reduced(jnp.tanh(v) + 1.25 * x)
                values.append(row)
                v = BINARY[self.choose(BINARY)](v, UNARY[self.choose(UNARY)](row))
            for _ in range(draw.randint(1, 3)):
                if draw.random() < 0.4:
                    v = UNARY[self.choose(UNARY)](v)
                else:
                    is_old = values and draw.random() < 0.25
                    other = draw.choice(values) if is_old else self.source()
                    v = BINARY[self.choose(BINARY)](v, other)
            values.append(v)
        if draw.random() < 0.3:
            values.append(self.reduced(jnp.tanh(v) + 1.25 * x))
        chosen = [values[-1], *draw.sample(values[:-1], min(len(values) - 1, draw.randint(0, 2)))]
        return [self.result(each) for each in chosen]
