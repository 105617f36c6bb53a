"""A user's kernel or function as a problem: its arguments, and what it must make of them."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error
from workbench.core.files import digest
from workbench.graph.reference import Bounds
from workbench.space.knobs import Config, config_json
from workbench.space.rules import wanted_names
from workbench.tensors.dtypes import spell_dtype
from workbench.tensors.specs import format_shape
from workbench.tensors.structs import without_padding
from workbench.workloads.user.calls.held_arrays import HeldArrays
from workbench.workloads.user.checks.tolerances import bounds_of
from workbench.workloads.user.elements import FieldPath, field_of, fields, kind_of
from workbench.workloads.user.expectations import call_expect, expected_arrays
from workbench.workloads.user.layout import Layout, flat
from workbench.workloads.user.makers import Makers, required_names
from workbench.workloads.user.terms import Terms, Tolerance, tolerance_of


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
    rtol: Tolerance
    atol: Tolerance
    flops: float | None
    nbytes: float | None
    verify: Portable | None = None
    verified: tuple[str, ...] = ()  # the writable arrays that `verify` names
    makers: Makers | None = None  # if it is set, the arguments here are the first config's
    first_config: Config = field(default_factory=dict)  # set only where the check may read the knobs
    repacked: Mapping[str, Layout] = field(default_factory=dict)  # views that are passed as dense copies
    flag_rule: str | None = None  # a hash of how the compiler's flags follow the knobs
    held: HeldArrays = field(default_factory=HeldArrays)  # it is filled in the measuring process
    # Arguments that were given as one array, and get a buffer each.
    twins: tuple[tuple[str, str], ...] = ()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_variants"}

    def __str__(self) -> str:
        return self.key

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, np.ndarray)}

    @property
    def scalars(self) -> dict[str, Any]:
        """Every argument that is no array, None among them."""
        return {name: value for name, value in self.arguments.items() if name not in self.layouts}

    @property
    def made(self) -> tuple[str, ...]:
        """The arguments that follow a knob."""
        return tuple(self.makers.arguments) if self.makers else ()

    @property
    def needs_reference_config(self) -> bool:
        return not self.has_expect and self.verify is None

    @property
    def follows_knobs(self) -> bool:
        """Whether an argument, or the check, may differ between configs."""
        if self.makers or self.verify is None:
            return self.makers is not None
        names = wanted_names(self.verify.load(), {*self.arguments, *self.constants, *self.first_config})
        return names is None or not self.first_config.keys().isdisjoint(names)

    def for_config(self, config: Config) -> "UserProblem":
        """Itself with this config's scalars and layouts. An array that follows a knob holds no values."""
        if self.makers is None:
            return self
        outlines, setting = self._variants.outlines, config_json(self.makers.setting(config))
        if setting not in outlines:
            variant = self.with_values(config, evaluate_expect=False)
            blanks = {
                name: np.broadcast_to(np.zeros((), layout.dtype), layout.shape)
                for name, layout in variant.layouts.items()
                if name in self.made
            }
            outlines[setting] = replace(variant, arguments={**variant.arguments, **blanks}, expected=None)
        outline = outlines[setting].under(self.terms)
        vars(outline)["key"] = self.key
        return outline

    def with_values(self, config: Config, *, evaluate_expect: bool = True) -> "UserProblem":
        """Itself with this config's arrays and expected results. They may be large, so only one is kept."""
        if self.makers is None:
            return self
        setting, variants = self.makers.setting(config), self._variants
        if variants.latest is None or variants.setting != setting:
            variants.latest, variants.setting = self._variant(self.makers, setting), setting
        if evaluate_expect and self.makers.expect:
            variants.latest = variants.latest.evaluated(self.makers.expect.load())
        return variants.latest

    def evaluated(self, expect: Any) -> "UserProblem":
        """Itself with the results that `expect` gives, which is a function or already its result."""
        if expect is None or self.expected is not None:
            return self
        if callable(expect):
            knobs = {id: value for id, value in self.first_config.items() if id in required_names(expect)}
            expect = call_expect(expect, {**self.constants, **self.arguments, **knobs}, self.layouts)
        evaluated = self._expecting(expect)
        for name in self.poisoned:
            if name not in evaluated.checked:
                raise Error(f"The output {name!r} would go unchecked: expect lacks it.")
        return evaluated

    def under(self, terms: Terms) -> "UserProblem":
        """A stand-in whose solutions have the fingerprints that they had under other terms."""
        other = copy.copy(self)
        vars(other).update(terms=terms, _variants=self._variants)
        return other

    def layout_notes(self) -> list[str]:
        """How arrays that are not row-major were passed, which is a usual cause of a wrong result."""
        notes = [
            f"{name} is a view with the strides {layout.describe_strides()}, and was passed as a row-major "
            f"copy with {self.layouts[name].describe_strides()}. To pass views as they are, set strided=True."
            for name, layout in self.repacked.items()
        ]
        notes += [
            f"{one} and {other} were given as one array, but each has its own copy here."
            for one, other in self.twins
        ]
        return notes + [
            f"{name} is not row-major: it was passed with the strides {layout.describe_strides()}. If the "
            f"{self.operation} assumes others, give it a contiguous copy."
            for name, layout in self.layouts.items()
            if layout.order != "C"
        ]

    @cached_property
    def key(self) -> str:
        """Without the source, so that a history follows the problem through edits of the kernel."""
        values = {**self.arguments, **self.constants}
        parts = (
            f"{name}{'~' if name in self.made else '='}{self._describe_argument(name, value)}"
            for name, value in values.items()
        )
        return " ".join([self.operation, self.name, *parts])

    @cached_property
    def data_hash(self) -> str:
        """`inputs:expected`, the constants among the inputs. A verdict holds only for this data."""
        inputs = [
            self.layouts[name].listed(array)
            for name, array in self.arrays.items()
            if name not in self.poisoned
        ]
        expected = [part for name in self.expected or () for part in self._expected_parts(name)]
        return f"{_hash([*inputs, *self.constants.values()])}:{_hash(expected)}"

    @cached_property
    def terms(self) -> Terms:
        arrays = self.arrays
        structs = tuple(
            str(arrays[name].dtype) for name in self.checked if name in arrays and arrays[name].dtype.names
        )
        constants = _hash([*self.constants.values()]) if self.constants else None
        return Terms(
            self.checked,
            self.poisoned,
            self.has_expect,
            self.rtol,
            self.atol,
            digest(*structs) if structs else None,
            constants,
            verify=self.verify.fingerprint if self.verify else None,
            makers=self.makers.fingerprint if self.makers else None,
            flags=self.flag_rule,
        )

    def columns(self) -> dict[str, Any]:
        terms = self.terms.to_json()
        return {"operation": self.operation, "flops": self.flops, "bytes": self.nbytes, "check_terms": terms}

    def bounds(self, name: str, expected: np.ndarray) -> dict[FieldPath, Bounds]:
        """Of each field, flat and in the argument's memory order."""
        layout = self.layouts[name]
        in_order, types = layout.listed(expected), dict(fields(layout.dtype))
        has_floats = any(kind_of(dtype) in ("float", "complex") for dtype in types.values())
        bounds = {}
        for path, dtype in types.items():
            label = ".".join([name, *path])
            # Beside floats, integers are indices or counts. A tolerance is for them only by name.
            is_exact = has_floats and kind_of(dtype) == "integer"
            rtol, atol = (
                0.0
                if is_exact and not (isinstance(each, Mapping) and label in each)
                else tolerance_of(each, label)
                for each in (self.rtol, self.atol)
            )
            bounds[path] = bounds_of(dtype, field_of(in_order, path), rtol, atol)
        return bounds

    @cached_property
    def _variants(self) -> "_Variants":
        return _Variants()

    def _expecting(self, results: Any) -> "UserProblem":
        expected = expected_arrays(results, self.arrays, self.poisoned or self.writable)
        return replace(self, expected=expected, checked=tuple(dict.fromkeys([*expected, *self.verified])))

    def _describe_argument(self, name: str, value: Any) -> str:
        return _describe(value, self.layouts.get(name))

    def _variant(self, makers: Makers, setting: Config) -> "UserProblem":
        values, layouts = makers.make(setting)
        for name in values:
            if (name in layouts) != (name in self.layouts):
                raise Error(f"The argument {name!r} must be an array for every config, or for none.")
        variant = replace(
            self,
            arguments={**self.arguments, **values},
            layouts={**self.layouts, **layouts},
            expected=None if makers.expect else self.expected,
            makers=None,
            first_config={**self.first_config, **setting},
        )
        if changed := {name: e for name, e in (variant.expected or {}).items() if name in layouts}:
            expected_arrays(changed, variant.arrays, ())  # they must fit this config's arrays too
        return variant

    def _expected_parts(self, name: str) -> Iterator[np.ndarray]:
        """Equal bytes must mean equal values, so the order is the argument's, and a rival type is named."""
        assert self.expected
        argument = self.arrays[name]
        in_order = self.layouts[name].listed(self.expected[name])
        for path, dtype in fields(argument.dtype):
            yield (part := np.ascontiguousarray(field_of(in_order, path)))
            if part.dtype != dtype and part.itemsize == dtype.itemsize:
                yield np.frombuffer(part.dtype.name.encode(), np.uint8)


@dataclass
class _Variants:
    outlines: dict[str, UserProblem] = field(default_factory=dict)  # by the knobs that decide them
    setting: Config | None = None
    latest: UserProblem | None = None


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
    values = (without_padding(flat(array)) if array.dtype.names else flat(array) for array in arrays)
    return digest(*(each.view(np.uint8).data for each in values))[:16]
