"""Fits a user's values to a function's parameters, and refuses by name those that do not fit.

It judges only what it is sure of. On CUDA, the size of any other value is compared when it is launched.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.tensors.structs import members, without_padding
from workbench.workloads.source.reading.parameters import Parameter
from workbench.workloads.source.structs import (
    Misfit,
    build_struct,
    check_layout,
    vector_dtype,
)
from workbench.workloads.user.elements import fields, kind_of, limits_of


def match_names(entry: str, parameters: Sequence[Parameter], given: Collection[str]) -> list[str | None]:
    """The name of each parameter's argument, by name or else by order. None leaves it to its default."""
    declared = [parameter.name for parameter in parameters]
    required = [parameter.name for parameter in parameters if not parameter.has_default]
    if set(required) <= set(given) <= set(declared) and all(required):
        return [name if name in given else None for name in declared]
    check_count(entry, parameters, list(given))
    for name, own in zip(given, declared, strict=False):
        if name != own and name in declared:
            raise Error(
                f"The argument {name!r} is in the place of {entry}'s parameter {own!r}. Give args the "
                f"parameters' names, or their order: {declared}."
            )
    return [*given, *[None] * (len(declared) - len(given))]


def check_count(entry: str, parameters: Sequence[Parameter], given: Sequence[Any]) -> None:
    most = len(parameters)
    least = max((number for number, p in enumerate(parameters, 1) if not p.has_default), default=0)
    if not least <= len(given) <= most:
        texts = ", ".join(parameter.text for parameter in parameters)
        count = most if least == most else f"{least} to {most}"
        raise Error(f"{entry}({texts}) takes {count} arguments, and args has {len(given)}: {[*given]}.")


def fit_argument(entry: str, parameter: Parameter | None, name: str, value: Any) -> Any:
    """An array or None for a pointer, and a NumPy scalar for a value."""
    try:
        return _fit(parameter or Parameter(name, "", None, None, False), name, value)
    except Misfit as misfit:
        place = f"`{parameter.text}` of {entry}" if parameter else entry
        raise Error(f"The argument {name!r} does not fit {place}: {misfit}.") from None


def struct_of(parameter: Parameter) -> np.dtype | None:
    """The layout of its value or element, if that is a struct or a vector."""
    dtype = parameter.dtype
    if dtype is not None and parameter.lanes > 1:
        return vector_dtype(dtype, parameter.lanes, parameter.size)
    return dtype if dtype is not None and dtype.names else None


def _fit(parameter: Parameter, name: str, value: Any) -> Any:
    struct = struct_of(parameter)
    if parameter.is_empty:
        return value if isinstance(value, np.void) else np.uint8(0)
    if parameter.is_texture and (value is None or isinstance(value, np.ndarray)):
        raise Misfit("a texture object takes wb.Texture(array), or 0 if the kernel does not read it")
    if value is None:
        if parameter.is_pointer is False:
            raise Misfit("None is a null pointer, and this parameter is a value")
        return None
    if parameter.is_pointer is False and isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]
    if parameter.is_pointer is False and (struct is not None or parameter.dtype is None):
        value = _as_struct(parameter, struct, value)
    if isinstance(value, Mapping | tuple) and not parameter.is_pointer and parameter.dtype is None:
        raise Misfit("its layout is not known, so give a NumPy scalar of a structured dtype")
    if isinstance(value, str):
        raise Misfit("it must be a number or an array, not str. To follow a knob, write `lambda KNOB: ...`")
    if not isinstance(value, np.ndarray | np.generic | int | float) or np.asarray(value).dtype.kind in "OUS":
        raise Misfit(f"it must be a NumPy array or scalar of numbers, not {type(value).__name__}")
    for path, inner in fields(np.asarray(value).dtype):
        if kind_of(inner) is None:
            raise Misfit(
                f"{'.'.join([name, *path])} is of the dtype {inner}, whose values cannot be compared"
            )
    if parameter.is_pointer not in (None, isinstance(value, np.ndarray)):
        raise Misfit(
            "a pointer takes an array, or None"
            if parameter.is_pointer
            else "a value takes a scalar, not an array"
        )
    if not isinstance(value, np.ndarray | np.generic):
        if parameter.dtype is None:
            raise Misfit(
                f"the size of {value!r} is not known; write it as np.int32(...), np.float32(...) or so"
            )
        return _fit_number(value, parameter.dtype)
    if not value.dtype.isnative:
        raise Misfit("its byte order is not this machine's")
    _check_dtype(parameter, struct, value)
    return (
        without_padding(np.asarray(value))[0] if isinstance(value, np.void) and value.dtype.names else value
    )


def _as_struct(parameter: Parameter, struct: np.dtype | None, value: Any) -> Any:
    if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
        return value.reshape(())[()]
    if struct is None:
        return value
    if isinstance(value, complex) and not isinstance(value, np.generic):
        value = (value.real, value.imag)
    if re.search(r"\bdim3\b", parameter.text) and isinstance(value, int | tuple | list):
        sizes = [value] if isinstance(value, int) else list(value)
        value = sizes + [1] * (3 - len(sizes))  # as its constructor does
    return value if isinstance(value, np.generic) else build_struct(value, struct, _fit_number)


def _fit_number(value: Any, dtype: np.dtype) -> np.generic:
    if dtype.kind in "iu" and not (
        isinstance(value, int) and np.iinfo(dtype).min <= value <= np.iinfo(dtype).max
    ):
        raise Misfit(f"{value!r} is not a value of {dtype}")
    return dtype.type(value)


def _check_dtype(parameter: Parameter, struct: np.dtype | None, value: np.ndarray | np.generic) -> None:
    given, declared, is_array = value.dtype, parameter.dtype, isinstance(value, np.ndarray)
    if struct is not None and given.names and not (is_array and parameter.lanes > 1):
        check_layout(given, struct, _is_alike)
    elif not is_array and (struct is not None or declared is None):
        size = parameter.size if struct is None else struct.itemsize
        if size not in (None, given.itemsize):
            raise Misfit(f"it has {given.itemsize} bytes, and the kernel reads {size}")
    elif declared is None:
        if given.names and parameter.size not in (None, given.itemsize):
            raise Misfit(f"its struct has {given.itemsize} bytes, and the kernel's has {parameter.size}")
    elif not (_may_hold(given, declared, parameter.lanes) if is_array else _is_alike(given, declared)):
        remedy = "" if is_array else ". A Python number would take the parameter's type"
        raise Misfit(f"it is {given}, and the kernel reads {declared}{remedy}")


def _is_alike(given: np.dtype, declared: np.dtype) -> bool:
    """Besides equal types: either sign of an integer."""
    are_integers = given.kind in "iub" and declared.kind in "iub"
    return given == declared or (are_integers and given.itemsize == declared.itemsize)


def _may_hold(given: np.dtype, declared: np.dtype, lanes: int) -> bool:
    """Whether an array may be what a pointer points to. There are many usual ways to hold raw bits."""
    if _is_alike(given, declared) or given.names is not None:
        return True
    part = np.dtype(limits_of(given).dtype) if kind_of(given) == "complex" else given
    if declared.names or lanes > 1:
        # A float4 is also the way to load eight halves, but NumPy's float64 there is an oversight.
        floats = [each.dtype.itemsize for each in members(declared) if kind_of(each.dtype) == "float"]
        return not (floats and kind_of(part) == "float" and part.itemsize > max(floats))
    return part == declared or (declared.kind in "iu" and declared.itemsize == given.itemsize <= 2)
