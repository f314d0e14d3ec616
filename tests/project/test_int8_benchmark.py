"""The benchmark of whole int8 networks works. Nothing here judges speed."""

import sys

import numpy as np
import pytest

from benchmarks import measure, report
from benchmarks.int8 import __main__ as command
from benchmarks.int8.networks import NETWORKS, draw_images, float_model
from benchmarks.int8.runtime import in_onnx_runtime
from benchmarks.int8.stock import in_bfloat16


@pytest.fixture
def short_run(monkeypatch, tmp_path):
    flags = "--network resnet18 --batch 2 --layout last --size 32 --write"
    monkeypatch.setattr(sys, "argv", ["", *flags.split()])
    monkeypatch.setattr(report, "PAGES", tmp_path)
    monkeypatch.setattr(measure, "QUEUE_SECONDS", 0)
    monkeypatch.setattr(measure, "PAUSE_SECONDS", 0)


@pytest.mark.parametrize(
    ("network", "expected"), [("resnet18", 11_684_712), ("mobilenet_v2", 3_487_816)]
)
def test_a_network_has_the_parameters_of_its_architecture(network, expected):
    """With batch norm folded in. The scalars are the bounds of ReLU6."""
    constants = float_model(network, 224).graph.initializer
    assert sum(np.prod(each.dims) for each in constants if each.dims) == expected


@pytest.mark.slow
@pytest.mark.parametrize("network", NETWORKS)
def test_the_peer_in_bfloat16_is_the_float_network(network):
    model, images = float_model(network, 64), draw_images(2, 64)
    run, parameters = in_bfloat16(model)
    expected = in_onnx_runtime(model)(images)
    assert np.linalg.norm(run(parameters, images) - expected) < 0.1 * np.linalg.norm(expected)


@pytest.mark.slow
@pytest.mark.usefixtures("short_run")
def test_the_page_is_written():
    command.main()
    row = report.page_path("int8-networks").read_text().splitlines()[-1]
    assert row.startswith("| resnet18 | last | 2 |") and row.endswith("| 2,000 of 2,000 |")


@pytest.mark.slow
@pytest.mark.usefixtures("short_run")
def test_wrong_logits_are_noticed(monkeypatch):
    wrong = lambda _, images: np.zeros((len(images), 1000), np.float32), ()
    monkeypatch.setattr(command, "translate", lambda model, channels_last: wrong)
    with pytest.raises(SystemExit, match="disagrees"):
        command.main()
    assert not report.page_path("int8-networks").exists()
