"""Finds the line of a user's CUDA that an instruction came from."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePath

from workbench.core.errors import Error
from workbench.engines.compiling import compile_kernel
from workbench.engines.cuda.compiler import disassemble
from workbench.engines.device import Device
from workbench.engines.sources import KernelSource
from workbench.profiling.record import Counted

_ENTRY = re.compile(r'//## File "([^"]*)", line (\d+)|/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)')


def with_places(launch: Counted, sources: Sequence[KernelSource], device: Device) -> Counted:
    """It stays as it is without nvdisasm, or if line numbers change the code."""
    for source in sources:
        with suppress(Error):
            symbol, lines = _lines(source, device) if launch.name in source.entry else ("", {})
            places = {cause: lines[at] for cause, at in launch.culprits.items() if at in lines}
            if places and launch.name in symbol:
                return replace(launch, places=places)
    return launch


def _lines(source: KernelSource, device: Device) -> tuple[str, dict[tuple[int, str], str]]:
    """The kernel's symbol, and a place for each instruction's offset and mnemonic."""
    binary = compile_kernel(replace(source, flags=(*source.flags, "-lineinfo")), device)
    listing = disassemble(binary.path.read_bytes(), "--print-line-info-inline")
    code = listing.partition(f"\n.text.{binary.symbol}:")[2].partition(".section")[0]
    own = {PurePath(name).name for name in source.own_files}
    lines: dict[tuple[int, str], str] = {}
    place, is_placed = "", False
    for file, line, offset, mnemonic in _ENTRY.findall(code):
        # Inlined code names its innermost line first, which may be in the toolkit's headers.
        if file and not is_placed and PurePath(file).name in own:
            place, is_placed = f"{PurePath(file).name}:{line}", True
        elif offset:
            lines |= {(int(offset, 16), mnemonic): place} if place else {}
            is_placed = False
    return binary.symbol, lines
