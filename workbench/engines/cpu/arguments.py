"""A kernel's arguments as ctypes values, which libffi passes as the C calling convention requires."""

import ctypes
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.engines.base import KernelArgument
from workbench.tensors.structs import members

# x86-64 and AArch64 pass a struct of up to this size in registers, which its members' types select.
_MOST_IN_REGISTERS = 16


def c_argument(argument: KernelArgument) -> Any:
    if isinstance(argument, int):
        return ctypes.c_void_p(argument)
    if isinstance(argument, bytes):
        return ctypes.create_string_buffer(argument)
    dtype = argument.dtype
    kind = _struct_type(dtype) if dtype.names or dtype.kind == "c" else _number_type(dtype)
    if kind is None:
        raise Error(f"A scalar of dtype {dtype} cannot be passed to C by value.")
    return kind.from_buffer_copy(argument.tobytes())


def _struct_type(dtype: np.dtype) -> Any:
    """NumPy's own conversion packs the struct and pads it with chars, which selects the wrong registers."""
    parts = members(dtype)
    kinds = [_number_type(part.dtype) for part in parts]
    is_in_registers = dtype.itemsize <= _MOST_IN_REGISTERS
    if all(kinds):
        natural = _structure(kinds)
        offsets = [getattr(natural, name).offset for name, _ in natural._fields_]
        # Over-alignment pads the end, and such padding takes no register.
        is_whole = is_in_registers or ctypes.sizeof(natural) == dtype.itemsize
        if is_whole and offsets == [part.offset for part in parts]:
            return natural
    return None if is_in_registers else _structure([ctypes.c_ubyte] * dtype.itemsize)


def _structure(kinds: list[Any]) -> Any:
    fields = [(f"member{number}", kind) for number, kind in enumerate(kinds)]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


def _number_type(dtype: Any) -> Any:
    try:
        return np.ctypeslib.as_ctypes_type(dtype)
    except NotImplementedError:  # as for float16
        return None
