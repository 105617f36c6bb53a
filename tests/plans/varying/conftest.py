import pytest


@pytest.fixture
def one_range(monkeypatch):
    """Every size but 0 gets the kernels of the maximum, so there is little to compile and much padding."""
    monkeypatch.setattr(
        "workbench.workloads.graph.varying.capacities", lambda dims: {dim.name: [0, dim.max] for dim in dims}
    )
