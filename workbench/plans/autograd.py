"""Keeps PyTorch's gradients from being silently wrong. A plan's kernels are invisible to autograd."""

import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.core.cautions import warn
from workbench.workloads.user.libraries import library_of


def warn_of_gradients(arguments: Mapping[str, Any]) -> None:
    tensors = {name: value for name, value in arguments.items() if library_of(value) == "torch"}
    names = [name for name, value in tensors.items() if getattr(value, "requires_grad", False)]
    if names and sys.modules["torch"].is_grad_enabled():
        warn(
            f"A plan is not differentiable, so no gradient flows through {', '.join(map(repr, names))}. "
            "Call it under torch.no_grad(), or pass detached tensors."
        )


def version_bumper(written: Iterable[Any]) -> Callable[[], None] | None:
    """Tells autograd of a write, so that a backward pass that saved the old values fails. None if no need."""
    tensors = [value for value in written if library_of(value) == "torch" and not value.is_inference()]
    if not tensors:
        return None
    increment = sys.modules["torch"].autograd.graph.increment_version

    def bump() -> None:
        for tensor in tensors:
            increment(tensor)

    return bump
