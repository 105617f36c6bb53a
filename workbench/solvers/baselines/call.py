"""What the libraries' bindings share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from workbench.engines.base import Buffer, Launch
from workbench.engines.device import Device
from workbench.graph.problem import Problem
from workbench.ops.base import Step
from workbench.ops.matmul import GATED_MATMUL
from workbench.solvers.base import InvokeParams


@dataclass(frozen=True)
class LibraryCall:
    """One way to solve a problem with a library, bound to the problem's buffers."""

    name: str
    launch: Launch
    # Copies the library's own result into the output buffer. It is for the check, so it is not timed.
    publish: Launch = lambda: None
    is_single: bool = False  # one call does the whole job
    prepared: Sequence[Buffer] = ()  # host memory that it reads in place of an input


class Baseline(ABC):
    """How one engine's library solves the problems of one operation."""

    @abstractmethod
    def id(self, problem: Problem, has_single_call: bool) -> str:
        """The `solver` of its rows."""

    @abstractmethod
    def tiers(self, problem: Problem, device: Device, params: InvokeParams) -> Iterable[list[LibraryCall]]:
        """The ways to solve the problem. A later tier is slower, and is tried if no earlier call is right."""

    def added_calls(self, problem: Problem) -> tuple[str, ...]:
        """The calls that earlier releases did not try on this problem, whose rows must not be reused."""
        return ()


class Products(NamedTuple):
    first: Any
    second: Any


def run_steps(steps: Sequence[tuple[str, Step]], values: dict[str, Any], apply: Callable[..., Any]) -> None:
    """A gated matmul's step gives `Products`."""
    for name, step in steps:
        value = apply(step, *(values[a] if isinstance(a, str) else a for a in step.arguments))
        if isinstance(value, Products):
            value, values[GATED_MATMUL.further_values[0]] = value
        values[name] = value
