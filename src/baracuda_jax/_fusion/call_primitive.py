"""The primitive of one native call. It exists only while a fused function is being lowered."""

import functools
import itertools
import math
from typing import Any

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import mlir

from baracuda_jax import _native
from baracuda_jax._core import partitioning, sharding
from baracuda_jax._core.autodiff import Arrays
from baracuda_jax._core.compiling import compile_ahead
from baracuda_jax._core.lowering import define_lowering, runs_kernels
from baracuda_jax._core.primitive import LOWERINGS
from baracuda_jax._fusion import lax_impl
from baracuda_jax._fusion.calls import Call
from baracuda_jax._fusion.definitions import defined_as
from baracuda_jax._fusion.partitioning import on_automatic_shards, trimmed

_TARGET = "baracuda_fuse_v1"
_PLANNED_FOR = 2**16  # what the planner sees in the place of a symbolic size that is summed
_LARGE_TABLE = 2**30  # and in the place of that of an array that is gathered from

call_p = Primitive("baracuda_fused_call")
call_p.multiple_results = True


def type_like(aval: Any, shape: Any, dtype: Any) -> Any:
    unsharded = aval.sharding.update(spec=jax.P())
    return aval.update(shape=tuple(shape), dtype=dtype, weak_type=False, sharding=unsharded)


call_p.def_abstract_eval(lambda first, *_, spec: [type_like(first, *each) for each in spec.results])


def run_in_lax(call: Call, *operands: jax.Array) -> Arrays:
    return defined_as(functools.partial(lax_impl.run, call))(*trimmed(call, operands))  # type: ignore[no-any-return]


def run(call: Call, *operands: jax.Array) -> Arrays:
    if not (operands and call.has_static_attributes):
        return run_in_lax(call, *operands)
    varying = [jax.typeof(x).manual_axis_type.varying for x in operands]
    if missing := frozenset().union(*varying) - varying[0]:  # the results take the first's type
        operands = jax.lax.pcast(operands[0], tuple(missing), to="varying"), *operands[1:]
    results: Arrays = call_p.bind(*operands, spec=call)
    return results


def _scratch(call: Call, operands: Any) -> list[Any]:
    """Asks the GPU's planner. There are the same number of words for each total."""
    summed = call.across or call.reduced
    sizes = enumerate(call.extents)
    planned = call.on_shard(
        tuple(
            (_PLANNED_FOR if axis in summed else 1) if jax.export.is_symbolic_dim(size) else size
            for axis, size in sizes
        )
    )
    shapes = {
        buffer: [_LARGE_TABLE if jax.export.is_symbolic_dim(size) else size for size in view.shape]
        for buffer, view in planned.views
    }
    words = _native.cuda_scratch(
        _TARGET,
        [(each.dtype.name, shapes[i]) for i, each in enumerate(operands)],
        [(dtype.name, shape) for shape, dtype in planned.results],
        {name: value.tolist() for name, value in planned.attributes().items()},
    )
    if not words:
        return []
    count = math.prod(call.extents[axis] for axis in summed)
    if jax.export.is_symbolic_dim(count):
        words = [jax.core.min_dim(words[0], count + 64)]
    kept = [size for axis, size in enumerate(call.extents) if axis not in summed]
    return [type_like(operands[0], (*kept, *words), np.dtype(np.uint32))]


def _leading_axes(call: Call, *, with_copies: bool) -> int:
    """Counts the first axes along which XLA may split the call by itself."""

    def is_leading(axis: int) -> bool:
        if axis in (*call.reduced, *call.across) or not call.can_split(axis):
            return False
        return all(
            view.steps[axis] == 0 if buffer < 0 else with_copies or view.steps[axis] != 0
            for buffer, view in call.views
        )

    return len(list(itertools.takewhile(is_leading, range(len(call.extents)))))


class _Lowering:
    primitive = call_p

    def lower(self, platform: str, ctx: Any, *operands: Any, spec: Call) -> Any:
        in_lax = mlir.lower_fun(functools.partial(run_in_lax, spec))
        if not runs_kernels(platform):
            return in_lax(ctx, *operands)
        shards = 1 if spec.is_local else sharding.automatic_shards(ctx)
        if shards > 1 and partitioning.is_partitioned(ctx):
            switch = functools.partial(on_automatic_shards, run, spec, shards)
            return partitioning.lower_switch(
                ctx, switch, in_lax(ctx.replace(), *operands), operands
            )
        shapes = {buffer: view.shape for buffer, view in spec.views}
        types = [type_like(aval, shapes[i], aval.dtype) for i, aval in enumerate(ctx.avals_in)]
        own = mlir.lower_fun(lambda *arrays: trimmed(spec, arrays))(
            ctx.replace(avals_out=types), *operands
        )
        own_ctx, leading = ctx.replace(avals_in=types), _leading_axes(spec, with_copies=shards > 1)
        if shards > 1:  # an exported program, which can hold no switch
            core_rank = len(spec.extents) - leading
            is_whole_after = not any(map(spec.can_split, range(leading, len(spec.extents))))
            is_spanned = sharding.leading_shape(types, core_rank) == spec.extents[:leading]
            if not (
                core_rank > 0  # XLA gathers the operands of our pure map, and not of its own
                and is_whole_after
                and is_spanned
                and sharding.splits_every_leading_axis(own_ctx, core_rank)
            ):
                return in_lax(ctx, *operands)
            own_ctx, own, _ = sharding.copy_broadcast_operands(own_ctx, own, core_rank)
        scratch = _scratch(spec, types) if platform == "cuda" else []
        own_ctx = own_ctx.replace(avals_out=[*ctx.avals_out, *scratch])
        if platform == "cuda":
            compile_ahead(_TARGET, own_ctx, spec.attributes())
        outputs = sharding.plain_call(
            sharding.Call(_TARGET, own_ctx, own, spec.attributes(), leading), dict(spec.aliases)
        )
        return outputs[: len(ctx.avals_out)]


LOWERINGS.append(_Lowering())
define_lowering(call_p, LOWERINGS[-1].lower)
