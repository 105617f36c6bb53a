"""The benchmarks are not run here, but they reach into the package, and must keep up with it."""

import runpy
from pathlib import Path

import pytest

SCRIPTS = sorted((Path(__file__).parent.parent / "benchmarks").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_benchmark_loads(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    if "import pycuda" in script.read_text():
        pytest.importorskip("pycuda.driver")
    assert callable(runpy.run_path(str(script))["main"])
