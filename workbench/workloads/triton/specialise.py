"""Specialises a function to a launch's arguments by Triton's own rules, to get the code that it would."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.core.callables.portable import Portable
from workbench.core.errors import Error, LimitError
from workbench.engines.cuda.triton_compiler import Specialisation, triton_name, triton_target
from workbench.engines.sources import CONFIG_FLAG, KernelSource
from workbench.workloads.triton.arguments import is_descriptor, is_pointer, is_reinterpreted, scalar_of
from workbench.workloads.triton.launch import Descriptor, Pointer
from workbench.workloads.triton.text import source_text
from workbench.workloads.triton.values import label, plain
from workbench.workloads.user.layout import Layout

Arguments = tuple[Pointer | Descriptor | np.generic, ...]


@dataclass(frozen=True)
class _Tensor:
    """All that Triton asks of a tensor, for one that is not yet on a GPU."""

    input: int
    dtype: Any
    misalignment: int

    def data_ptr(self) -> int:
        return self.misalignment


class Specialiser:
    """It holds the function, its helpers and its globals as they were when it was made."""

    def __init__(self, function: Any, constants: list[Any]) -> None:
        """`constants` are the values that its constexprs may take."""
        import triton
        from triton._C.libtriton import get_cache_invalidating_env_vars

        self.compiler, self._always_debugs = triton_name(), triton.knobs.runtime.debug
        self._function, self._text = function, source_text(function, constants)
        self._portable = Portable(function, function.__name__)
        settings = sorted(get_cache_invalidating_env_vars().items())
        self._flags = (f"code={self._portable.fingerprint}", *(f"{name}={value}" for name, value in settings))
        self._binders: dict[str, tuple[Any, Any]] = {}  # by architecture

    def specialise(
        self, values: Mapping[str, Any], layouts: Mapping[str, Layout], arch: str
    ) -> tuple[KernelSource, Arguments]:
        """`values` has the arguments and options of a launch, and `layouts` its arrays, in order."""
        function, (backend, binder) = self._function, self._binder(arch)
        given = {name: _for_triton(name, value, layouts) for name, value in values.items()}
        given["debug"] = given.get("debug", function.debug) or self._always_debugs
        try:
            bound, kinds, options = binder(**given)
            _, signature, constants, attributes = function._pack_args(backend, given, bound, kinds, options)
        except Exception as error:  # Triton checks its options by assertions
            raise LimitError(f"Triton refuses this launch: {error!r}") from None
        options = {name: value for name, value in options.items() if value is not None}
        wanted = Portable(Specialisation(signature, constants, attributes, options), "a constexpr")
        described = {
            name: label(value) if kind == "constexpr" else _describe(kind, hint)
            for (name, value), (kind, hint) in zip(bound.items(), kinds, strict=True)
        }
        source = KernelSource(
            f"{function.__name__}.py",
            self._text,
            function.__name__,
            defines=described
            | {name: label(value) for name, value in options.items() if value or name != "debug"},
            flags=(*self._flags, CONFIG_FLAG + wanted.fingerprint),
            compiler=self.compiler,
            payload=(self._portable, wanted),
        )
        return source, tuple(_at_run_time(tuple(signature.values()), tuple(bound.values())))

    def _binder(self, arch: str) -> tuple[Any, Any]:
        from triton.compiler import make_backend
        from triton.runtime.jit import create_function_from_signature

        if arch not in self._binders:
            function, backend = self._function, make_backend(triton_target(arch))
            binder = create_function_from_signature(function.signature, function.params, backend)
            self._binders[arch] = backend, binder
        return self._binders[arch]


def _for_triton(name: str, value: Any, layouts: Mapping[str, Layout]) -> Any:
    if name not in layouts:
        if is_pointer(value) or is_descriptor(value):
            raise Error(
                f"{name} must be given in args as it is. A pre_hook can set a descriptor's block_shape."
            )
        return plain(value)
    base = value.base if is_descriptor(value) else value
    dtype = base.dtype if is_reinterpreted(base) else layouts[name].dtype
    tensor = _Tensor(list(layouts).index(name), dtype, layouts[name].misalignment)
    if not is_descriptor(value):
        return tensor
    descriptor = copy.copy(value)
    descriptor.base = tensor
    return descriptor


def _describe(kind: Any, hint: Any) -> str:
    """Such as `*fp16:16` for a pointer that is divisible by 16, as Triton's own tools spell it."""
    if isinstance(kind, tuple):
        return f"({', '.join(_describe(*pair) for pair in zip(kind, hint, strict=True))})"
    return label(hint) if kind == "constexpr" else f"{kind}{':16' * (hint == 'D')}"


def _at_run_time(kind: Any, value: Any) -> Iterator[Pointer | Descriptor | np.generic]:
    if isinstance(kind, tuple):
        for pair in zip(kind, value, strict=True):
            yield from _at_run_time(*pair)
    elif isinstance(value, _Tensor):
        yield Pointer(value.input)
    elif is_descriptor(value):
        shape, strides = (tuple(map(int, sizes)) for sizes in (value.shape, value.strides))
        rounds = getattr(value, "round_f32_to_tf32", None)
        yield Descriptor(value.base.input, shape, strides, value.padding == "nan", rounds)
    elif kind != "constexpr":
        # Only a parameter that is annotated as a pointer gets here with None.
        yield np.uint64(value or 0) if kind.startswith("*") else scalar_of(kind, value)
