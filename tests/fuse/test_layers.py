"""Each layer over its arguments, axes, layouts and types, forward and backward."""

import numpy as np
import pytest

from tests.fuse.compare import LayerCheck
from tests.fuse.running import everywhere, in_types
from tests.support.covering import quick

# A shape, and the axes to reduce.
ONE_AXIS = {
    "rows": ((7, 100), -1),
    "columns": ((45, 37), 0),
    "middle": ((3, 21, 18), 1),
    "vector": ((131,), 0),
    "short_rows": ((70, 3), 1),
    "wide_rows": ((2, 3, 2048), 2),
    "long_rows": ((3, 70001), -1),
    "long_columns": ((9001, 3), -2),
    "many_rows": ((2500, 24), -1),
    "rows_of_one": ((5, 1), -1),
}
ANY_AXES = ONE_AXIS | {
    "last_two": ((3, 5, 12), (-2, -1)),
    "apart": ((4, 3, 10), (0, 2)),
    "alternating": ((2, 3, 4, 5, 6), [1, 3]),
    "all": ((6, 11), (0, 1)),
}
# With the channels last, and then the number of groups.
IMAGES = {
    "odd": ((3, 5, 7, 6), 3),
    "aligned": ((2, 8, 8, 64), 4),
    "no_pixels": ((9, 12), 2),
    "one_group": ((2, 19, 5), 1),
    "a_group_for_each_channel": ((2, 3, 4, 5, 7), 7),
    "one_sample": ((1, 33, 40), 2),
    "one_channel": ((4, 50, 1), 1),
    "large": ((2, 70, 71, 20), 2),
}
WEIGHTS = {"both": ("scale", "bias"), "scale": ("scale",), "bias": ("bias",), "none": ()}

one_axis = in_types(ONE_AXIS, ["rows", "columns"])
any_axes = in_types(ANY_AXES, ["rows", "columns"])
few = pytest.mark.cover("values", lax=1)


def normal(shape, dtype, seed=1):
    return np.random.default_rng(seed).normal(0.5, 2, shape).astype(dtype)


def weights_of(names, shape, dtype):
    return {name: normal(shape, dtype, seed) for seed, name in enumerate(names, 2)}


def shape_along(shape, axis):
    return tuple(shape[each] for each in np.atleast_1d(axis))


def image(shape, channels_last, dtype):
    return normal(shape if channels_last else (shape[0], shape[-1], *shape[1:-1]), dtype)


@few
@everywhere
@any_axes
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(implementation, name, place, dtype):
    shape, axis = place
    axis = tuple(axis) if isinstance(axis, list) else axis
    LayerCheck(implementation, name, axis=axis)(x=normal(shape, dtype))


@few
@everywhere
@pytest.mark.parametrize("mask_shape", [(3, 6, 20), (20,), (3, 1, 20), (6, 1), ()], ids=str)
@pytest.mark.parametrize(("name", "axis"), [("softmax", -1), ("log_softmax", 1)])
def test_a_mask_broadcasts(implementation, name, axis, mask_shape):
    where = np.asarray(normal(mask_shape, "float32", 5) > 0)
    LayerCheck(implementation, name, axis=axis)(x=normal((3, 6, 20), "float32"), where=where)


@few
@everywhere
@one_axis
@pytest.mark.parametrize(
    ("labels", "smoothing"),
    [("integers", 0.0), ("integers", 0.2), ("floats", 0.0), ("floats", 0.2)],
)
def test_cross_entropy(implementation, labels, smoothing, place, dtype):
    (shape, axis), random = place, np.random.default_rng(0)
    if labels == "integers":
        given = random.integers(shape[axis], size=np.delete(shape, axis), dtype=np.int32)
    else:
        given = random.random(shape)
        given = (given / given.sum(axis, keepdims=True)).astype(dtype)
    check = LayerCheck(implementation, "cross_entropy", axis=axis, label_smoothing=smoothing)
    check(logits=normal(shape, dtype), labels=given)


@few
@everywhere
def test_probabilities_may_be_wider_than_the_logits_and_need_not_sum_to_one(implementation):
    labels = abs(normal((5, 30), "float32", 2))
    LayerCheck(implementation, "cross_entropy")(logits=normal((5, 30), "bfloat16"), labels=labels)


