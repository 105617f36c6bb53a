"""`workbench doctor`: tries each engine on a small matmul, and says what is missing."""

import importlib.metadata
import importlib.util
import os
import platform
import runpy
import textwrap
from pathlib import Path

from workbench.core.errors import Error
from workbench.core.folders import cache_folder, history_folder
from workbench.core.version import VERSION
from workbench.engines.cuda.compiler import find_disassembler
from workbench.engines.cuda.nvcc import HOW_TO_INSTALL, find_nvcc
from workbench.engines.cuda.nvrtc import nvrtc_version
from workbench.engines.registry import BACKENDS, find_device
from workbench.graph.graph import Graph
from workbench.profiling.ncu import find_ncu
from workbench.tuning.sweep import sweep

_OPTIONAL = {
    "triton": ("Triton", "to tune Triton kernels: pip install triton"),
    "pynvml": ("clocks", "rows will lack GPU clocks, and energy cannot be read: pip install nvidia-ml-py"),
    "distributed": ("Dask", "for sweeps over many GPUs: pip install distributed"),
}


def examine() -> bool:
    """Whether any engine works."""
    print(
        f"workbench {VERSION}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    working = [engine for engine in BACKENDS if _try_engine(engine)]
    try:
        _report(
            "NVRTC", True, "{}.{}, which compiles CUDA kernels with or without a GPU".format(*nvrtc_version())
        )
        nvcc = find_nvcc()
        found = nvcc and f"{nvcc} at {nvcc.path}, for CUDA files that have host code"
        _report("nvcc", bool(nvcc), found or f"CUDA files that have host code need it. {HOW_TO_INSTALL}")
    except Error as error:
        _report("NVRTC", False, str(error))
    _report(
        "SASS", bool(find_disassembler()), find_disassembler() or "to show it, install nvidia-cuda-nvdisasm"
    )
    try:
        _report("ncu", True, f"{find_ncu()}, for wb.profile")
    except Error as error:
        _report("ncu", False, f"wb.profile needs it. {error}")
    _report("cuBLAS", *_pytorch_for_the_gpu())
    for module, (topic, advice) in _OPTIONAL.items():
        is_present = importlib.util.find_spec(module) is not None
        _report(topic, is_present, f"{module} is installed" if is_present else advice)
    if importlib.metadata.version("ipywidgets").startswith("7."):
        _report(
            "lab",
            False,
            "ipywidgets 7 suits Colab, but JupyterLab 4 shows no panel: pip install -U ipywidgets",
        )
    for topic, folder in (("history", history_folder()), ("cache", cache_folder())):
        is_writable = _is_writable(folder)
        _report(
            topic,
            is_writable,
            f"{folder}" + f" cannot be written: set WORKBENCH_{topic.upper()}" * (not is_writable),
        )
    print(f"The default engine is {working[0]}." if working else "No engine works.")
    return bool(working)


def _try_engine(engine: str) -> bool:
    graph = Graph("doctor")
    graph.output("y", graph.tensor("a", (32, 32)) @ graph.tensor("b", (32, 32)))
    try:
        device = find_device(engine)
        trial = sweep(
            graph, engine=engine, budget=1, baseline=False, history=False, progress=False
        ).frame.iloc[0]
        if trial["status"] != "ok":
            raise Error(f"A test matmul on {device.name} ended as {trial['status']}: {trial['message']}")
    except Error as error:
        _report(engine, False, str(error))
        return False
    _report(engine, True, f"{device.name}, {device.compiler}; a test matmul passed its check")
    return True


def _pytorch_for_the_gpu() -> tuple[bool, str]:
    """Importing PyTorch takes seconds, and its version file says enough."""
    spec = importlib.util.find_spec("torch")
    if not (spec and spec.origin and (file := Path(spec.origin).with_name("version.py")).exists()):
        return False, "the GPU baselines run through PyTorch: pip install torch"
    build = runpy.run_path(str(file))
    if not build.get("cuda"):
        return False, f"the GPU baselines need a CUDA build of PyTorch, and {build['__version__']} is not one"
    return True, f"torch {build['__version__']} is installed"


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    return nearest.is_dir() and os.access(nearest, os.W_OK)


def _report(topic: str, is_fine: bool, text: str) -> None:
    lead = f"{topic:<8} {'ok' if is_fine else 'no':<3} "
    print(
        textwrap.fill(
            text,
            110,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_on_hyphens=False,
            break_long_words=False,
        )
    )
