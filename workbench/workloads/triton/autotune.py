"""What an `@triton.autotune` says: its configs, how it prunes them, and what its hooks do before a launch."""

import copy
import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

from workbench.core.errors import Error, Unsupported
from workbench.workloads.triton.arguments import is_descriptor, is_pointer
from workbench.workloads.triton.function import TritonFunction, apply_heuristics

Hook = Callable[[dict[str, Any]], object]

# A `triton.Config` has these apart from its `kwargs`.
_CONFIG_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_SELDOM_SET = {"num_ctas": 1, "maxnreg": None}  # with their defaults
_DESCRIPTIONS = frozenset(
    {
        "shape",
        "dtype",
        "device",
        "ndim",
        "dim",
        "size",
        "numel",
        "stride",
        "strides",
        "element_size",
        "itemsize",
        "is_contiguous",
        "is_cuda",
    }
)


class Adopted(NamedTuple):
    values: dict[str, Any]
    pre_hook: Hook | None


def adopted_configs(function: TritonFunction, given: Mapping[str, Any]) -> list[Adopted]:
    """The configs that the autotuner would time for these arguments. They all get the same keys."""
    configs = _pruned(function, apply_heuristics(function.outer_heuristics, dict(given)))
    if any(config.ir_override for config in configs):
        raise Unsupported("A config with ir_override is not built from the function, so it cannot be tuned.")
    defaults = {each.name: each.default for each in function.parameters}
    options = [
        name
        for name in _CONFIG_OPTIONS
        if name not in _SELDOM_SET or any(getattr(config, name) != _SELDOM_SET[name] for config in configs)
    ]
    keys = list(dict.fromkeys(key for config in configs for key in config.kwargs))
    adopted = []
    for config in configs:
        # An option that a config leaves out is None, which asks for Triton's default.
        values = {key: config.kwargs.get(key, defaults.get(key)) for key in keys}
        for key, value in values.items():
            if value is inspect.Parameter.empty:
                raise Error(f"The config ({config}) lacks {key}, which others have and which has no default.")
        adopted.append(Adopted(values | {name: getattr(config, name) for name in options}, config.pre_hook))
    return adopted


def as_triton_config(values: Mapping[str, Any], hook: Hook | None) -> Any:
    import triton

    options = {name: values[name] for name in _CONFIG_OPTIONS if name in values}
    return triton.Config({k: v for k, v in values.items() if k not in options}, **options, pre_hook=hook)


def run_pre_hook(hook: Hook, values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arguments with the descriptors that it has reshaped, and the names of the arrays that it clears."""
    zeroed: list[str] = []
    copies = {
        name: copy.deepcopy(v, {id(v.base): v.base}) if is_descriptor(v) else v for name, v in values.items()
    }
    stand_ins = {name: _Watched(name, value, zeroed) for name, value in values.items() if is_pointer(value)}
    for name, value in copies.items():
        if is_descriptor(value):
            value.base = _Watched(name, value.base, zeroed)
    try:
        hook(copies | stand_ins)
    except Error:
        raise
    except Exception as error:
        raise Error(f"A pre_hook raised {error!r}.") from error
    for name, value in copies.items():
        if is_descriptor(value):
            value.base = values[name].base
    return copies, zeroed


class _Watched:
    """Stands for an array in a hook, which must not touch the user's own, and notes any clearing."""

    def __init__(self, name: str, array: Any, zeroed: list[str]) -> None:
        self._name, self._array, self._zeroed = name, array, zeroed

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Hooks ask `isinstance` whether they were given a tensor or a descriptor."""
        return type(self._array)

    @property
    def data(self) -> "_Watched":
        return self

    def detach(self) -> "_Watched":
        return self

    def zero_(self) -> "_Watched":
        self._zeroed.append(self._name)
        return self

    def fill_(self, value: Any) -> "_Watched":
        if not isinstance(value, numbers.Number) or value != 0:
            raise self._refusal(".fill_ with a value other than 0")
        return self.zero_()

    fill = fill_  # as NumPy and CuPy call it

    def __setitem__(self, where: Any, value: Any) -> None:
        if where is not ... and not (isinstance(where, slice) and where == slice(None)):
            raise self._refusal("[...] = on a part of it")
        self.fill_(value)

    def __len__(self) -> int:
        return len(self._array)

    def __getitem__(self, where: Any) -> NoReturn:
        raise self._refusal("[...]")

    def __getattr__(self, attribute: str) -> Any:
        if attribute not in _DESCRIPTIONS:
            raise self._refusal(f".{attribute}")
        return getattr(self._array, attribute)

    def _refusal(self, what: str) -> Error:
        return Unsupported(
            f"A pre_hook uses {self._name}{what}, and a hook may only clear arrays and reshape "
            "descriptors. Tune a wb.Function that does this and then launches the kernel."
        )


def _pruned(function: TritonFunction, given: dict[str, Any]) -> list[Any]:
    """By Triton's own code, on copies: pruning functions often edit the configs."""
    tuner = copy.copy(function.autotuner)
    tuner.configs, tuner.nargs = [copy.copy(config) for config in tuner.configs], given
    for config in tuner.configs:
        config.kwargs = dict(config.kwargs)
    if len(tuner.configs) == 1:
        return list(tuner.configs)
    if early := tuner.early_config_prune:
        # It finds a launch's positional arguments in one place and its keywords in another, so both get all.
        tuner.early_config_prune = lambda configs, positional: early(configs, positional, **given)
    try:
        configs = list(tuner.prune_configs({}))
    except Exception as error:
        raise Error(f"The autotuner's prune_configs_by raised {error!r}.") from error
    if not configs:
        raise Error("The autotuner's prune_configs_by left no config.")
    return configs
