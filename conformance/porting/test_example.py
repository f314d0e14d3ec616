import runpy
from pathlib import Path


def test_the_ported_head_matches_pytorch(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "port_from_pytorch.py"))
    assert capsys.readouterr().out.count("match PyTorch's") == 2
