"""Makes the 1-D, 2-D and 3-D public functions from one definition."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec, TypeVar

from baracuda_jax._core.keywords import require_our_keywords
from baracuda_jax._pooling.arguments import PoolFunction

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_DOC_FRAGMENTS = {
    "shape": "an array of shape `(..., {axes})`, or with `channels_last`, `(..., {axes}, C)`.",
    "channels_last": "channels_last: whether the last axis holds channels, and is not pooled.",
    "return_indices": "return_indices: also return the index of each result. Indices count in "
    "row-major order\n    through the pooled axes of `x`, without padding.",
    "mode": """\
mode: fill the padding as `jax.numpy.pad` does, with `"reflect"`, `"symmetric"`, `"edge"` or
    `"wrap"`. By default, padding is left out of the windows.""",
    "rounding": """\
rounding: where an average of integers goes if it lies halfway between two: to the `"even"` or
    the `"odd"` one, towards `"zero"`, `"away"` from it, or to `"minus_inf"` or `"plus_inf"`.""",
    "window_arguments": """\
window: the window's size, as one int for all pooled axes or a sequence with one for each.
  stride: the distance between windows, given in the same way. By default it is `window`.
  padding: `"SAME"`, `"SAME_LOWER"`, `"VALID"`, an int for every side, or a sequence that has
    an int or a `(low, high)` pair for each axis.
  dilation: the distance between the elements of a window, as an int or a sequence.
  ceil_mode: keep a last, partial window, unless it would start past the input.""",
}


def of_rank(
    definition: Callable[Concatenate[PoolFunction, Parameters], Result], rank: int, name: str = ""
) -> Callable[Parameters, Result]:
    """Makes a public function such as `avg_pool2d` from a definition such as `_avg_pool`.

    The result takes all parameters of the definition but the first. Its docstring is the
    definition's, with `{rank}`, `{op}` and the names in `_DOC_FRAGMENTS` filled in. `name` stands
    for the definition's own, where that serves several ops.
    """
    function = PoolFunction(f"{name or definition.__name__.lstrip('_')}{rank}d", rank)
    signature = inspect.signature(definition)
    signature = signature.replace(parameters=list(signature.parameters.values())[1:])

    def require_signature(arguments: Sequence[Any], keywords: dict[str, Any]) -> None:
        require_our_keywords(function.name, signature.parameters, keywords)
        try:
            signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{function.name}: {error}") from None

    def public(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return definition(function, *arguments, **keywords)
        except TypeError:  # for a wrong call, Python's own message would name the definition
            require_signature(arguments, keywords)
            raise

    fragments = {
        key: text.format(axes=", ".join("DHW"[-rank:])) for key, text in _DOC_FRAGMENTS.items()
    }
    public.__doc__ = (inspect.getdoc(definition) or "").format(rank=rank, op=name[:3], **fragments)
    public.__name__ = public.__qualname__ = function.name
    public.__module__ = "baracuda_jax"  # where pickle looks for it
    public.__dict__["__signature__"] = signature
    return public
