"""The pooling primitives and their derivatives."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.interpreters import ad

from baracuda_jax._core.autodiff import define_transposes
from baracuda_jax._core.primitive import ResultType, define_primitive
from baracuda_jax._pooling import twin
from baracuda_jax._pooling.specs import AverageSpec, MaxSpec


def _like_output(spec: MaxSpec | AverageSpec, x: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.output_shape(x.shape), x.dtype)]


def _like_input(spec: MaxSpec | AverageSpec, dy: Any, *_: Any) -> list[ResultType]:
    return [(spec.windows.input_shape(dy.shape), dy.dtype)]


def _max_results(spec: MaxSpec, x: Any) -> list[ResultType]:
    shape = spec.windows.output_shape(x.shape)
    return [(shape, x.dtype), (shape, spec.offset_dtype)][: 1 + spec.with_offsets]


avg_pool_p = define_primitive(
    "avg_pool", results=_like_output, twin=twin.average, target="baracuda_avg_pool_v1"
)
avg_pool_backward_p = define_primitive(
    "avg_pool_backward",
    results=_like_input,
    twin=twin.average_backward,
    target="baracuda_avg_pool_backward_v1",
)
max_pool_p = define_primitive(
    "max_pool", results=_max_results, twin=twin.maximum, target="baracuda_max_pool_v1"
)
max_pool_backward_p = define_primitive(
    "max_pool_backward",
    results=_like_input,
    twin=twin.scatter,
    target="baracuda_max_pool_backward_v1",
)
# Runs only in forward mode and in higher derivatives.
max_pool_tangent_p = define_primitive(
    "max_pool_tangent", results=_like_output, twin=twin.gather, target=None
)


def _max_pool_jvp(
    primals: Sequence[Any], tangents: Sequence[Any], *, spec: MaxSpec, native: bool
) -> Any:
    saving = spec._replace(with_offsets=True)
    y, offsets = max_pool_p.bind(*primals, spec=saving, native=native)
    tangent = ad.instantiate_zeros(tangents[0])
    [dy] = max_pool_tangent_p.bind(tangent, offsets, spec=saving, native=native)
    count = 1 + spec.with_offsets
    return [y, offsets][:count], [dy, ad.Zero(jax.typeof(offsets).to_tangent_aval())][:count]


define_transposes(avg_pool_p, avg_pool_backward_p)
define_transposes(max_pool_tangent_p, max_pool_backward_p)
ad.primitive_jvps[max_pool_p] = _max_pool_jvp
