"""PyTorch's global switches. The measuring process takes the notebook's, and no config leaks its own."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

# Setting an older TF32 switch sets the newer ones too, so the older come first.
_ATTRIBUTES = (
    "cudnn.enabled",
    "cudnn.benchmark",
    "cudnn.deterministic",
    "cudnn.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.fp32_precision",
    "cudnn.conv.fp32_precision",
)
_FUNCTIONS = (
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
    ("are_deterministic_algorithms_enabled", "use_deterministic_algorithms"),
    ("get_default_dtype", "set_default_dtype"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_num_threads", "set_num_threads"),
)
# By default torch.compile would give later configs kernels for any size, and after eight configs none at all.
_DYNAMO = {
    "automatic_dynamic_shapes": False,
    "cache_size_limit": 1 << 20,
    "accumulated_cache_size_limit": 1 << 20,
}


def read() -> dict[str, Any]:
    """Empty if PyTorch has not been imported."""
    settings = {}
    for name, (get, _) in _switches().items():
        # Some are missing from older releases. Newer ones refuse to read an old switch once a new one is set.
        with suppress(AttributeError, RuntimeError):
            settings[name] = get()
    return settings


def apply(settings: Mapping[str, Any]) -> None:
    now, switches = read(), _switches()
    for name, value in settings.items():
        if name in switches and now.get(name) != value:
            switches[name][1](value)
    if config := sys.modules.get("torch._dynamo.config"):
        for name, value in _DYNAMO.items():
            setattr(config, name, value)


def _switches() -> dict[str, tuple[Callable[[], Any], Callable[[Any], Any]]]:
    if (torch := sys.modules.get("torch")) is None:
        return {}

    def put(path: str, value: Any) -> None:
        owner, _, name = path.rpartition(".")
        setattr(attrgetter(owner)(torch.backends), name, value)

    return {get: (getattr(torch, get), getattr(torch, set)) for get, set in _FUNCTIONS} | {
        path: (partial(attrgetter(path), torch.backends), partial(put, path)) for path in _ATTRIBUTES
    }
