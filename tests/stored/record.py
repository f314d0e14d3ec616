"""Exports small programs with the installed package, and stores them with their results.

    python -m tests.stored.record tests/stored/format_2

Run it once for each release whose FFI calls differ from the last one's, with that release and the
oldest JAX. Never record a folder again: it stands for what users have stored.
"""

import sys
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

import baracuda_jax as bj
from baracuda_jax import quant

POLICIES = ["zero", "away", "minus_inf", "plus_inf", "even", "odd"]
STATISTICS = ["sum", "mean", "prod", "max", "min", "norm2", "logsumexp", "var", "std", "moments"]
rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def integers(dtype, *shape):
    limits = np.iinfo(dtype)
    return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def trained(function, x):
    """The results alone, then with a gradient, for which the forward call saves more."""
    y, pull_back = jax.vjp(function, x)
    return function(x), y, pull_back(jax.tree.map(lambda each: each + 1, y))


def pools(x):
    results = []
    for last in False, True:
        layout = {"channels_last": last}
        samples = jnp.full((x.shape[0], x.shape[3 if last else 1], 2), 0.3)
        functions = [
            partial(bj.max_pool2d, window=3, stride=2, padding=[(1, 0), (1, 2)], ceil_mode=True),
            partial(bj.max_pool1d, window=2, stride=1, dilation=2),
            partial(bj.avg_pool2d, window=3, stride=2, padding=1),
            partial(bj.avg_pool2d, window=3, stride=2, padding=1, count_include_pad=True),
            partial(bj.avg_pool3d, window=2, divisor=3),
            *(partial(bj.lp_pool2d, window=2, p=p) for p in (1, 2, 3)),
            *(partial(bj.pool, op=op, window=[2, 3]) for op in ("min", "abs_max", "sum")),
            partial(bj.pool, op="sum_squares", window=[2]),
            partial(bj.adaptive_avg_pool2d, output_size=(2, 3)),
            partial(bj.adaptive_max_pool2d, output_size=(2, 3)),
            partial(bj.fractional_max_pool2d, window=2, output_size=(3, 2), samples=samples),
        ]
        results += [trained(partial(function, **layout), x) for function in functions]
        for op in "max", "min", "abs_max":
            skipping = partial(bj.pool, op=op, window=[2], propagate_nan=False, **layout)
            results.append(trained(skipping, jnp.where(x > 1, jnp.nan, x)))
    return results


def indexed_pools(x):
    results = []
    for rank in 1, 2, 3:
        for last in False, True:
            layout, sizes = {"channels_last": last}, x.shape[4 - rank - last : 4 - last]
            y, indices = bj.pool(x, "max", [2] * rank, return_indices=True, **layout)
            unpool = getattr(bj, f"max_unpool{rank}d")
            results += [
                indices,
                trained(partial(unpool, indices=indices, output_size=sizes, **layout), y),
                bj.max_pool_backward(y, indices, sizes, [2] * rank, **layout),
            ]
    return results


def types(x, whole):
    results = []
    for half in jnp.float16, jnp.bfloat16:
        pool, norm = partial(bj.max_pool2d, window=2), partial(bj.lp_pool2d, window=2)
        for function in pool, norm, partial(bj.var, axis=-1):
            results.append(trained(function, x.astype(half)))
        results.append(quant.matmul(x.astype(half), x[0].T.astype(half), quant.Max(0)))
    for dtype in jnp.int8, jnp.uint8, jnp.int32:
        narrow = whole.astype(dtype)
        results += [bj.avg_pool2d(narrow, 2), bj.max_pool2d(narrow, 2), bj.pool(narrow, "sum", [3])]
        results += [bj.mean(narrow, -1), bj.var(narrow, -1), bj.sum(narrow, 1), bj.prod(narrow, 0)]
    return results


def reductions(x, whole):
    results = [
        trained(partial(getattr(bj, op), axis=axis), x)
        for op in STATISTICS
        for axis in (-1, (0, 2))
    ]
    results += [trained(partial(op, axis=1, ddof=1), x) for op in (bj.var, bj.std, bj.moments)]
    results += [op(x, 1) for op in (bj.argmax, bj.argmin)]
    results += [op(x > 0, 1) for op in (bj.all, bj.any, bj.count_nonzero)]
    return [*results, bj.lax.reduce_and(whole, [1]), bj.lax.reduce_or(whole, [1])]


def with_scratch(row):
    """Inputs and windows so large that a GPU needs scratch, or that offsets need more bytes."""
    x = (row[:, None] * row).ravel()
    y, indices = bj.max_pool1d(x, 2, return_indices=True)
    large = [
        *(trained(partial(bj.max_pool1d, window=window), x)[2] for window in (300, x.size)),
        trained(partial(bj.max_unpool1d, indices=indices, output_size=x.size), y),
    ]
    whole = [bj.avg_pool1d(x * x, x.size), bj.norm2(x), bj.var(x), bj.logsumexp(x), bj.argmax(x)]
    return whole, jax.tree.map(jnp.linalg.norm, large)


