"""The plan of a program that is called as it is, with no launches of ours: a `wb.Function`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from workbench.engines.base import Engine
from workbench.plans.choosing import Decision
from workbench.plans.plan import Plan, by_name
from workbench.workloads.base import DirectCall, Program


class DirectPlan(Plan):
    """A call uses its library's current stream, and waits only if the function does."""

    def __init__(
        self,
        program: Program,
        chosen: Sequence[Decision],
        engine: Engine,
        busy_wait_us: int,
        call: DirectCall,
    ) -> None:
        super().__init__(program, chosen, engine, busy_wait_us)
        self._call, self.configs = call, [dict(call.keywords)]

    def __call__(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """Gives what the function returned or wrote, by name."""
        return self._call(by_name(tensors, named))

    def bind(self, tensors: Mapping[str, Any] | None = None, /, **named: Any) -> Callable[[], Any]:  # type: ignore[override]
        """Checks the arguments once. Calling the result gives just what the function returns."""
        return self._call.bind(by_name(tensors, named))

    def _prepare_launches(self, engine: Engine) -> None:
        """There are none."""
