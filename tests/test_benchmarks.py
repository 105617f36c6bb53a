"""The benchmarks are not run here, but they reach into the package, and must keep up with it."""

import runpy
from pathlib import Path

import pytest

import workbench as wb

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted((ROOT / "benchmarks").glob("*.py"))
OPTIONAL = {
    "import pycuda": "pycuda.driver",
    "import cupy": "cupy",
    "\nimport torch": "torch",
    "\nimport triton": "triton",
    "lab_page": "playwright",
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name)
def test_a_benchmark_loads(script, monkeypatch):
    monkeypatch.syspath_prepend(script.parent)
    for words, module in OPTIONAL.items():
        if words in script.read_text():
            pytest.importorskip(module, exc_type=ImportError)
    assert callable(runpy.run_path(str(script))["main"])


def test_the_page_of_layers_is_what_the_sample_history_gives(capsys):
    frame = wb.History(ROOT / "data/sample-history").query(label="networks")
    runpy.run_path(str(ROOT / "benchmarks/networks.py"))["print_page"](frame)
    assert capsys.readouterr().out == (ROOT / "docs/performance-networks.md").read_text(encoding="utf-8")