@few
@everywhere
@any_axes
@pytest.mark.parametrize("name", ["layer_norm", "rms_norm"])
def test_a_norm_of_axes(implementation, name, place, dtype):
    shape, axis = place
    names = WEIGHTS["both" if name == "layer_norm" else "scale"]
    weights = weights_of(names, shape_along(shape, axis), np.promote_types(dtype, "float32"))
    LayerCheck(implementation, name, axis=axis)(x=normal(shape, dtype), **weights)


@few
@everywhere
@pytest.mark.parametrize("channels_last", [False, True], ids=["first", "last"])
@in_types(IMAGES, ["odd", "aligned"])
@pytest.mark.parametrize("name", ["group_norm", "batch_norm"])
def test_a_norm_of_channels(implementation, name, place, channels_last, dtype):
    shape, groups = place
    options = {"groups": groups} if name == "group_norm" else {}
    weights = weights_of(WEIGHTS["both"], shape[-1], np.promote_types(dtype, "float32"))
    check = LayerCheck(implementation, name, channels_last=channels_last, **options)
    check(x=image(shape, channels_last, dtype), **weights)


NORMS = {"layer_norm": {}, "rms_norm": {}, "group_norm": {"groups": 2}, "batch_norm": {}}


@few
@everywhere
@pytest.mark.parametrize(
    ("dtype", "of_weights", "weights"),
    [
        ("bfloat16", "bfloat16", "both"),
        ("float16", "float16", "scale"),
        ("float32", "bfloat16", "bias"),
        ("float32", None, "none"),
    ],
)
@pytest.mark.parametrize("name", NORMS)
def test_weights_are_optional_and_of_any_type(implementation, name, dtype, of_weights, weights):
    names = [each for each in WEIGHTS[weights] if (name, each) != ("rms_norm", "bias")]
    check = LayerCheck(implementation, name, epsilon=0.75, **NORMS[name])
    check(x=normal((5, 6, 6), dtype), **weights_of(names, 6, of_weights))


def arrays_for(name, x):
    """With weights or labels, if the channels and the last axis of `x` are as long."""
    if name == "cross_entropy":
        return {"logits": x, "labels": np.ones(x.shape[:-1], np.int32)}
    wide = "float64" if x.dtype.itemsize == 8 else "float32"
    return {"x": x} | weights_of(["scale"] * (name in NORMS), x.shape[-1], wide)


LAYERS = ["softmax", "log_softmax", "cross_entropy", *NORMS]


@few
@everywhere
@pytest.mark.parametrize("dtype", ["int32", "int8", "uint8", "int16", "uint32", "int64"])
@pytest.mark.parametrize("name", LAYERS)
def test_integers_keep_their_digits(implementation, name, dtype):
    """They lie near the end of their range, where a float of their width cannot tell them apart."""
    steps = np.random.default_rng(0).integers(9, size=(3, 4, 4)).astype(dtype)
    check = LayerCheck(implementation, name, **NORMS.get(name, {}))
    check(**arrays_for(name, np.iinfo(dtype).max - steps))


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("name", LAYERS)
def test_an_empty_batch(implementation, name):
    """The statistics of a batch norm are NaN, as in NumPy, and the gradient of a scale is 0."""
    check = LayerCheck(implementation, name, **NORMS.get(name, {}))
    check(**arrays_for(name, np.zeros((0, 4, 4), np.float32)))


@pytest.mark.cover("values", lax=1)
@pytest.mark.parametrize("name", [name for name in LAYERS if name != "cross_entropy"])
def test_empty_rows(implementation, name):
    LayerCheck(implementation, name, **NORMS.get(name, {}))(x=np.zeros((3, 4, 0), np.float32))


@pytest.mark.parametrize("name", quick(LAYERS, "layer_norm"))
def test_a_layer_on_cuda(name):
    LayerCheck("on_cuda", name, **NORMS.get(name, {}))(
        **arrays_for(name, normal((5, 24, 24), "bfloat16"))
    )
