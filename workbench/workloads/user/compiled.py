"""What a compiler makes of one config of a user's kernel."""

from collections.abc import Sequence
from functools import cached_property

from workbench.core.errors import Error
from workbench.engines.compiling import compile_all
from workbench.engines.device import Device
from workbench.engines.registry import get_backend
from workbench.engines.sources import KernelSource


class CompiledKernel:
    """For several launches, the texts are joined, and each figure is the largest."""

    def __init__(self, kernels: Sequence[KernelSource], device: Device) -> None:
        backend = get_backend(device.engine)
        self._kernels, self._engine = [(each, backend.compiler_for(each)) for each in kernels], device.engine
        binaries = compile_all(kernels, device)
        self.arch = device.arch
        self.compiler = ", ".join(dict.fromkeys(each.compiler or device.compiler for each in kernels))
        self.source = "\n".join(compiler.shown_text(each) for each, compiler in self._kernels)
        self.log = "\n".join(binary.log for binary in binaries)
        # Each is None for C.
        self.registers = _largest([binary.registers for binary in binaries])
        self.spill_bytes = _largest([binary.spill_bytes for binary in binaries])

    def __repr__(self) -> str:
        entries = ", ".join(each.entry for each, _ in self._kernels)
        usage = f": {self.registers} registers, {self.spill_bytes} bytes spilled" * (
            self.registers is not None
        )
        return f"<{entries}, compiled by {self.compiler} for {self.arch}{usage}>"

    @cached_property
    def ptx(self) -> str:
        return self._listing("PTX")

    @cached_property
    def sass(self) -> str:
        return self._listing("SASS")

    def _listing(self, kind: str) -> str:
        if any(kind not in compiler.listings for _, compiler in self._kernels):
            raise Error(f"This kernel is for the {self._engine} engine, so it has no {kind}.")
        return "\n".join(compiler.listings[kind](each, self.arch) for each, compiler in self._kernels)


def _largest(figures: Sequence[int | None]) -> int | None:
    return max((figure for figure in figures if figure is not None), default=None)
