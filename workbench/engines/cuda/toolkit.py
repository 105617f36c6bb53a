"""Finds CUDA's headers and programs, in PyPI's wheels or in a toolkit."""

import importlib.util
import os
import shutil
from functools import cache
from pathlib import Path


@cache
def header_folders() -> tuple[Path, ...]:
    """For NVRTC. CUDA 12 has a wheel for each of the runtime, libcu++ with cub, and the crt folder."""
    try:
        from cuda.pathfinder import find_nvidia_header_directory
    except ImportError:
        return ()
    found = [find_nvidia_header_directory(part) for part in ("cudart", "cccl", "nvcc")]
    return tuple(dict.fromkeys(Path(folder) for folder in found if folder))


def pycuda_folders() -> list[Path]:
    """PyCUDA lets every source include its own headers, such as `pycuda-complex.hpp`."""
    return [folder / "cuda" for folder in _package_folders("pycuda")]


def find_programs(name: str) -> list[str]:
    """Every copy, with the one on PATH first."""
    folders = [
        *(folder / "cu13/bin" for folder in _package_folders("nvidia")),
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin"),
        # Triton's wheel, which PyTorch installs, carries nvdisasm.
        *(folder / "backends/nvidia/bin" for folder in _package_folders("triton")),
    ]
    return [found for folder in (None, *folders) if (found := shutil.which(name, path=folder))]


def _package_folders(name: str) -> list[Path]:
    spec = importlib.util.find_spec(name)
    return [Path(folder) for folder in spec.submodule_search_locations or ()] if spec else []
