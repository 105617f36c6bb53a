"""Keeps tests out of the user's folders, seeds hypothesis, and skips what needs a GPU where there is none."""

import gc
import os
import shlex
import tempfile
import warnings

import pytest
from hypothesis import HealthCheck, settings

from workbench.cli.main import main
from workbench.engines.registry import why_no_gpu

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")

# The libraries' idle threads would spin, on cores that other tests need. None is loaded yet.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules and tests last to the end, so the garbage collector need not keep walking them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_unconfigure():
    gc.unfreeze()  # or Triton reports its objects as leaked


def pytest_collection_modifyitems(items):
    # The longest go first, so that no process is left with one while the others have finished.
    items.sort(key=lambda item: not item.get_closest_marker("browser"))
    needing_gpu = [item for item in items if item.get_closest_marker("gpu")]
    if needing_gpu and (reason := why_no_gpu()):
        for item in needing_gpu:
            item.add_marker(pytest.mark.skip(reason=reason))


@pytest.fixture(scope="session", autouse=True)
def _private_folders(tmp_path_factory):
    base = tmp_path_factory.getbasetemp()
    shared_by_processes = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="wb-") as locks:
        patch.setenv("WORKBENCH_CACHE", str(shared_by_processes / "cache"))
        # Device locks live in the temporary folder. Tests assert no timings, so they need not take turns.
        patch.setenv("TMPDIR", locks)
        patch.setattr(tempfile, "tempdir", locks)
        patch.delenv("WORKBENCH_STREAM_BUSYWAIT", raising=False)
        yield


@pytest.fixture(autouse=True)
def history(tmp_path, monkeypatch):
    """The default history folder, new for each test."""
    monkeypatch.setenv("WORKBENCH_HISTORY", str(tmp_path / "history"))
    return tmp_path / "history"


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def engine(request):
    return request.param


@pytest.fixture
def workbench(capsys, monkeypatch, tmp_path):
    """Runs a command line in this process, and gives its status, output and errors."""
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main(shlex.split(line))
        return exit.value.code, *capsys.readouterr()

    return run
