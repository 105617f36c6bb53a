"""The solvers that exist: ours, those of other packages, and those registered while running."""

import numbers
import re
import threading
import warnings
from collections.abc import Hashable
from importlib.metadata import entry_points
from typing import TypeVar

from workbench.core.errors import Error
from workbench.engines.registry import BACKENDS
from workbench.solvers.attention.cpu_tiled import CpuAttention
from workbench.solvers.attention.cuda_decode import CudaAttentionDecode
from workbench.solvers.attention.cuda_general import CudaAttentionGeneral
from workbench.solvers.attention.cuda_mma import CudaAttentionMma
from workbench.solvers.attention.cuda_wgmma import CudaAttentionWgmma
from workbench.solvers.base import Solver
from workbench.solvers.direct.cpu_direct import CpuDepthwise, CpuDirect
from workbench.solvers.direct.cuda_depthwise import CudaDepthwise
from workbench.solvers.direct.cuda_direct import CudaDirect
from workbench.solvers.gemm.cpu_tiled import CpuTiled
from workbench.solvers.gemm.cuda_mma import CudaMma
from workbench.solvers.gemm.cuda_quantised import CudaQuantised
from workbench.solvers.gemm.cuda_simt import CudaSimt
from workbench.solvers.gemm.cuda_skinny import CudaSkinny
from workbench.solvers.gemm.cuda_wgmma import CudaWgmma
from workbench.solvers.gemm.packed import CpuIm2col, CudaGrouped, CudaIm2col, CudaRepack
from workbench.solvers.pointwise.cpu_pointwise import CpuPointwise
from workbench.solvers.pointwise.cuda_pointwise import CudaPointwise
from workbench.solvers.pointwise.rotary import CpuRotary, CudaRotary
from workbench.solvers.reduce.channels import CpuChannels, CudaChannels
from workbench.solvers.rows.cpu_rows import CpuRows
from workbench.solvers.rows.cuda_rows import CudaRows

ENTRY_POINT_GROUP = "workbench.solvers"

BUILT_IN: tuple[Solver, ...] = (
    CudaWgmma(),
    CudaAttentionDecode(),
    CudaAttentionWgmma(),
    CudaAttentionMma(),
    CudaMma(),
    CudaSimt(),
    CudaSkinny(),
    CudaQuantised(),
    CudaRepack(),
    CudaGrouped(),
    CudaIm2col(),
    CudaDepthwise(),
    CudaDirect(),
    CudaChannels(),
    CudaRows(),
    CudaPointwise(),
    CudaRotary(),
    CudaAttentionGeneral(),
    CpuTiled(),
    CpuIm2col(),
    CpuDepthwise(),
    CpuDirect(),
    CpuChannels(),
    CpuRows(),
    CpuPointwise(),
    CpuRotary(),
    CpuAttention(),
)

_RESERVED = ("global", "runtime", *(solver.id for solver in BUILT_IN))
_installed: dict[str, Solver] | None = None  # by entry points; None until they are loaded
_added: dict[str, Solver] = {}
_loading = threading.RLock()

Registered = TypeVar("Registered", bound=Solver | type[Solver])


def register_solver(solver: Registered) -> Registered:
    """Adds a solver, or its class, and returns it, so that it can decorate one.

    The same id again replaces the earlier solver, as re-running a notebook cell should.
    """
    instance = _checked(solver)
    _added[instance.id] = instance
    return solver


def unregister_solver(id: str) -> None:
    """Undoes `register_solver`."""
    _added.pop(id, None)


def all_solvers() -> list[Solver]:
    """Highest priority first."""
    others = _entry_point_solvers() | _added
    return sorted([*BUILT_IN, *others.values()], key=lambda solver: -solver.priority)


def _checked(solver: object) -> Solver:
    if isinstance(solver, type) and issubclass(solver, Solver):
        try:
            solver = solver()
        except TypeError as error:
            raise Error(f"Cannot make the solver: {error}.") from None
    if not isinstance(solver, Solver):
        raise Error(f"A solver must be a wb.Solver, or a subclass of it, not {solver!r}.")
    id = getattr(solver, "id", None)
    if not isinstance(id, str) or not re.fullmatch(r"[A-Za-z]\w*", id, re.ASCII):
        raise Error(f"A solver needs an `id` of letters, digits and underscores, not {id!r}.")
    if id in _RESERVED:
        raise Error(f"The solver id {id!r} is reserved.")
    if getattr(solver, "engine", None) not in list(BACKENDS):
        raise Error(f"Solver {id}: `engine` must be {' or '.join(map(repr, BACKENDS))}.")
    if not isinstance(solver.priority, numbers.Real):
        raise Error(f"Solver {id}: `priority` must be a number, not {solver.priority!r}.")
    if not isinstance(solver, Hashable):
        raise Error(f"Solver {id} must be hashable. Make a dataclass frozen.")
    return solver


def _entry_point_solvers() -> dict[str, Solver]:
    global _installed
    with _loading:
        if _installed is None:
            _installed = {}  # first, since a package may ask for the solvers while it is imported
            for entry in entry_points(group=ENTRY_POINT_GROUP):
                try:
                    solver = _checked(entry.load())
                    _installed[solver.id] = solver
                except Exception as error:  # one broken package must not take the other solvers with it
                    warnings.warn(f"Skipped the solver entry point {entry.name!r}: {error!r}", stacklevel=2)
        return _installed
