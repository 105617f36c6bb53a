"""Turns what a user passed as a kernel's `args` into what its launches get."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.core.errors import Error
from workbench.workloads.source.fitting import fit_argument
from workbench.workloads.source.launches import Launch, Scratch
from workbench.workloads.source.reading.code import Code
from workbench.workloads.source.textures import Texture
from workbench.workloads.source.views import views_to_copy
from workbench.workloads.source.wiring import Pointers, Wire, wire_in_order, wire_launch
from workbench.workloads.user.layout import Layout


class KernelArguments:
    """Its methods change `values` and `layouts`, which end as a problem's."""

    def __init__(self, values: Mapping[str, Any], layouts: Mapping[str, Layout], pointers: Pointers) -> None:
        self.scratch = {name: value for name, value in values.items() if isinstance(value, Scratch)}
        self.textures = {name: value for name, value in values.items() if isinstance(value, Texture)}
        self.values = {name: v for name, v in values.items() if not isinstance(v, Scratch | Texture)}
        self.layouts = dict(layouts)
        self._names = list(values)
        self._in_structs = [name for fields in pointers.values() for name in fields.values()]

    def wire_in_order(self, code: Code) -> list[Wire]:
        """For a kernel of one function, whose parameters give the arguments their order and types."""
        wires, defaults = wire_in_order(code, [name for name in self._names if name not in self._in_structs])
        given, order = self.values | defaults, [*(wire.label for wire in wires), *self._in_structs]
        self.values = {name: given[name] for name in order if name in given}
        for wire in wires:
            self._fit(
                code, wire, types_numbers=wire.parameter is not None and wire.parameter.dtype is not None
            )
        return wires

    def wire_launches(
        self, launches: Sequence[Launch], codes: Sequence[Code], names: Collection[str]
    ) -> list[list[Wire]]:
        """Python's numbers stay as they are, because each launch may take them as another type."""
        wirings = [wire_launch(*pair, self._names, names) for pair in zip(launches, codes, strict=True)]
        used = {*self._in_structs, *(wire.argument for wires in wirings for wire in wires)}
        for name in (*self.layouts, *self.scratch, *self.textures):
            if name not in used:
                raise Error(
                    f"No launch takes the array {name!r}. Name it as a parameter, or in a launch's args."
                )
        for code, wires in zip(codes, wirings, strict=True):
            for wire in wires:
                self._fit(code, wire, types_numbers=False)
        return wirings

    def copy_views(
        self, strided: bool | None, constants: Mapping[str, Any], spared: Collection[str]
    ) -> dict[str, Layout]:
        """Copies the views whose strides the kernel does not know, and returns the layouts that they had."""
        if strided is None:
            names = views_to_copy({**self.values, **constants}, self.layouts)
        else:
            names = [] if strided else [name for name, layout in self.layouts.items() if layout.order is None]
        views = {name: self.layouts[name] for name in names if name not in spared}
        for name, view in views.items():
            self.values[name] = np.ascontiguousarray(self.values[name])
            self.layouts[name] = replace(
                view, strides=Layout.dense(self.values[name]).strides, misalignment=0
            )
        return views

    def read_only(self, wirings: Sequence[Sequence[Wire]]) -> list[str]:
        """The arrays that are const wherever they are passed."""
        writable = {
            wire.argument
            for wires in wirings
            for wire in wires
            if not (wire.parameter and wire.parameter.is_pointer and wire.parameter.is_const)
        }
        return [name for name in self.layouts if name not in writable and name not in self._in_structs]

    def _fit(self, code: Code, wire: Wire, *, types_numbers: bool) -> None:
        name = wire.argument
        if name in self.textures:
            return _check_takes_texture(code, wire)
        if (
            name is None
            or name in self.scratch
            or (type(self.values[name]) in (bool, int, float) and not types_numbers)
        ):
            return
        self.values[name] = fit_argument(code.function, wire.parameter, name, self.values[name])
        if not isinstance(self.values[name], np.ndarray):  # a struct or vector by value may come as an array
            self.layouts.pop(name, None)


def _check_takes_texture(code: Code, wire: Wire) -> None:
    if not code.backend.language.has_grid:
        raise Error(
            f"The texture {wire.argument!r} is for CUDA, and this source has no __global__, so it is C."
        )
    parameter = wire.parameter
    if parameter and (parameter.is_pointer or (parameter.dtype is not None and parameter.dtype != np.uint64)):
        raise Error(
            f"The argument {wire.argument!r} is a texture, and `{parameter.text}` of {code.function} is no "
            "cudaTextureObject_t."
        )
