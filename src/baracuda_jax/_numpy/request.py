"""A call of a public reduction, which may leave out some elements."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from baracuda_jax._core.arguments import FLOAT_TYPES, Argument, DType
from baracuda_jax._numpy.arguments import broadcast_shape
from baracuda_jax._numpy.skipping import run_skipping
from baracuda_jax._reduction.dtypes import BOOL, REDUCIBLE_TYPES
from baracuda_jax._reduction.request import Axes, Request


class SkippingRequest(Request):
    """It skips what `where` hides, and also NaN if the function's name starts with "nan"."""

    def __init__(
        self, name: str, x: ArrayLike, axis: Axes, keepdims: bool | None, where: Any = None
    ) -> None:
        super().__init__(name, x, axis, keepdims)
        self.skips_nan = name.startswith("nan") and self.x.dtype in FLOAT_TYPES
        self.mask = None
        if where is not None:
            self.mask = self.beside_x("where", where)
            if self.mask.dtype != BOOL:
                raise ValueError(f"{name}: where must be None or bools; got {self.mask.dtype}")

    def beside_x(self, name: str, value: Any) -> jax.Array:
        """Checks an array that broadcasts with `x`, and gives it as many axes."""
        argument = Argument(self.name, name, value)
        array = argument.array(REDUCIBLE_TYPES)
        shape = broadcast_shape(argument, array, self.x.shape)
        if len(shape) > self.x.ndim:
            raise ValueError(
                f"{self.name}: {name} must have at most the {self.x.ndim} axes of x; "
                f"got shape {array.shape}"
            )
        self.x = jnp.broadcast_to(self.x, shape)
        return jax.lax.broadcast_to_rank(array, len(shape))

    def run(self, op: str, dtype: DType, ddof: float = 0) -> list[jax.Array]:
        if self.mask is None and not self.skips_nan:
            return super().run(op, dtype, ddof)
        arguments = op, self.axes, dtype, self.keepdims, ddof, self.skips_nan
        return [run_skipping(self.x, self.mask, *arguments)]

    def counts(self, dtype: DType) -> jax.Array:
        """Returns how many elements each result takes."""
        if self.mask is None and not self.skips_nan:
            return jnp.asarray(self.count).astype(dtype)
        is_taken = ~jnp.isnan(self.x) if self.skips_nan else jnp.ones_like(self.x, BOOL)
        request = SkippingRequest("sum", is_taken, self.axes, self.keepdims, self.mask)
        return request.run("sum", dtype)[0]
