"""Recognises scans, scatters of whole rows, and the gathers whose gradients are such scatters."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from baracuda_jax._accelerate.cost_model import Work
from baracuda_jax._accelerate.matching import is_filled_with_identity
from baracuda_jax._core.arguments import FLOAT_TYPES, MAX_SIZE
from baracuda_jax._core.explicit import has_sharded_core
from baracuda_jax._core.options import options
from baracuda_jax._reduction.dtypes import ALL_INTEGER_TYPES
from baracuda_jax._scans.cumulative import run_scan
from baracuda_jax._segments import request
from baracuda_jax._segments.definitions import Segments
from baracuda_jax._segments.monoids import COMBINE, SCATTERS, Monoid

_SCANS = {f"cum{op}": op for op in ("sum", "prod", "max", "min", "logsumexp")}
_XLA_BLOCK = 16
_GPU_THREADS = 2**18
_UNCACHED_BYTES, _FRESH_BYTES = 2**24, 2**25  # the allocator does not reuse the second


class Found(NamedTuple):
    """An equation that our kernels can compute from the same operands."""

    kind: Literal["scan", "segments", "gather"]
    op: str
    axis: int = 0
    reverse: bool = False
    clips: bool = False
    starts_empty: bool = False  # whether a scatter updates an array of its identity

    def run(self, x: jax.Array, *others: jax.Array) -> Any:
        """A gather gives 0 for an index out of range, so only its transpose is used."""
        with options(implementation="native", autodiff="primitive"):
            if self.kind == "scan":
                return run_scan(x, self.op, self.axis, self.reverse, x.dtype)
            indices, *updates = others
            ids = request.narrowed_ids(indices.ravel())
            ids = ids.clip(0, len(x) - 1) if self.clips else ids
            if self.kind == "gather":
                rows = request.run(Segments.spread, len(x), False, x, ids)
                return rows.reshape(*indices.shape[:-1], *x.shape[1:])
            data = updates[0].reshape(len(ids), *x.shape[1:])
            is_half_sum = self.op == "sum" and x.dtype in FLOAT_TYPES[:2] and not self.starts_empty
            y = request.run(_wide_sum if is_half_sum else Monoid(self.op), len(x), False, data, ids)
            return (
                y if self.starts_empty else COMBINE[self.op](x.astype(y.dtype), y).astype(x.dtype)
            )

    def work(self, x: Any, *others: Any) -> tuple[Work, Work]:
        """That of our kernels and of XLA's."""
        size, is_half = x.dtype.itemsize, x.dtype in FLOAT_TYPES[:2]
        if self.kind == "scan":
            # XLA takes a step for each element of a short axis, and cuts a long one into blocks.
            steps = x.size * min(x.shape[self.axis], _XLA_BLOCK) ** 2 / _XLA_BLOCK**2
            ours, logs = Work(1, 2 * x.size * size, scanned=x.size), self.op == "logsumexp"
            xla = ours._replace(scanned=steps * (1 + 3 * is_half + 30 * logs))
            heavy = self.op in ("prod", "logsumexp") and x.dtype in FLOAT_TYPES
            lines = x.size / x.shape[self.axis]
            return ours._replace(scanned=x.size * (1 + 3 * heavy), lines=lines), xla
        rows = others[0].size
        elements = rows * math.prod(x.shape[1:])
        both = Work(
            1, (elements + x.size * self.starts_empty) * size, scattered=elements, sorted_rows=rows
        )
        ours = both._replace(kernels=2, segments=x.shape[0])
        if not self.starts_empty:  # XLA updates it in place
            ours = ours._replace(kernels=3, bytes=ours.bytes + 4 * x.size * size)
        ours = ours._replace(functions=4 * elements * (self.op == "prod"))
        # XLA converts half types for each update, does not prefetch, and has no huge pages.
        xla = both._replace(half_operations=2 * (elements + x.size * self.starts_empty) * is_half)
        misses = 3 * elements * (elements * size >= _UNCACHED_BYTES)
        faults = 4 * x.size * (self.starts_empty and x.size * size >= _FRESH_BYTES)
        others_at_once = min(_GPU_THREADS / x.size, rows / x.shape[0])
        collisions = elements * (1 + others_at_once) * (x.dtype == jnp.bfloat16)
        return ours, xla._replace(scattered=elements + misses + faults, collisions=collisions)


def _wide_sum(own: Segments, x: jax.Array) -> Any:
    """It is rounded once, after the array that it updates has been added."""
    return own.forward(x, own.ids, spec=own.spec._replace(output_dtype=own.spec.accumulator))[0]


def _takes_rows(x: Any, indices: Any, rows: Any, window: Any, *along_first: Any) -> bool:
    """Whether each index names one whole row of `x`."""
    count = indices.ndim - 1
    return (
        all(tuple(each) == (0,) for each in along_first)
        and tuple(window) == tuple(range(count, rows.ndim))
        and rows.shape == (*indices.shape[:-1], *x.shape[1:])
        and x.shape[0] < MAX_SIZE
    )


def found_in(eqn: Any, producers: dict[Any, Any]) -> Found | None:
    name, params = eqn.primitive.name, eqn.params
    if name not in (*_SCANS, *SCATTERS, "gather"):
        return None
    x, *others = types = [each.aval for each in eqn.invars]
    is_static = all(isinstance(size, int) and size > 0 for each in types for size in each.shape)
    if not is_static or x.dtype not in FLOAT_TYPES + ALL_INTEGER_TYPES:
        return None
    if name in _SCANS:
        return Found("scan", _SCANS[name], params["axis"], params["reverse"])
    axes, clips = params["dimension_numbers"], params["mode"] == lax.GatherScatterMode.CLIP
    if name == "gather":
        kind: Any = "gather"
        # A table of scalars may be a region's to look up.
        is_rows = (
            x.ndim > 1
            and jnp.issubdtype(x.dtype, np.floating)
            and _takes_rows(
                x,
                *others,
                eqn.outvars[0].aval,
                axes.offset_dims,
                axes.collapsed_slice_dims,
                axes.start_index_map,
            )
        )
    else:
        kind = "segments"
        is_rows = _takes_rows(
            x,
            *others,
            axes.update_window_dims,
            axes.inserted_window_dims,
            axes.scatter_dims_to_operand_dims,
        )
    if not is_rows or axes.operand_batching_dims:
        return None
    op = SCATTERS.get(name, "sum")
    starts_empty = name == "gather" or is_filled_with_identity(op, eqn.invars[0], producers)
    if op == "prod" and x.dtype in FLOAT_TYPES and not starts_empty:
        return None  # the product of the updates alone may not fit
    return Found(kind, op, clips=clips, starts_empty=starts_empty)


def is_sharded(eqn: Any) -> bool:
    """Whether its types are sharded, or vary over different axes of a `shard_map`."""
    types = [each.aval for each in (*eqn.invars, *eqn.outvars)]
    varying = {each.manual_axis_type for each in types}
    return has_sharded_core(types, types[0].ndim) or len(varying) > 1
