"""A GPU tuning workbench for Jupyter: build a graph or paste a kernel, sweep it, and call the winner.

Names are imported on first use. A compile process then starts without NumPy, a measuring process
without pandas, and a cluster node without Jupyter.
"""

import gc
import importlib
import sys
from typing import Any

from workbench.core.version import VERSION as __version__

_EXPORTS = {
    "core.cautions": ("UncheckedWarning",),
    "core.errors": ("Error",),
    "tensors.dims": ("Dim",),
    "graph.graph": ("Graph", "Tensor"),
    "space.knobs": ("Constraint", "Knob"),
    "space.rules": ("Rule",),
    "space.space": ("Space",),
    "space.tiles": ("LoweringConfig",),
    "engines.sources": ("KernelSource",),
    "solvers.base": ("InvokeParams", "Invoker", "Solution", "Solver"),
    "workloads.search_spaces": ("knobs",),
    "workloads.source.kernel": ("Kernel",),
    "workloads.source.launches": ("Launch", "Scratch"),
    "workloads.source.textures": ("Texture",),
    "workloads.source.guessing.setup": ("guess_setup",),
    "workloads.source.reading.contents": ("list_kernels",),
    "workloads.source.reading.files": ("EditedFile",),
    "workloads.function.function": ("Function",),
    "solvers.registry": ("register_solver", "unregister_solver"),
    "history.comparison": ("Comparison", "compare"),
    "history.history": ("History",),
    "problems.attention_generator": ("generate_attention",),
    "problems.generator": ("generate",),
    "problems.reading": ("read_problems",),
    "objectives.function": ("Objective",),
    "tuning.search.replay": ("Replay",),
    "tuning.strategies.base": ("Arm", "Strategy"),
    "tuning.strategies.contract": ("check_strategy",),
    "tuning.strategies.registry": ("register_strategy", "unregister_strategy"),
    "tuning.result": ("SweepResult",),
    "tuning.sweep": ("sweep",),
    "tuning.workers.standby": ("release",),
    "plans.plan": ("Plan",),
    "plans.planning": ("plan",),
    "profiling.explaining": ("explain",),
    "profiling.profile": ("Profile",),
    "profiling.profiler": ("profile", "profiles"),
    "models.tuned_model": ("TunedModel", "model_records", "profile_model", "tune_model"),
    "batches.collecting": ("collect",),
    "reports.report": ("report",),
    "panels.workbench": ("Workbench",),
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names}

__all__ = ["__version__"]
__all__ += sorted(_MODULES)


def __getattr__(name: str) -> Any:
    if name == "plots":
        return importlib.import_module("workbench.plots")
    if name not in _MODULES:
        raise AttributeError(f"module 'workbench' has no attribute {name!r}")
    # Importing makes many objects and no garbage, and the collector would add a sixth to its time.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        globals()[name] = getattr(importlib.import_module(f"workbench.{_MODULES[name]}"), name)
    finally:
        if was_collecting:
            gc.enable()
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "plots"]


def load_ipython_extension(shell: Any) -> None:
    """Adds `%%kernel`. Importing this package in a notebook does so too."""
    importlib.import_module("workbench.panels.magic").register(shell)


if "IPython" in sys.modules and (_shell := sys.modules["IPython"].get_ipython()):
    load_ipython_extension(_shell)
