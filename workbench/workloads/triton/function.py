"""A `@triton.jit` function, with the decorators round it."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from workbench.core.errors import Error
from workbench.workloads.triton.values import is_triton

_OLDEST = (3, 6)


@dataclass(frozen=True)
class TritonParameter:
    name: str
    is_constexpr: bool
    default: Any  # `inspect.Parameter.empty` if it has none
    set_by: str | None  # "autotune" or "heuristics", if a decorator gives its value

    @property
    def is_required(self) -> bool:
        return self.default is inspect.Parameter.empty and self.set_by is None

    @property
    def could_be_knob(self) -> bool:
        return self.is_constexpr and self.set_by != "heuristics"


class TritonFunction:
    """Heuristics outside an autotuner run before it has chosen a config, and those inside it run after."""

    def __init__(self, decorated: Any) -> None:
        import triton
        from triton.runtime import Autotuner, Heuristics, JITFunction

        if tuple(map(int, triton.__version__.split(".")[:2])) < _OLDEST:
            raise Error(f"Triton {triton.__version__} is too old: pip install 'triton>=3.6'.")
        self.autotuner: Any = None
        self.outer_heuristics: dict[str, Any] = {}
        self.inner_heuristics: dict[str, Any] = {}
        while not isinstance(decorated, JITFunction):
            if isinstance(decorated, Heuristics):
                self.inner_heuristics |= decorated.values
            elif isinstance(decorated, Autotuner) and self.autotuner is None:
                self.autotuner = decorated
                self.outer_heuristics, self.inner_heuristics = self.inner_heuristics, {}
            else:
                raise Error(
                    f"Cannot tune through Triton's {type(decorated).__name__}. Give a @triton.jit function, "
                    "under @triton.heuristics and at most one @triton.autotune, with TRITON_INTERPRET unset."
                )
            decorated = decorated.fn
        self.jit: Any = decorated
        self.name: str = decorated.__name__

    def with_configs(self, configs: Sequence[Any]) -> "TritonFunction":
        """Itself with these in place of its autotuner's, or under a new one."""
        import triton

        if not configs or not all(isinstance(each, triton.Config) for each in configs):
            raise Error("knobs must be a dict from names to values, or a list of triton.Config.")
        other = copy.copy(self)
        other.autotuner = copy.copy(self.autotuner or triton.autotune(configs, key=[])(self.jit))
        other.autotuner.configs = list(configs)
        return other

    def run_own_hooks(self, values: dict[str, Any]) -> None:
        """Those from `add_pre_run_hook`, as in a launch that names every argument."""
        for hook in self.jit.pre_run_hooks:
            hook(**values)

    @property
    def autotuned_names(self) -> set[str]:
        configs = self.autotuner.configs if self.autotuner else ()
        return {name for config in configs for name in config.all_kwargs()}

    @property
    def reset_to_zero(self) -> list[str]:
        return self.autotuner.reset_to_zero if self.autotuner else []

    @property
    def defaults(self) -> dict[str, Any]:
        return {each.name: each.default for each in self.jit.params if each.has_default}

    @property
    def parameters(self) -> list[TritonParameter]:
        set_by = dict.fromkeys(self.autotuned_names, "autotune")
        set_by |= dict.fromkeys([*self.outer_heuristics, *self.inner_heuristics], "heuristics")
        return [
            TritonParameter(each.name, each.is_constexpr, each.default, set_by.get(each.name))
            for each in self.jit.params
        ]


def is_triton_function(value: Any) -> bool:
    return is_triton(value, "KernelInterface")


def option_names() -> list[str]:
    """What a launch takes besides the function's parameters, such as `num_warps`."""
    from triton.backends.nvidia.compiler import CUDAOptions

    return [field.name for field in fields(CUDAOptions)]


def apply_heuristics(heuristics: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
    values = dict(values)
    for name, heuristic in heuristics.items():
        try:
            values[name] = heuristic(dict(values))
        except Exception as error:
            raise Error(f"The heuristic for {name} raised {error!r}.") from error
    return values
