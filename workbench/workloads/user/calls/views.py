"""A bench's buffers as arrays of NumPy, PyTorch or CuPy."""

import importlib
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.core.errors import Unsupported
from workbench.engines.base import Engine
from workbench.engines.cpu.engine import host_array
from workbench.engines.registry import get_backend
from workbench.workloads.user.layout import Layout
from workbench.workloads.user.libraries import view_in_library

_INSTALL = {"torch": "pip install torch", "cupy": "pip install cupy-cuda13x, or cupy-cuda12x"}


def is_host(engine: Engine) -> bool:
    return get_backend(engine.device.engine).hardware.shares_host_memory


def view_at(engine: Engine, storage: int, layout: Layout) -> Any:
    """The array whose storage starts at this address, in the layout's library and kind of memory."""
    library, index = _import(layout.library), engine.device.index
    if layout.is_on_host:
        raw = host_array(storage, layout.nbytes)
        return view_in_library(library.from_numpy(raw) if layout.library == "torch" else raw, layout)
    interface = {"shape": (layout.nbytes,), "typestr": "|u1", "data": (storage, False), "version": 2}
    exported = SimpleNamespace(__cuda_array_interface__=interface)
    if layout.library == "cupy":
        library.cuda.Device(index).use()
        return view_in_library(library.asarray(exported), layout)
    if not library.cuda.is_available():
        raise Unsupported(f"PyTorch {library.__version__} sees no GPU.")
    library.cuda.set_device(index)
    return view_in_library(library.as_tensor(exported, device="cuda"), layout).detach()


class HostCopy:
    """Stands in for a buffer on a GPU, where a function takes that array on the host."""

    def __init__(self, engine: Engine, storage: int, layout: Layout) -> None:
        self._engine, self._storage = engine, storage
        self._bytes = np.empty(layout.nbytes, np.uint8)
        self._pristine: np.ndarray | None = None
        self.array = view_at(engine, self._bytes.ctypes.data, layout)

    def restore(self) -> None:
        """The first call must find the buffer as a trial starts with it."""
        if self._pristine is None:
            self._pristine = np.empty_like(self._bytes)
            self._engine.download(self._pristine, self._storage)
        self._bytes[:] = self._pristine

    def publish(self) -> None:
        self._engine.upload(self._storage, self._bytes)


def _import(library: str) -> Any:
    try:
        return importlib.import_module(library)
    except ImportError:
        raise Unsupported(f"{library} is not installed: {_INSTALL[library]}.") from None
