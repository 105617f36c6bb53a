import pytest
from objectives.invented_card import TIMES_US, WATTS
from tuning.scripted import Script

from workbench.engines.cpu.backend import CPU


@pytest.fixture
def script(monkeypatch):
    """Sweeps answer from the invented card's tables."""
    monkeypatch.setattr(CPU, "energy_counter", lambda device: float, raising=False)
    script = Script(monkeypatch)
    script.first, script.watts = lambda config: TIMES_US[config["V"]], lambda config: WATTS[config["V"]]
    return script
