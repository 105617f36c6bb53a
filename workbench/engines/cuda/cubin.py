"""What a launch must know of compiled code. `cuFuncGetParamInfo` would need driver 550."""

import re
import struct
from collections.abc import Callable, Iterator

from workbench.core.errors import CompileError
from workbench.engines.sources import KernelSource

COOPERATIVE = "is_cooperative"  # a key of a binary's metadata

# The names are those that `cuobjdump --dump-elf` prints.
_EIFMT_SVAL = 4  # an attribute whose value is the length of a payload that follows it
_EIATTR_KPARAM_INFO = 0x17
_EIATTR_KPARAM_INFO_V2 = 0x45  # for kernels with over 4 KiB of parameters


def parameter_layout(cubin: bytes, symbol: str) -> list[tuple[int, int]]:
    """Each parameter's offset and size.

    Offsets are not those of a C struct: a tensor map's alignment is absolute, in the constant bank.
    """
    info = dict(sections(cubin)).get(f".nv.info.{symbol}".encode())
    if info is None:
        raise CompileError(f"The compiled code has no kernel named {symbol}.")
    parameters = {}
    for attribute, payload in _attributes(info):
        if attribute in (_EIATTR_KPARAM_INFO, _EIATTR_KPARAM_INFO_V2):
            ordinal, offset, packed = struct.unpack("<4xHHI", payload)
            parameters[ordinal] = (
                offset,
                packed >> 18 if attribute == _EIATTR_KPARAM_INFO else packed & 0xFFFF,
            )
    return [parameters[ordinal] for ordinal in range(len(parameters))]


def variable_symbol(cubin: bytes, name: str) -> str:
    """A namespace mangles a variable's name. A name that fits none, or several, comes back as it is."""
    symbols = bytes(dict(sections(cubin))[b".strtab"]).decode(errors="replace").split("\0")
    mangled = {symbol for symbol in symbols if re.fullmatch(rf"_Z(L|N.*){len(name)}{name}E?", symbol)}
    return mangled.pop() if name not in symbols and len(mangled) == 1 else name


def launch_facts(source: KernelSource, symbol: str, ptx: Callable[[], str]) -> dict[str, bool] | None:
    """A grid-wide barrier finds its counter through `%envreg1`, which only a cooperative launch sets."""
    if not any("this_grid" in text for text in source.files.values()):
        return None
    parts = re.split(r"(?=\.(?:entry|func)\b)", ptx())
    own = [part for part in parts if part.startswith((f".entry {symbol}(", ".func"))]
    return {COOPERATIVE: any("%envreg" in part for part in own)}


def sections(elf: bytes) -> Iterator[tuple[bytes, memoryview]]:
    table, stride, count, names_index = struct.unpack_from("<40xQ10xHHH", elf)
    headers = [struct.unpack_from("<I20xQQ", elf, table + stride * index) for index in range(count)]
    names = headers[names_index][1]
    for name, start, size in headers:
        yield elf[names + name : elf.index(0, names + name)], memoryview(elf)[start : start + size]


def _attributes(info: memoryview) -> Iterator[tuple[int, memoryview]]:
    while info:
        format, attribute, value = struct.unpack_from("<BBH", info)
        end = 4 + (value if format == _EIFMT_SVAL else 0)
        yield attribute, info[4:end]
        info = info[end:]
