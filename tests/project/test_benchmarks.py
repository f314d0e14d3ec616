"""The benchmarks work. Nothing here judges speed."""

import re
import sys

import jax
import pytest

import baracuda_jax as bj
from baracuda_jax import _native
from benchmarks import fusion, layers, measure, models, quant, reductions, report
from benchmarks.networks import NETWORKS
from benchmarks.workloads import EDGES, POOLS, QUANT, REDUCTIONS, WINDOWS
from tests.support.covering import quick, slow
from tests.support.programs import output_of

LIBRARIES = [measure.OURS, measure.STOCK, measure.BY_AXES]
RATES = measure.Rates(copy=1e9, fresh=5e8)


def small_rows(pool, layout, libraries=LIBRARIES):
    small = pool._replace(batch=2, channels=3, spatial=tuple(min(s, 18) for s in pool.spatial))
    return list(
        measure.Trial(small, layout, "float32", list(measure.PASSES), libraries).measure(1e9)
    )


@pytest.fixture(autouse=True)
def short_queues_and_scratch_pages(monkeypatch, tmp_path):
    monkeypatch.setattr(report, "PAGES", tmp_path)
    monkeypatch.setattr(measure, "QUEUE_SECONDS", 0)


@pytest.mark.parametrize("pool", quick(POOLS, POOLS[2]), ids=lambda pool: pool.name)
def test_each_workload_agrees_with_stock_jax(pool):
    with jax.default_matmul_precision("highest"):  # a GPU would round the matrices to TF32
        rows = small_rows(pool, ["last", "first"][POOLS.index(pool) % 2])
    assert all(row.agrees(library) for row in rows for library in row.seconds)
    page = report.write("layers", rows, LIBRARIES, RATES).read_text()
    assert page.count(f"| {pool.name} |") == 2


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["last", "first"])
@pytest.mark.parametrize("name", ["max_2x4", "dilated_max_3s2", "ceil_max", "indices_3s1"])
def test_stock_jax_takes_each_option_of_the_edges(name, layout):
    [pool] = [pool for pool in EDGES if pool.name == name]
    rows = small_rows(pool, layout, LIBRARIES[:2])
    assert all(row.agrees(library) for row in rows for library in LIBRARIES[:2])


@pytest.mark.slow
def test_the_window_sweep_has_a_chart():
    rows = [row for pool in WINDOWS[:2] for row in small_rows(pool, "last")]
    page = report.write("windows", rows, LIBRARIES, RATES)
    chart = page.with_suffix(".svg")
    assert f"({chart.name})" in page.read_text()
    assert measure.STOCK in chart.read_text()


@pytest.mark.slow
def test_the_benchmark_notices_a_wrong_result(monkeypatch):
    def off_by_a_little(*arguments):
        return lambda x: 1.001 * layers.our_layer(*arguments)(x)

    monkeypatch.setattr(measure, "our_layer", off_by_a_little)
    for row in small_rows(POOLS[0], "last"):
        assert not row.agrees(measure.OURS)
        assert "† |" in report.table_line(row, LIBRARIES, RATES)


def test_the_summary_compares_with_the_fastest_peer():
    rows = [
        measure.Row("", op, "float32", "forward", 1, dict(zip(LIBRARIES, times, strict=True)), {})
        for op, times in [("sum", (1, 8, 9)), ("max", (4, 3, 2))]
    ]
    assert "| sum, max and norm2, forward | float32 | 2.00 | 0.50 |" in report.summary(rows, RATES)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="sets the process's CPU affinity")
def test_the_scaling_benchmark_runs():
    output = output_of("-m", "benchmarks.scaling", "--workload", "roi_grid")
    assert len(re.findall(r"^\| roi_grid.*\d \|$", output, re.MULTILINE)) == 2


def reduction_rows(op):
    small = REDUCTIONS[0]._replace(shape=(9, 33))
    trial = reductions.ReductionTrial(small, op, "float32", list(measure.PASSES), LIBRARIES[:2])
    trial.warm()
    return list(trial.measure(1e9))


@pytest.mark.parametrize("op", quick(reductions.OPS, "sum"))
def test_each_reduction_agrees_with_stock_jax(op):
    rows = reduction_rows(op)
    assert all(row.agrees(library) for row in rows for library in LIBRARIES[:2])
    page = report.write("reductions", rows, LIBRARIES[:2], RATES).read_text()
    assert page.count(f"| rows | {op} |") == 1 + bool(reductions.OPS[op].backward_moves)


def test_the_benchmark_notices_a_wrong_reduction(monkeypatch):
    variance = reductions.OPS["var"]
    wrong = variance._replace(ours=lambda x, axes: variance.ours(x, axes, ddof=0.01))
    monkeypatch.setitem(reductions.OPS, "var", wrong)
    assert not any(row.agrees(measure.OURS) for row in reduction_rows("var"))


def quant_rows(workload, dtype):
    libraries = [measure.OURS, measure.STOCK, measure.ONNX]
    small = workload._replace(shape=tuple(min(size, 20) for size in workload.shape))
    return list(quant.QuantTrial(small, small.op, dtype, [], libraries).measure(1e9)), libraries


QUANT_CASES = [(each, dtype) for each in QUANT[:8:2] + QUANT[9:10] for dtype in each.dtypes]


@pytest.mark.parametrize(
    ("workload", "dtype"),
    [QUANT_CASES[0], *(slow(*case) for case in QUANT_CASES[1:])],
    ids=lambda each: getattr(each, "name", each),
)
def test_each_fixed_point_workload_is_exact(workload, dtype):
    [row], libraries = quant_rows(workload, dtype)
    assert row.agrees(measure.OURS)
    # Without VNNI, ONNX Runtime saturates pairs of uint8 by int8 products at 16 bits.
    has_vnni = _native.cpu_instruction_set().endswith(("vnni", "amx"))
    peers = [measure.STOCK] if dtype == "uint8" and not has_vnni else row.errors
    assert max(row.errors[peer] for peer in peers) < 0.01  # they round in float32
    assert (measure.ONNX in row.seconds) == dtype.endswith("int8")
    page = report.write("quant", [row], libraries, RATES).read_text()
    assert f"| {workload.name} | {workload.op} | {dtype} |" in page


@pytest.mark.parametrize("name", quick(NETWORKS, "lax_nchw_cnn"))
def test_each_model_has_pools_that_accelerate_can_take(name):
    network, found = NETWORKS[name], []
    images = jax.ShapeDtypeStruct((2, *network.image), "bfloat16")
    weights = jax.eval_shape(network.initialise, jax.random.key(0), images)
    apply = bj.accelerate(network.apply, report=found.append, force=True)
    assert jax.eval_shape(apply, weights, images).shape == (2, 1000)
    assert {each.dtype for each in found if each.verdict == "replaced"} == {"bfloat16"}


@pytest.mark.slow
def test_the_model_benchmark_runs():
    network = NETWORKS["lax_nchw_cnn"]._replace(image=(3, 16, 16))
    outcomes = models.ModelTrial(network, 2, "float32").measure()
    assert tuple(outcomes) == models.VARIANTS
    assert all(each.peak_bytes > 2 * 4 * 1000 * 512 for each in outcomes.values())


def test_the_fusion_benchmark_marks_what_is_replaced():
    trial = fusion.FusionTrial(fusion.Case(2**16, "last", (2, 2), 2, "max, training", "float32"))
    trial.warm()
    assert re.fullmatch(r"\*\*[\d.]+\*\*", trial.measure())
