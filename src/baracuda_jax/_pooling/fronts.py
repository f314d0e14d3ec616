"""Makes the 1-D, 2-D and 3-D functions from one definition, and checks what all of them take."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import jax

from baracuda_jax._core.arguments import Argument, Sizes, as_sequence
from baracuda_jax._pooling.windows import MAX_TAPS, is_too_large, with_pooled

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_SHARED_TEXT = {
    "shape": "an array of shape `(..., {axes})`, or with `channels_last`, `(..., {axes}, C)`.",
    "channels_last": "channels_last: leave the last axis unpooled.",
    "return_indices": "return_indices: also return each winner's flat position within its "
    "unpadded plane.",
    "window_arguments": """\
window: the window's size. An int stands for every axis, here and below.
  stride: the step between windows; by default, `window`.
  padding: an int, one int or `(low, high)` pair for each axis, `"SAME"`, `"SAME_LOWER"` or
    `"VALID"`.
  dilation: the step between a window's taps.
  ceil_mode: keep a last, partial window, unless it would start past the input.""",
}


class Front(NamedTuple):
    """One public function."""

    name: str
    rank: int

    @classmethod
    def ranked_by(cls, name: str, window: Any) -> "Front":
        entries = as_sequence(window)
        message = Argument(name, "window", window).must_be(
            "a sequence of 1, 2 or 3 ints, one for each pooled axis"
        )
        if entries is None:
            raise TypeError(message)
        if not 1 <= len(entries) <= 3:
            raise ValueError(message)
        return cls(name, len(entries))

    def argument(self, name: str, value: Any) -> Argument:
        return Argument(self.name, name, value)

    def window(self, window: Sizes) -> tuple[int, ...]:
        widths = self.argument("window", window).positive_sizes(self.rank)
        if math.prod(widths) > MAX_TAPS:
            raise ValueError(f"{self.name}: window must have at most 2**30 taps; got {window!r}")
        return widths

    def planes(self, name: str, array: jax.Array, channels_last: bool) -> "Planes":
        channels_last = self.argument("channels_last", channels_last).flag()
        if array.ndim < self.rank + channels_last:
            raise ValueError(
                f"{self.name}: {name} must have at least {self.rank + channels_last} axes with "
                f"channels_last={channels_last}; got shape {array.shape}"
            )
        planes = Planes(self, array.shape, channels_last)
        if not all(isinstance(size, int) for size in planes.sizes):
            raise ValueError(
                f"{self.name}: {name} must have constant pooled sizes; got shape {array.shape}"
            )
        return planes


class Planes(NamedTuple):
    """The shape of an argument, and which of its axes are pooled."""

    front: Front
    shape: tuple[int, ...]
    channels_last: bool

    @property
    def sizes(self) -> tuple[int, ...]:
        end = len(self.shape) - self.channels_last
        return self.shape[end - self.front.rank : end]

    @property
    def unpooled(self) -> tuple[int, ...]:
        end = len(self.shape) - self.channels_last
        return self.shape[: end - self.front.rank] + self.shape[end:]

    def resized(self, sizes: Sequence[int]) -> "Planes":
        return self._replace(shape=with_pooled(sizes, self.shape, self.channels_last))

    def require_room(self, cause: Argument, sizes: Sequence[int]) -> None:
        """For a result whose pooled axes have `sizes`."""
        shape = self.resized(sizes).shape
        if is_too_large(shape):
            raise ValueError(
                f"{self.front.name}: {cause.name} must leave a result of at most 2**48 elements; "
                f"got {cause.value!r}, which gives shape {shape}"
            )


def of_rank(
    definition: Callable[Concatenate[Front, Parameters], Result], rank: int
) -> Callable[Parameters, Result]:
    """`_max_pool` gives `max_pool2d`, with the definition's docstring and other parameters."""
    front = Front(f"{definition.__name__.lstrip('_')}{rank}d", rank)
    signature = inspect.signature(definition)
    signature = signature.replace(parameters=list(signature.parameters.values())[1:])

    def require_signature(arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{front.name}: {error}") from None

    def public(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return definition(front, *arguments, **keywords)
        except TypeError:  # for a wrong call, Python's own message would name the definition
            require_signature(arguments, keywords)
            raise

    shared = {key: text.format(axes=", ".join("DHW"[-rank:])) for key, text in _SHARED_TEXT.items()}
    public.__doc__ = (inspect.getdoc(definition) or "").format(rank=rank, **shared)
    public.__name__ = public.__qualname__ = front.name
    public.__module__ = "baracuda_jax"  # where pickle looks for it
    public.__dict__["__signature__"] = signature
    return public
