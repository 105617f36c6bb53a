"""A user's kernel or function as a problem: its arguments, and what it must make of them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.graph.reference import Bounds
from workbench.space.knobs import Config
from workbench.tensors.dtypes import spell_dtype
from workbench.tensors.specs import format_shape
from workbench.workloads.user.elements import FieldPath, field_of, fields, kind_of
from workbench.workloads.user.expectations import call_expect, expected_arrays
from workbench.workloads.user.layout import Layout, flat, order_of
from workbench.workloads.user.terms import Terms
from workbench.workloads.user.tolerances import bounds_of


@dataclass(frozen=True, eq=False)
class UserProblem:
    operation: str
    name: str
    arguments: Mapping[str, Any]  # in the kernel's order. Each array is NumPy's, and stands for its values
    layouts: Mapping[str, Layout]  # of each array, as the kernel gets it
    constants: Mapping[str, np.ndarray]
    checked: tuple[str, ...]  # the arrays that hold its results
    poisoned: tuple[str, ...]  # those that it writes whole, and never reads
    writable: tuple[str, ...]
    expected: Mapping[str, np.ndarray] | None  # None: whatever the first config gives, or not yet worked out
    has_expect: bool
    rtol: float | None
    atol: float | None
    flops: float | None
    nbytes: float | None

    def __str__(self) -> str:
        return self.key

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}

    @property
    def scalars(self) -> dict[str, Any]:
        """Every argument that is no array, None among them."""
        return {name: value for name, value in self.arguments.items() if name not in self.layouts}

    def for_config(self, config: Config) -> "UserProblem":
        """Itself with the arguments that this config gets."""
        return self

    def evaluated(self, expect: Any) -> "UserProblem":
        """Itself with the results that `expect` gives, which is a function or already its result."""
        if expect is None or self.expected is not None:
            return self
        if callable(expect):
            expect = call_expect(expect, {**self.constants, **self.arguments}, self.layouts)
        expected = expected_arrays(expect, self.arrays, self.poisoned or self.writable)
        for name in self.poisoned:
            if name not in expected:
                raise Error(f"The output {name!r} would go unchecked: expect lacks it.")
        return replace(self, expected=expected, checked=tuple(expected))

    def under(self, terms: Terms) -> "UserProblem":
        """A stand-in whose solutions have the fingerprints that they had under other terms."""
        other = copy.copy(self)
        vars(other)["terms"] = terms
        return other

    @cached_property
    def key(self) -> str:
        """Without the source, so that a history follows the problem through edits of the kernel."""
        values = {**self.arguments, **self.constants}
        parts = (f"{name}={_describe(value, self.layouts.get(name))}" for name, value in values.items())
        return " ".join([self.operation, self.name, *parts])

    @cached_property
    def data_hash(self) -> str:
        """`inputs:expected`, the constants among the inputs. A verdict holds only for this data."""
        inputs = [array for name, array in self.arrays.items() if name not in self.poisoned]
        expected = [part for name in self.expected or () for part in self._expected_parts(name)]
        return f"{_hash([*inputs, *self.constants.values()])}:{_hash(expected)}"

    @cached_property
    def terms(self) -> Terms:
        arrays = self.arrays
        structs = tuple(str(arrays[name].dtype) for name in self.checked if arrays[name].dtype.names)
        constants = _hash([*self.constants.values()]) if self.constants else None
        return Terms(
            self.checked,
            self.poisoned,
            self.has_expect,
            self.rtol,
            self.atol,
            digest(*structs) if structs else None,
            constants,
        )

    def columns(self) -> dict[str, Any]:
        terms = self.terms.to_json()
        return {"operation": self.operation, "flops": self.flops, "bytes": self.nbytes, "check_terms": terms}

    def bounds(self, name: str, expected: np.ndarray) -> dict[FieldPath, Bounds]:
        """Of each field, flat and in the argument's memory order."""
        argument = self.arrays[name]
        in_order, types = expected.ravel(order=order_of(argument)), dict(fields(argument.dtype))
        has_floats = any(kind_of(dtype) in ("float", "complex") for dtype in types.values())
        bounds = {}
        for path, dtype in types.items():
            # Beside floats, integers are indices or counts, and the tolerance is not meant for them.
            tolerance = (0.0, 0.0) if has_floats and kind_of(dtype) == "integer" else (self.rtol, self.atol)
            bounds[path] = bounds_of(dtype, field_of(in_order, path), *tolerance)
        return bounds

    def _expected_parts(self, name: str) -> Iterator[np.ndarray]:
        """Equal bytes must mean equal values, so the order is the argument's, and a rival type is named."""
        assert self.expected
        argument = self.arrays[name]
        in_order = self.expected[name].ravel(order=order_of(argument))
        for path, dtype in fields(argument.dtype):
            yield (part := np.ascontiguousarray(field_of(in_order, path)))
            if part.dtype != dtype and part.itemsize == dtype.itemsize:
                yield np.frombuffer(part.dtype.name.encode(), np.uint8)


def _describe(value: Any, layout: Layout | None) -> str:
    if not isinstance(value, np.ndarray | np.generic):
        return repr(value)
    dtype = f"struct{value.dtype.itemsize}" if value.dtype.names else spell_dtype(value.dtype)
    if isinstance(value, np.generic):
        return f"{dtype}({value.tobytes().hex() if value.dtype.names else value})"
    layout = layout or Layout.dense(value)
    strides = ",".join(map(str, layout.element_strides or [f"{stride}B" for stride in layout.strides]))
    order = {"C": "", "F": "F", None: f":{strides}"}[layout.order]
    return (
        f"{dtype}[{format_shape(value.shape)}]{order}{f'+{layout.misalignment}B' * bool(layout.misalignment)}"
    )


def _hash(arrays: list[np.ndarray]) -> str:
    return digest(*(flat(array).view(np.uint8).data for array in arrays))[:16]
