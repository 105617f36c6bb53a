"""A Triton launch's arguments, as a problem holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.core.errors import Error, Unsupported
from workbench.workloads.triton.values import is_triton, label, plain
from workbench.workloads.user.libraries import is_array


def scalar_of(kind: str, value: Any) -> np.generic:
    """`kind` is a type in a kernel's signature, such as `i32` or `fp16`."""
    if kind == "bf16":
        import ml_dtypes  # it is slow to import

        return ml_dtypes.bfloat16(value)
    return (
        np.bool_(value)
        if kind in ("i1", "u1")
        else np.dtype(f"{kind[0]}{int(kind.lstrip('iufp')) // 8}").type(value)
    )


def is_descriptor(value: Any) -> bool:
    return is_triton(value) and hasattr(value, "block_shape")


def is_reinterpreted(value: Any) -> bool:
    return is_triton(value, "TensorWrapper")


def is_pointer(value: Any) -> bool:
    return is_array(value) or is_reinterpreted(value)


def array_of(value: Any) -> Any:
    """The tensor behind a descriptor or `triton.reinterpret`. Anything else is itself."""
    while is_descriptor(value) or is_reinterpreted(value):
        value = value.base
    return value


def problem_arguments(function: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """In the function's order. Numbers have the types that it gets them in, and Triton's objects are text."""
    parameters = {each.name: each for each in function.params}
    names = [*(name for name in parameters if name in given), *sorted(given.keys() - parameters.keys())]
    return {name: stored_argument(name, given[name], parameters.get(name)) for name in names}


def stored_argument(name: str, value: Any, parameter: Any) -> Any:
    """`parameter` is None for an option, such as `num_warps`."""
    value = plain(array_of(value))
    is_maker = callable(value) and not is_triton(value)
    is_constant = parameter is None or parameter.is_constexpr
    if is_array(value) and is_constant:
        raise Error(f"{name} is a compile-time constant, so it cannot be an array.")
    if is_array(value) or is_maker or value is None or isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return value if is_constant else _typed(name, value, parameter.annotation_type)
    if isinstance(value, tuple) and _holds_arrays(value):
        raise Unsupported(f"{name} is a tuple of arrays. Tune a wb.Function that launches this kernel.")
    if not (is_constant or isinstance(value, tuple) or is_triton(value)):
        raise Error(
            f"Triton cannot take a {type(value).__name__} for {name}. Give an array, a number or None."
        )
    return label(value)


def _typed(name: str, value: int | float, annotation: str) -> Any:
    from triton.runtime.jit import mangle_type

    try:
        typed = scalar_of(annotation if annotation[:1] not in ("", "*") else mangle_type(value), value)
    except (OverflowError, ValueError) as error:
        raise Error(f"{name}={value} does not fit its type: {error}.") from None
    if isinstance(typed, np.integer) and typed != value:
        raise Error(f"{name} is annotated {annotation}, so it cannot be {value}.")
    return typed


def _holds_arrays(values: tuple[Any, ...]) -> bool:
    return any(
        _holds_arrays(each) if isinstance(each, tuple) else is_array(array_of(each)) for each in values
    )
