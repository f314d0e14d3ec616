"""A function that runs fused, or one of its derivatives."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from baracuda_jax._core.explicit import mesh_axes_in
from baracuda_jax._core.partitioning import is_partitioned
from baracuda_jax._core.sharding import automatic_shards
from baracuda_jax._fusion import graph
from baracuda_jax._fusion.conversion import Converter, operand
from baracuda_jax._fusion.definitions import holds_segments, opened, with_safe_extremes
from baracuda_jax._fusion.gradients import Function, Training
from baracuda_jax._fusion.graph import Graph


class Choice(NamedTuple):
    """What `accelerate` knows of a function that it found in a program.

    Attributes:
      platforms: those on which the kernels replace the function.
      waits_for_gradient: whether they do so only once it is differentiated.
      keeps_axes: whether each array keeps its axes whole. If not, automatic mesh axes leave the
        function to XLA, because our passes might gather what XLA would not.
      sources: for each result, the operands that it has a derivative by.
    """

    platforms: frozenset[str]
    waits_for_gradient: bool
    keeps_axes: bool
    sources: tuple[frozenset[int], ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Region:
    """What one use of the primitive computes.

    Attributes:
      function: gives the results in plain JAX, and None for those that were saved for the gradient.
        It ignores such saved operands too, so it can be differentiated again and again.
      graph: gives the results in kernels. Forward mode has none.
      axis_names: those of its collectives.
      is_original: whether it is no derivative. Only then is its gradient fused.
      tangent_of: what its transpose needs, if it is the tangent of an original.
      choice: None if the user asked for the kernels.
      has_segments: whether it holds a segment reduction. Only then may it gather rows.
      stays_apart: whether it would be less exact as a part of what `accelerate` found.
    """

    function: Function
    types: tuple[Any, ...]
    graph: Graph | None
    native: bool
    axis_names: frozenset[Any] = frozenset()
    is_original: bool = False
    tangent_of: tuple["Region", Training] | None = None
    choice: Choice | None = None
    has_segments: bool = False
    stays_apart: bool = False

    def derived(self, function: Function, types: Sequence[Any], whole: Graph | None) -> "Region":
        return Region(
            function,
            tuple(types),
            whole,
            self.native,
            self.axis_names,
            choice=self.choice,
            has_segments=self.has_segments,
        )

    def only(self, is_kept: Sequence[bool]) -> "Region":
        """Returns it with some of its results."""

        def kept(items: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(itertools.compress(items, is_kept))

        choice = self.choice
        if choice and self.is_original:
            choice = choice._replace(sources=kept(choice.sources))
        return dataclasses.replace(
            self,
            function=lambda *arrays: list(kept(self.function(*arrays))),
            types=kept(self.types),
            graph=self.graph and self.graph._replace(results=kept(self.graph.results)),
            choice=choice,
        )

    def runs_kernels(self, platform: str, ctx: Any) -> bool:
        """For one that has a graph. `ctx` is that of its lowering."""
        if self.choice is None:
            return True
        is_waiting = self.choice.waits_for_gradient and self.is_original
        is_unsafe = automatic_shards(ctx) > 1 and not (
            self.choice.keeps_axes and is_partitioned(ctx)
        )
        return platform in self.choice.platforms and not (is_waiting or is_unsafe)

    @property
    def differentiated_by_jax(self) -> Function:
        """`function`, for a derivative that XLA runs. What `accelerate` found stays as it was."""
        is_users = self.is_original and self.choice is None
        return with_safe_extremes(self.function) if is_users else self.function

    def plain(self, *operands: Any) -> list[Any]:
        """Saved values are zeros, because a gradient that comes this way does not read them."""
        results = zip(self.function(*operands), self.types, strict=True)
        return [jnp.zeros(aval.shape, aval.dtype) if y is None else y for y, aval in results]

    def __repr__(self) -> str:
        return "original" if self.is_original else "derived"


def region_of(closed: Any, *, native: bool, is_found: bool = False) -> Region:
    """Converts a function. Its operands are the jaxpr's constants and then its arguments.

    One that `accelerate` found may hold all that a gradient may.
    """
    jaxpr, constants = opened(closed)
    types = [each.aval for each in (*jaxpr.constvars, *jaxpr.invars)]
    has_segments = not is_found and holds_segments(closed)
    converter = Converter(is_derived=is_found, has_segments=has_segments)
    values = converter.convert(closed, [operand(*x) for x in enumerate(types)])
    whole, count = graph.finished(values, len(values), is_found=is_found), len(constants)
    outside = [each.detail for each in whole.nodes() if each.op == "outside"]
    names = frozenset(mesh_axes_in(*(each.subject for each in outside if each.op != "size")))

    def function(*arrays: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, arrays[:count], *arrays[count:])

    results = tuple(each.aval for each in jaxpr.outvars)
    return Region(
        function,
        results,
        whole,
        native,
        names,
        is_original=True,
        has_segments=has_segments,
        stays_apart=not is_found and graph.is_worse_if_found(values),
    )
