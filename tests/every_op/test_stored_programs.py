"""Programs that a release exported still load, and give the results that they gave then."""

import collections
import re
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh
from numpy.testing import assert_allclose, assert_array_equal

FILES = sorted(Path(__file__).parents[1].glob("stored/format_*/*.npz"))


def load(path):
    with np.load(path) as stored:
        inputs, results = (
            [stored[name] for name in stored if name.startswith(kind)]
            for kind in ("input", "result")
        )
        return jax.export.deserialize(bytearray(stored["program"])), inputs, results


def run_sharded(program, inputs, kind):
    mesh = Mesh(jax.devices("cpu"), ["devices"], axis_types=(AxisType[kind.title()],))
    with jax.set_mesh(mesh):
        return program.call(*jax.device_put(inputs, list(program.in_shardings_jax(mesh))))


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_stored_program_gives_its_results(path):
    program, inputs, expected = load(path)
    with jax.enable_x64(inputs[0].dtype == np.float64):
        if program.nr_devices > 1:
            results = run_sharded(program, inputs, path.stem.removeprefix("sharded_"))
        else:
            results = program.call(*inputs)
    for number, (result, stored) in enumerate(zip(results, expected, strict=True)):
        assert result.dtype == stored.dtype
        if stored.dtype.kind != "f":
            assert_array_equal(result, stored, err_msg=f"result {number}")
            continue
        # They were stored on a CPU, and a GPU adds in another order.
        tolerance = 32 * np.finfo(np.promote_types(stored.dtype, np.float32)).eps
        scale = np.abs(stored[np.isfinite(stored)]).max(initial=0).item()
        assert_allclose(result, stored, tolerance, tolerance * scale, err_msg=f"result {number}")


def attribute_values(folder):
    values = collections.defaultdict(set)
    for path in FILES:
        text = load(path)[0].mlir_module() if path.parent.name == folder else ""
        for target, given in re.findall(r"@baracuda_(\w+)\(.*?backend_config = \{(.*?)\}", text):
            for name, value in re.findall(r'(\w+) = ("\w+"|true|false|\w+<[^>]*>|[^ ]+)', given):
                parts = re.findall(r"\w+", re.sub(r"array<i64|dense", "", value))
                values[target, name].update(parts)
    return values


def test_format_1_is_stored_with_every_target_and_choice():
    def words(text):
        return set(text.split())

    flags, numbers = words("true false"), [str(number) for number in range(10)]
    pools = {
        "op": words("max min abs_max sum sum_squares average lp"),
        "placement": words("strided adaptive fractional"),
        "saved": words("nothing winners norms"),
        **dict.fromkeys(["channels_last", "ceil_mode", "propagate_nan"], flags),
        "count_include_pad": flags,
    }
    unpools = {"rank": words("1 2 3"), "channels_last": flags}
    gradients = words("sum mean prod max min norm2 logsumexp var std moments")
    chains = {
        "accumulator": words("int32 float32 float64"),
        "ties": set(numbers[:9]) - words("6 7"),
    }
    wanted = {
        "pool_v1": pools,
        "pool_backward_v1": pools | {"saved": pools["saved"] | {"indices"}},
        "unpool_v1": unpools,
        "unpool_backward_v1": unpools,
        "reduce_v1": {
            "op": gradients | words("argmax argmin and or all any count_nonzero"),
            "stats": flags,
        },
        "reduce_backward_v1": {"op": gradients},
        "apply_v1": chains | {"steps": set(numbers[:9]), "wrap": flags},
        "matmul_v1": chains | {"steps": set(numbers), "a_zero_point": flags, "b_zero_point": flags},
    }
    found = attribute_values("format_1")
    assert {target for target, _ in found} == set(wanted)
    for target, attributes in wanted.items():
        for name, values in attributes.items():
            assert found[target, name] == values, (target, name)