def chains(acc, a, b):
    row, column = acc[0], acc[:, :1]
    arithmetic = [quant.Add(row), quant.Sub(column), quant.SubFrom(7), quant.Mul(row)]
    bounds, outer = [quant.Min(2**30), quant.Max(-(2**30))], quant.AddOuter(column, row)
    mixed = [quant.Scaler(0.25, policy) for policy in POLICIES]
    scales = [quant.Scale(scaler) for scaler in (*mixed, mixed, quant.Scaler(3.5), 0.001)]
    results = []
    for run in partial(quant.apply, acc), partial(quant.matmul, a, b):
        results += [
            run(*arithmetic, outer, quant.AddMatMul(a, b), quant.ShiftLeft(3), *bounds),
            run(quant.Scale([quant.Scaler(3.5, policy) for policy in POLICIES]), quant.Add(3)),
            run(quant.RoundingShiftRight(9), dtype=jnp.int8),
            *map(run, scales),
        ]
    return [
        *results,
        quant.matmul(a, b, a_zero_point=3),
        quant.matmul(a, b, b_zero_point=-5),
        quant.matmul(b.T, a.T, a_zero_point=b[0], b_zero_point=a[:, 0], dtype=jnp.int16),
        quant.rescale(acc, 1.5, zero_point=9, dtype=jnp.uint16),
        quant.rescale(acc, 1.5, zero_point=9, dtype=jnp.uint8, overflow="wrap"),
        quant.shift_left(acc, 5),
    ]


def networks(x, w):
    """Packed weights are made outside the program, so their layout is stored too."""
    flat, scale = w.reshape(-1, 8), quant.FloatScale(np.float32([1e-3, 2e-3] * 4))
    with jax.ensure_compile_time_eval():
        fixed = np.arange(-80, 80, dtype=np.int8)
        matrix, filters = (
            quant.pack(fixed.reshape(8, 20)),
            quant.pack(fixed.reshape(8, 1, 4, 5), groups=8),
        )
    keywords = {"padding": 2, "x_zero_point": 3, "dtype": jnp.uint8}
    y = quant.conv(x, w, scale, stride=2, dilation=2, w_zero_point=-1, **keywords)
    return [
        y,
        quant.conv(x, w[:, :4], quant.RoundingShiftRight(np.arange(8) + 6), groups=2, **keywords),
        quant.conv(x, filters, scale, groups=8, **keywords),
        quant.matmul(flat, matrix, quant.FloatScale(0.01), quant.Add(0.5), dtype=jnp.float32),
        quant.add(y, y[0], scales=(0.1, 0.2, 0.3), zero_points=(1, 2, 3)),
        quant.mean(y, (2, 3), scales=(0.1, 0.2)),
    ]


def float_chains(x):
    steps = [quant.Add(x[0]), quant.Sub(1.5), quant.SubFrom(x), quant.Mul(x), quant.Min(2)]
    steps += [quant.Max(-2), quant.AddOuter(x[0], x[1]), quant.AddMatMul(x, x), quant.Scale(0.3)]
    return quant.apply(x, *steps), quant.matmul(x, x, *steps)


def wide_types(x, whole):
    y, indices = bj.max_pool2d(x, 2, return_indices=True)
    return [
        float_chains(x),
        bj.max_unpool2d(y, indices, x.shape),
        bj.max_pool_backward(y, indices, x.shape, [2, 2]),
        trained(partial(bj.lp_pool2d, window=2), x),
        [trained(partial(getattr(bj, op), axis=0), x) for op in STATISTICS],
        [op(whole, 0) for op in (bj.sum, bj.max, bj.argmax, bj.var)],
    ]


def any_batch(x):
    return trained(lambda x: bj.std(bj.max_pool2d(x, 2, channels_last=True), (1, 2)), x)


def sharded(x):
    """Here the program itself reads and writes the stats, as it merges the devices' pieces."""
    results = [trained(partial(getattr(bj, op), axis=0), x) for op in STATISTICS]
    return [*results, bj.argmax(x, 0), quant.apply(x, quant.Add(np.float32([1, 2, 3])))]


def record(folder, function, *inputs, name=None, like=None, platforms=("cpu", "cuda")):
    def flat(*inputs):
        leaves = jax.tree.leaves(function(*inputs))
        return [y.astype(np.float32) if y.dtype == jnp.bfloat16 else y for y in leaves]

    export = jax.export.export(jax.jit(flat), platforms=platforms, disabled_checks=bj.EXPORT_CHECKS)
    program = export(*(like or inputs))
    np.savez_compressed(
        folder / (name or function.__name__),
        program=np.frombuffer(program.serialize(), np.uint8),
        **{f"input_{i}": x for i, x in enumerate(inputs)},
        **{f"result_{i}": y for i, y in enumerate(program.call(*inputs))},
    )


def main(folder):
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_traceback_in_locations_limit", 0)  # or programs would name local files
    folder.mkdir()
    record(folder, pools, floats(2, 5, 6, 4))
    record(folder, indexed_pools, floats(2, 4, 5, 4))
    record(folder, types, floats(2, 4, 6), integers(np.int32, 2, 4, 6))
    record(folder, reductions, floats(3, 4, 5), integers(np.int32, 3, 4))
    record(folder, with_scratch, floats(320))
    acc = integers(np.int32, 8, 6) >> np.int32([0, 0, 0, 0, 8, 16, 24, 28])[:, None]
    record(folder, chains, acc, integers(np.uint8, 8, 9), integers(np.int8, 9, 6))
    record(folder, float_chains, floats(5, 5))
    record(folder, networks, integers(np.uint8, 2, 8, 6, 5), integers(np.int8, 8, 8, 3, 3))
    with jax.enable_x64(True):
        record(folder, wide_types, rng.normal(size=(4, 4)), integers(np.int64, 4, 4))
    batch = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 4, 6, 3"), np.float32)
    record(folder, any_batch, floats(2, 4, 6, 3), like=[batch])
    for kind in AxisType.Auto, AxisType.Explicit:
        mesh = Mesh(jax.devices("cpu"), ["devices"], axis_types=(kind,))
        with jax.set_mesh(mesh):
            x = jax.device_put(floats(12, 3), NamedSharding(mesh, jax.P("devices")))
            record(folder, sharded, x, name=f"sharded_{kind.name.lower()}", platforms=["cpu"])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
