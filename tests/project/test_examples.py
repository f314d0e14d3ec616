"""The examples work. `conformance` runs the one that needs PyTorch."""

import re
import runpy
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.programs import ROOT, output_of


def test_the_quick_start(capsys):
    runpy.run_path(str(ROOT / "examples" / "quick_start.py"))
    output = capsys.readouterr().out
    assert "sums to 1: [1. 1. 1. 1. 1. 1. 1. 1.]" in output
    assert "saturated: [  2   8  12 127]" in output


@pytest.mark.slow
def test_accelerating_flax():
    output = output_of("examples/accelerate_flax.py")
    assert len(re.findall("^replaced[: ].*max, window", output, re.MULTILINE)) == 4
    assert float(re.search(r"at most (\S+)", output)[1]) < 1e-3


@pytest.mark.slow
def test_checking_gradients():
    assert output_of("examples/check_gradients.py").count("derivatives agree") == 4


@pytest.mark.slow
def test_the_graph_network_learns_and_repeats():
    output = output_of("examples/graph_network.py")
    assert int(re.search(r"(\d+) of 34", output)[1]) >= 30
    assert "the same bits: True" in output


@pytest.mark.slow
def test_the_rolling_statistics_agree_with_pandas_and_are_drawn(tmp_path):
    output = output_of("examples/rolling_co2.py", str(tmp_path / "co2.png"))
    assert float(re.search(r"at most (\S+)", output)[1]) < 1e-3
    assert 0.5 < float(re.search(r"rose by (\S+)", output)[1]) < 2
    assert (tmp_path / "co2.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_fused_loss():
    output = output_of("examples/fused_loss.py")
    assert output.count("agree") == 2
    assert "take 2 fused calls" in output


@pytest.mark.slow
def test_training_in_two_processes_matches_one_device():
    def train(*flags):
        output = output_of("examples/train_sharded.py", *flags, JAX_PLATFORMS="cpu")
        assert "all-gather" not in output
        numbers = re.findall(r"^(?:loss|sum of weights) (\S+)", output, re.MULTILINE)
        return output, list(map(float, numbers))

    with socket.create_server(("127.0.0.1", 0)) as unused:
        flags = "--coordinator", f"127.0.0.1:{unused.getsockname()[1]}", "--processes", "2"
    with ThreadPoolExecutor() as threads:
        processes = list(threads.map(lambda i: train(*flags, "--process", i), "01"))
    _, expected = train("--cpu-devices", "1")
    assert len(expected) == 6 and expected[4] < expected[0]
    for output, numbers in processes:
        assert "4 devices in 2 processes; collectives: {'all-reduce'" in output
        assert numbers == pytest.approx(expected, abs=2e-5)


@pytest.mark.slow
def test_the_demo_gives_the_same_loss():
    output = output_of("examples/one_line.py")
    stock, ours = map(float, re.findall(r"loss (\S+)", output))
    assert ours == pytest.approx(stock, rel=0.05)
    assert re.search(r"accelerate: \d+ replaced", output)


@pytest.mark.slow
def test_the_digits_are_learned():
    output = output_of("examples/train_digits.py", "--epochs", "6")
    assert float(re.search(r"held-out digits: ([\d.]+)%", output)[1]) > 93
    assert re.search(r"stock JAX +[\d.]+ ms\n +baracuda_jax +[\d.]+ ms", output)


@pytest.mark.slow
def test_the_int8_model_is_as_good_as_the_float_one():
    output = output_of("examples/quantise_digits.py", "--epochs", "6")
    floats, fake, integers = map(float, re.findall(r"([\d.]+)%", output))
    assert floats > 93 and integers > floats - 2 and abs(integers - fake) < 1
    assert int(re.search(r"at most (\d+)", output)[1]) <= 2


@pytest.mark.slow
def test_training_gives_the_same_curves_with_accelerate():
    output = output_of("examples/compare_training.py", JAX_DEFAULT_MATMUL_PRECISION="highest")
    stock, ours = (
        [list(map(float, line.split())) for line in re.findall(f"{name} +(.*)", output)]
        for name in ("stock JAX", "accelerated")
    )
    assert len(stock) == len(re.findall(r"accelerate: \d+ replaced", output)) == 2
    for expected, curve in zip(stock, ours, strict=True):
        assert curve == pytest.approx(expected, rel=0.02) and curve[-1] < curve[0] / 3
