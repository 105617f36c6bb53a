import pytest


@pytest.fixture(autouse=True)
def _quick_inductor():
    """Inductor would build a probe for each vector instruction set, which takes longer than these tests."""
    config = pytest.importorskip("torch._inductor.config")
    with config.patch({"cpp.vec_isa_ok": True, "compile_threads": 1}):
        yield
